# LFM2. Most of its layers mix in the last few tokens by a gated convolution, and do not attend.
import nn
import transformer
import _decoders
import _files
import _rope

let FAMILIES = ("lfm2",)
# The tensors' own shapes say all that these do.
let _KEYS = (
  "norm_eps", "conv_L_cache", "conv_bias", "conv_dim", "conv_dim_out", "conv_use_xavier_init",
  "full_attn_idxs", "block_dim", "block_ff_dim", "block_ffn_dim_multiplier", "block_multiple_of",
  "block_auto_adjust_ff_dim", "block_mlp_init_scale", "block_out_init_scale", "block_norm_eps",
  "block_use_swiglu", "block_use_xavier_init", "num_heads", "use_pos_enc", "tie_embedding",
  "shortconv")

# Gives a record as llama.mg's. A layer that does not attend has `mix_in`, [3 * width, width];
# `exact.taps`, [length, width], perhaps with an `exact.bias`; and `output`.
def open(source, weights = "stored") {
  let usual = (norm_eps = 1e-5, tie_word_embeddings = true, max_position_embeddings = 128000)
  let files = _decoders.open(source, FAMILIES, _KEYS, usual)
  _files.require(_decoders.window(files) == none, source,
                 "it sets sliding_window, which an lfm2 cannot have here")
  def convolution(x) = (
    mix_in = _decoders.linear(x.in_proj), output = _decoders.linear(x.out_proj),
    exact = (...((bias = x.conv.bias) if has(x.conv, "bias") else ()),
             taps = _decoders.taps(x.conv.weight)))
  def layer(x) {
    let conv = _decoders.optional(x, ("conv", "shortconv"))
    return (..._decoders.norms(x), ..._decoders.dense(files, x),
            ...(_decoders.attention(files, x, has_norms = true) if conv == none
                else convolution(conv)))
  }
  return (..._decoders.finished(files, (layer(x) for x in files.layers), weights),
          ..._rope.scaled(files, _rope.settings(files)))
}

def new_cache(model, context, format = "f16") = (
  transformer.kv_cache(layer, model.head_dim, context, format) if has(layer, "key")
  else (recent = transformer.new_state(shape(layer.exact.taps[1:])), count = 0)
  for layer in model.layers)

def _convolve(x: tensor[time, width], layer, var cache, start) {
  transformer.advance(var cache, start, time)
  let before, after, y = split(transformer.linear(x, layer.mix_in), 3)
  let mixed = transformer.causal_conv(before * y, layer.exact.taps, var cache.recent, start)
  return transformer.linear(after * (mixed + get(layer.exact, "bias", 0.0)), layer.output)
}

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)
  let rope = transformer.rope(model, transformer.positions(start, time))

  def block(input, layer, var own, _) {
    let y = norm(input, layer.attention_norm)
    let x = input + (transformer.attend(y, layer, var own, start, rope, model.eps)
                     if has(layer, "key") else _convolve(y, layer, var own, start))
    return x + transformer.feed(norm(x, layer.feed_norm), layer)
  }
  return norm(transformer.through(block, model, model.embed[tokens], var cache), model.final_norm)
}

def logits(model, features) = transformer.scores(model, features)

let read, step, read_long = transformer.interface(_forward, logits)
