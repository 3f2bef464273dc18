# Llama, and its relatives SmolLM2 and Qwen2: a transformer that reads tokens and scores the next.
#
# Each token becomes a row of `width` features. Every layer adds two things to that row: what it
# gathers from the tokens before it, and what it works out from the row alone.
import nn
import llama_files

let _CHUNK = 256  # Tokens that are read together. More would only take more memory.

# A hub name, a folder or a .gguf. `weights` is "stored", "f32" or a format of `narrow`. Gives:
#
#   embed, unembed      [vocabulary, width]
#   layers              each with these, where a linear layer has a weight and perhaps a bias:
#     attention_norm      [width]
#     query               [heads * head_dim, width]
#     key, value          [kv_heads * head_dim, width]
#     output              [width, heads * head_dim]
#     feed_norm           [width]
#     gate, up            [inner, width]
#     down                [width, inner]
#   final_norm          [width]
#   frequencies         [head_dim / 2], RoPE's, in radians for each position
#   interleaved         whether the features that RoPE rotates together are neighbours
#   eps, positions      for the norms; and the longest context that the model was trained for
#
# A model may also be given `adapt(layer, i)`, a def that gives each layer its adapters.
def open(source, weights = "stored") = llama_files.model(source, weights)

# The KV cache. A token's keys and values never change, so each layer keeps them:
# [kv_heads, context, head_dim] of each.
def new_cache(model, context, format = "f16") {
  let head_dim = 2 * size(model.frequencies, 0)
  def empty(linear) = narrow(zeros(size(linear.weight, 0) // head_dim, context, head_dim), format)
  return ((keys = empty(layer.key), values = empty(layer.value)) for layer in model.layers)
}

# Fine-tuning adds a low-rank adapter beside a layer's weight, which stays as it is.
def _linear(x, layer) {
  if not has(layer, "adapter") { return nn.linear(x, layer) }
  let down, up = layer.adapter.down, layer.adapter.scale * layer.adapter.up
  return x @ transpose(down) @ transpose(up) + nn.linear(x, layer)
}

def _attend(x: tensor[time, width], layer, var cache, start, rope) {
  let kv_heads, head_dim = size(cache.keys, 0), size(cache.keys, 2)

  # A group of query heads shares one head of keys: [kv_heads, group, time, head_dim].
  def heads(linear) {
    let group = size(linear.weight, 0) // (kv_heads * head_dim)
    return permute(reshape(_linear(x, linear), time, kv_heads, group, head_dim), 1, 2, 0, 3)
  }

  cache.keys[:, start : start + time] = rope(heads(layer.key))[:, 0]
  cache.values[:, start : start + time] = heads(layer.value)[:, 0]
  let attended = nn.attention(
    rope(heads(layer.query)), cache.keys[:, none], cache.values[:, none], start = start)
  let joined = reshape(permute(attended, 2, 0, 1, 3), time, size(layer.output.weight, 1))
  return _linear(joined, layer.output)
}

# SwiGLU: one set of features decides how much of another gets through.
def _feed(x, layer) {
  return _linear(nn.silu(_linear(x, layer.gate)) * _linear(x, layer.up), layer.down)
}

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)

  # Queries and keys rotate by angles that grow with position, so that their product tells distance.
  let angles = (start + arange(time))[:, none] * model.frequencies[none, :]
  def rope(x) = nn.rotary(x, angles, model.interleaved)

  var x = model.embed[tokens]  # [time, width]
  for i, stored in enumerate(model.layers) {
    let layer = model.adapt(stored, i) if has(model, "adapt") else stored
    x += _attend(norm(x, layer.attention_norm), layer, var cache[i], start, rope)
    x += _feed(norm(x, layer.feed_norm), layer)
  }
  return norm(x, model.final_norm)
}

# Read tokens that follow the `start` already in the cache. Gives their features and the new cache.
def read(model, cache, tokens, start) {
  var longer = cache
  return _forward(model, var longer, tokens, start), longer
}

# From features to a score for every token that might come next: [..., vocabulary].
def logits(model, features) = features @ transpose(model.unembed)

# Read any number of tokens but none into the cache. Gives the scores for the one after them.
def step(model, var cache, tokens: int[time], start) {
  var last = zeros(size(model.embed, 1))
  if time == 1 {  # With its sizes known, a lone token gets code of its own.
    last = _forward(model, var cache, tokens[:1], start)[0]
  } else {
    for first in range(0, time, _CHUNK) {
      let count = minimum(_CHUNK, time - first)
      last = _forward(model, var cache, tokens[first : first + count], start + first)[count - 1]
    }
  }
  assert all(isfinite(last)),
    "the model's numbers are no longer finite; f16 ends at 65504, so try cache=f32 or weights=f32"
  return logits(model, last)
}

# As `step`, for a cache that is not a var. Gives the scores and the new cache.
def read_long(model, cache, tokens, start) {
  var longer = cache
  return step(model, var longer, tokens, start), longer
}
