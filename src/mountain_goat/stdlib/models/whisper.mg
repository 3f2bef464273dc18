# Whisper. An encoder reads 30 s of audio, and a decoder writes what was said, one token at a time,
# with cross-attention to the audio and self-attention to its own text.
import nn
import audio
import _encoders
import _files
import _whisper_rules

let RATE, HOP = 16000, 160  # Samples in a second, and in a frame.

# A hub name or a folder. `weights` is "stored", "f32" or a format of `narrow`. Gives the `encoder`
# and the `decoder` as the model's file names them, the `tokenizer`, the `config`, the `rules` of
# generation_config.json, a mask of the tokens that they have `suppressed`, and the `frames` in a
# window. A multilingual model's `opening` has the tokens of its `language` and `task`.
def open(source, weights = "stored") {
  let config = _encoders.config(source, ("whisper",), _whisper_rules.CONFIG,
                                (activation_function = "gelu", scale_embedding = false,
                                 is_encoder_decoder = true))
  let rules, opening = _whisper_rules.read(source, config)
  let stored = _files.tensors(source)
  let w = get(stored, "model", stored)
  var encoder, decoder = w.encoder, w.decoder
  for layers, key in ((encoder.layers, "encoder_layers"), (decoder.layers, "decoder_layers")) {
    _encoders.require_depth(source, layers, get(config, key, len(layers)))
  }
  encoder.layers = _files.stored_as(encoder.layers, weights)
  decoder.layers = _files.stored_as(decoder.layers, weights)
  let unembed = _files.stored_as(get(stored, "proj_out", decoder.embed_tokens), weights)
  return (encoder = encoder, decoder = decoder, unembed = unembed, config = config, rules = rules,
          opening = opening, tokenizer = _files.load_tokenizer(source),
          suppressed = _whisper_rules.suppressed(rules, size(unembed.weight, 0)),
          frames = 2 * size(encoder.embed_positions.weight, 0))
}

# The log-mel spectrogram of samples at RATE: [frames, bands]. A short recording is padded.
def log_mel(model, samples: tensor[n]) {
  let filled = pad(samples, 0, maximum(model.frames * HOP - n, 0))
  let powers = audio.mel_powers(filled, RATE, size(model.encoder.conv1.weight, 1), 400, HOP)
  let levels = log(maximum(powers, 1e-10)) / log(tensor(10))
  return (maximum(levels, max(levels) - 8) + 4) / 4
}

def _norm(x, w) = nn.layer_norm(x, w.weight, w.bias)

def _split_heads(x: tensor[time, width], linear, heads) {
  return permute(reshape(nn.linear(x, linear), time, heads, width // heads), 1, 0, 2)
}

def _keys_values(x, w, heads) = (
  keys = _split_heads(x, w.k_proj, heads), values = _split_heads(x, w.v_proj, heads))

def _attend(x: tensor[time, width], w, kv, causal = false, start = 0) {
  let queries = _split_heads(x, w.q_proj, size(kv.keys, 0))
  let attended = nn.attention(queries, kv.keys, kv.values, causal, start)
  return nn.linear(reshape(permute(attended, 1, 0, 2), time, width), w.out_proj)
}

def _mlp(x, layer) {
  return nn.linear(nn.gelu_exact(nn.linear(_norm(x, layer.final_layer_norm), layer.fc1)), layer.fc2)
}

# Run the encoder on one window of `log_mel`. Gives each decoder layer's cross-attention keys and
# values.
def hear(model, window) {
  def convolved(x, w, stride) = nn.gelu_exact(nn.conv1d(x, w.weight, stride, 1) + w.bias[:, none])
  let w, encoder_heads = model.encoder, model.config.encoder_attention_heads
  var x = transpose(convolved(convolved(transpose(window), w.conv1, 1), w.conv2, 2))
  x += w.embed_positions.weight
  for layer in w.layers {
    let y = _norm(x, layer.self_attn_layer_norm)
    x += _attend(y, layer.self_attn, _keys_values(y, layer.self_attn, encoder_heads))
    x += _mlp(x, layer)
  }
  let heard, heads = _norm(x, w.layer_norm), model.config.decoder_attention_heads
  return (_keys_values(heard, layer.encoder_attn, heads) for layer in model.decoder.layers)
}

def new_cache(model) {
  let table, heads = model.decoder.embed_positions.weight, model.config.decoder_attention_heads
  let empty = zeros(heads, size(table, 0), size(table, 1) // heads)
  return ((keys = empty, values = empty) for _ in model.decoder.layers)
}

# Run the decoder on the token at `position`. Gives its hidden state, and the new KV cache.
def read(model, heard, cache, token, position) {
  let w = model.decoder
  var updated = cache
  var x = (w.embed_tokens.weight[token] + w.embed_positions.weight[position])[none]
  for i, layer in enumerate(w.layers) {
    let y = _norm(x, layer.self_attn_layer_norm)
    let new = _keys_values(y, layer.self_attn, size(updated[i].keys, 0))
    updated[i].keys[:, position], updated[i].values[:, position] = new.keys[:, 0], new.values[:, 0]
    x += _attend(y, layer.self_attn, updated[i], true, position)
    x += _attend(_norm(x, layer.encoder_attn_layer_norm), layer.encoder_attn, heard[i])
    x += _mlp(x, layer)
  }
  return _norm(x[0], w.layer_norm), updated
}

def logits(model, features) = nn.linear(features, model.unembed)
