# Gemma 2, 3 and 4. They differ from Llama in having a norm after each half of a layer as well as
# before it, in gating with GELU, and in that most layers are *local*: they attend only to a window.
#
# Gemma 4 saves memory and work in more ways. Its last layers may have no keys and values of their
# own. Its small models look up an embedding for each layer, which is many weights but few to read.
# And one of them has experts beside its feed-forward layers.
import nn
import transformer
import _gemma_files

# Gives a record as llama.mg's, with RoPE's settings as `near` for a layer that `is_local` and `far`
# for the rest. A layer also has an `attended_norm` and a `fed_norm`. In Gemma 4 it has a `scale`,
# and perhaps:
#
#   shares              which earlier layer's cache it reads
#   embedding           a `gate` [n, width], an `output` [width, n] and a `norm`. The model then has
#                       `per_layer`: `embed` [vocabulary, layers * n], `projection` and `norm`
#   router, experts     with `expert_scales`, [experts], and the norms that `_feed` shows
def open(source, weights = "stored") = _gemma_files.model(source, weights)

def new_cache(model, context, format = "f16") {
  def head_dim(layer) = 2 * len((model.near if layer.is_local else model.far).frequencies)
  let own = fold((count, layer) => count + int(has(layer, "key")), 0, model.layers)
  return (transformer.kv_cache(x, head_dim(x), context, format) for x in model.layers[:own])
}

def _geglu(gate, up) = nn.gelu(gate) * up

def _feed(model, x, layer) {
  def norm(y, gain) = nn.rms_norm(y, gain, model.eps)
  let dense = transformer.feed(norm(x, layer.feed_norm), layer, _geglu)
  if not has(layer, "router") { return dense }
  let shares, ids = transformer.route(norm(x, layer.router_norm), layer.router, model.chosen)
  let mixed = transformer.consult(norm(x, layer.experts_norm), layer.experts,
                                  shares * layer.expert_scales[ids], ids, _geglu)
  return norm(dense, layer.dense_norm) + norm(mixed, layer.mixed_norm)
}

# Each is half looked up, and half worked out from the main embedding `x`: [time, layers, n].
def _per_layer_embeddings(model, tokens, x: tensor[time, width]) {
  let w, n = model.per_layer, len(model.per_layer.norm)
  def by_layer(y) = reshape(y, time, len(model.layers), n)
  let projected = by_layer(transformer.linear(x, w.projection) * width ** -0.5)
  let looked_up = by_layer(w.embed[tokens]) * n ** 0.5
  return (nn.rms_norm(projected, w.norm, model.eps) + looked_up) * 0.5 ** 0.5
}

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)
  let near, far = (transformer.rope(x, transformer.positions(start, time)) for x in (model.near, model.far))
  let embedded = model.embed[tokens] * size(model.embed, 1) ** 0.5
  let embeddings = (_per_layer_embeddings(model, tokens, embedded) if has(model, "per_layer")
                    else none)

  def block(input, layer, var own, i) {
    let attended = transformer.attend(norm(input, layer.attention_norm), layer, var own, start,
                                      near if layer.is_local else far, model.eps, model.scale,
                                      model.score_cap)
    var x = input + norm(attended, layer.attended_norm)
    x += norm(_feed(model, x, layer), layer.fed_norm)
    if has(layer, "embedding") {
      let gated = _geglu(transformer.linear(x, layer.embedding.gate), embeddings[:, i])
      x += norm(transformer.linear(gated, layer.embedding.output), layer.embedding.norm)
    }
    return x * layer.scale if has(layer, "scale") else x
  }
  return norm(transformer.through(block, model, embedded, var cache), model.final_norm)
}

def logits(model, features) {
  let scores, cap = transformer.scores(model, features), model.logit_cap
  return scores if cap == none else cap * tanh(scores / cap)
}

let read, step, read_long = transformer.interface(_forward, logits)
