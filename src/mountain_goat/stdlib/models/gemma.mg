# Gemma 2 and 3. They differ from Llama in having a norm after each half of a layer as well as
# before it, in gating with GELU, and in that many layers attend only to a window of recent tokens.
import nn
import transformer
import _decoders
import _files
import _rope

let FAMILIES = ("gemma2", "gemma3", "gemma3_text")
let _KEYS = ("hidden_activation", "query_pre_attn_scalar", "attn_logit_softcapping",
             "rope_local_base_freq",
             "final_logit_softcapping", "sliding_window_pattern", "sliding_window_size",
             "use_bidirectional_attention")
let _DEFAULTS = (
  hidden_size = 2304, intermediate_size = 9216, num_hidden_layers = 26, num_attention_heads = 8,
  num_key_value_heads = 4, head_dim = 256, query_pre_attn_scalar = 256, sliding_window = 4096,
  tie_word_embeddings = true)
let _DEFAULTS_OF_2 = (max_position_embeddings = 8192, attn_logit_softcapping = 50,
                      final_logit_softcapping = 30)

# A .gguf does not say. The models of 27B go by their width, and the rest by a head's size.
def _query_scalar(files) {
  let is_largest = files.depth == (46 if files.family == "gemma2" else 62)
  return get(files.config, "query_pre_attn_scalar",
             files.width // files.heads if is_largest else files.head_dim)
}

# Gives a record as llama.mg's, in which a layer also has an `attended_norm` and a `fed_norm`.
def open(source, weights = "stored") {
  let is_second = _decoders.family(source) == "gemma2"
  let own = _DEFAULTS_OF_2 if is_second else (max_position_embeddings = 131072)
  let files = _decoders.open(source, FAMILIES, _KEYS, (..._DEFAULTS, ...own))
  let config, window = files.config, _decoders.window(files)
  _decoders.require_activation(files, "gelu_pytorch_tanh", "hidden_activation")
  _files.require(not get(config, "use_bidirectional_attention", false), source,
                 "its attention is not causal")

  # A folder holds each gain less 1.
  def gain(x) = x if files.is_gguf else x + 1
  def layer(x, slides) {
    let attention = _decoders.attention(files, x, not is_second)
    let norms = (
      ..._decoders.norms(x),
      ...(() if is_second else (query_norm = attention.query_norm, key_norm = attention.key_norm)),
      attended_norm = _decoders.part(x, ("post_attention_layernorm", "post_attention_norm")).weight,
      fed_norm = _decoders.part(x, ("post_feedforward_layernorm", "post_ffw_norm")).weight)
    return (...attention, ..._decoders.feed(files, x), ...map(gain, norms),
            ...((window = window) if slides and window != none else ()), is_local = slides)
  }
  let period = get(config, "sliding_window_pattern",
                   get(config, "_sliding_window_pattern", 2 if is_second else 6))
  let layers = (layer(...each) for each in zip(files.layers, _decoders.are_sliding(files, period)))

  # In Gemma 3, the layers with a window have a base of their own, which is never scaled.
  let far = _rope.settings(files, 1e4 if is_second else 1e6)
  let base = get(config, "rope_local_base_freq", get(config, "rope.freq_base_swa", 1e4))
  let has_own = get(config, "rope_parameters.sliding_attention", none) != none
  let near = (
    far if is_second
    else _rope.settings(files, base, "sliding_attention") if has_own
    else (...far, rope_type = "default", rope_theta = base))
  return (..._decoders.finished(files, layers, weights), final_norm = gain(files.final_norm),
          near = _rope.scaled(files, near), far = _rope.scaled(files, far),
          scale = _query_scalar(files) ** -0.5,
          score_cap = get(config, "attn_logit_softcapping", none) if is_second else none,
          logit_cap = get(config, "final_logit_softcapping", none))
}

def new_cache(model, context, format = "f16") {
  return (transformer.kv_cache(layer, model.head_dim, context, format) for layer in model.layers)
}

def _geglu(gate, up) = nn.gelu(gate) * up

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)
  let near, far = (transformer.rope(x, start + arange(time)) for x in (model.near, model.far))

  var x = model.embed[tokens] * size(model.embed, 1) ** 0.5
  for i, layer in enumerate(model.layers) {
    let rope = near if layer.is_local else far
    let attended = transformer.attend(norm(x, layer.attention_norm), layer, var cache[i], start,
                                      rope, model.eps, model.scale, model.score_cap)
    x += norm(attended, layer.attended_norm)
    x += norm(transformer.feed(norm(x, layer.feed_norm), layer, _geglu), layer.fed_norm)
  }
  return norm(x, model.final_norm)
}

def logits(model, features) {
  let scores, cap = features @ transpose(model.unembed), model.logit_cap
  return scores if cap == none else cap * tanh(scores / cap)
}

let read, step, read_long = transformer.interface(_forward, logits)
