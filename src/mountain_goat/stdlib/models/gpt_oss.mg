# gpt-oss. Every layer is a mixture of experts, and every other one attends to a window. Each head
# has a *sink*: a score that takes a share of the attention and gives nothing back.
import nn
import transformer
import _decoders
import _rope

let FAMILIES = ("gpt_oss", "gpt-oss")
let _KEYS = ("swiglu_limit", "swiglu_alpha", "experts_per_token", "initial_context_length")
let _DEFAULTS = (
  head_dim = 64, sliding_window = 128, rms_norm_eps = 1e-5, max_position_embeddings = 131072,
  num_experts_per_tok = 4)

# A folder holds [experts, inputs, outputs], with the gate's columns and the up's in turn.
def _experts(x) {
  def turned(weight, bias) = (weight = transpose(weight), bias = bias)
  def alternate(first) = turned(x.gate_up_proj[..., first::2], x.gate_up_proj_bias[..., first::2])
  return (gate = alternate(0), up = alternate(1), down = turned(x.down_proj, x.down_proj_bias))
}

# Gives a record as llama.mg's.
def open(source, weights = "stored") {
  let files = _decoders.open(source, FAMILIES, _KEYS, _DEFAULTS)
  let window = _decoders.window(files)
  def layer(x, slides) = (
    ..._decoders.norms(x), ..._decoders.attention(files, x, has_norms = false),
    ...(_decoders.feed(files, x) if files.is_gguf
        else (router = _decoders.linear(x.mlp.router), experts = _experts(x.mlp.experts))),
    ...((window = window) if slides and window != none else ()),
    sinks = _decoders.part(x, ("self_attn.sinks", "attn_sinks.weight")))
  let layers = (layer(...each) for each in zip(files.layers, _decoders.are_sliding(files, 2)))
  let rope = _rope.settings(files)
  return (..._decoders.finished(files, layers, weights),
          # These models do not round YaRN's bounds, which a .gguf may leave unsaid.
          ..._rope.scaled(files, (...rope, truncate = get(rope, "truncate", not files.is_gguf))),
          limit = get(files.config, "swiglu_limit", 7.0),
          alpha = get(files.config, "swiglu_alpha", 1.702))
}

def new_cache(model, context, format = "f16") {
  return (transformer.kv_cache(layer, model.head_dim, context, format) for layer in model.layers)
}

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)
  def gated(gate, up) {
    let held = minimum(gate, model.limit)
    return held * sigmoid(model.alpha * held) * (clip(up, -model.limit, model.limit) + 1)
  }
  let rope = transformer.rope(model, transformer.positions(start, time))

  def block(input, layer, var own, _) {
    let x = input + transformer.attend(norm(input, layer.attention_norm), layer, var own, start,
                                       rope, model.eps)
    return x + transformer.mixture(norm(x, layer.feed_norm), layer, model.chosen, gated = gated)
  }
  return norm(transformer.through(block, model, model.embed[tokens], var cache), model.final_norm)
}

def logits(model, features) = transformer.scores(model, features)

let read, step, read_long = transformer.interface(_forward, logits)
