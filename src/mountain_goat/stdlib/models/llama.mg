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
#     query               [heads * part, width]
#     key, value          [key_heads * part, width]
#     output              [width, heads * part]
#     feed_norm           [width]
#     gate, up            [inner, width]
#     down                [width, inner]
#   final_norm          [width]
#   frequencies         [part / 2], in radians for each position
#   interleaved         whether the features that turn together are neighbours
#   eps, positions      for the norms; and the longest context that the model was trained for
def open(source, weights = "stored") = llama_files.model(source, weights)

# A token's keys and values never change, so they are kept: [key_heads, context, part] of each.
def new_cache(model, context, format = "f16") {
  let part = 2 * size(model.frequencies, 0)
  def empty(linear) = narrow(zeros(size(linear.weight, 0) // part, context, part), format)
  return ((keys = empty(layer.key), values = empty(layer.value)) for layer in model.layers)
}

# Fine-tuning adds a small adapter beside a layer's weight, which stays as it is.
def _linear(x, layer) {
  if not has(layer, "adapter") { return nn.linear(x, layer) }
  return x @ transpose(layer.adapter.down) @ transpose(layer.adapter.up) + nn.linear(x, layer)
}

def _attend(x: tensor[time, width], layer, cache, start, turn) {
  let key_heads, part = size(cache.keys, 0), size(cache.keys, 2)

  # Neighbouring heads of queries share one head of keys: [key_heads, sharers, time, part].
  def heads(linear) {
    let sharers = size(linear.weight, 0) // (key_heads * part)
    return permute(reshape(_linear(x, linear), time, key_heads, sharers, part), 1, 2, 0, 3)
  }

  var seen = cache
  seen.keys[:, start : start + time] = turn(heads(layer.key))[:, 0]
  seen.values[:, start : start + time] = heads(layer.value)[:, 0]
  let gathered = nn.attention(
    turn(heads(layer.query)), seen.keys[:, none], seen.values[:, none], start = start)
  let joined = reshape(permute(gathered, 2, 0, 1, 3), time, size(layer.output.weight, 1))
  return _linear(joined, layer.output), seen
}

# One set of features decides how much of another gets through.
def _feed(x, layer) {
  return _linear(nn.silu(_linear(x, layer.gate)) * _linear(x, layer.up), layer.down)
}

# Read tokens that follow the `start` already in the cache. Gives their features and the new cache.
def read(model, cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)

  # Queries and keys turn by angles that grow with position, so that their product tells distance.
  let angles = (start + arange(time))[:, none] * model.frequencies[none, :]
  def turn(x) = nn.rotary(x, angles, model.interleaved)

  var seen = cache
  var x = model.embed[tokens]  # [time, width]
  for i, layer in enumerate(model.layers) {
    let gathered, longer = _attend(norm(x, layer.attention_norm), layer, seen[i], start, turn)
    seen[i] = longer
    x += gathered
    x += _feed(norm(x, layer.feed_norm), layer)
  }
  return norm(x, model.final_norm), seen
}

# From features to a score for every token that might come next: [..., vocabulary].
def logits(model, features) = features @ transpose(model.unembed)

# Read any number of tokens but none. Gives the scores for the one after them, and the new cache.
def read_long(model, cache, tokens: int[time], start) {
  var seen, last = cache, zeros(size(model.embed, 1))
  if time == 1 {  # With its sizes known, a lone token gets code of its own.
    let features, longer = read(model, seen, tokens[:1], start)
    seen, last = longer, features[0]
  } else {
    for first in range(0, time, _CHUNK) {
      let count = minimum(_CHUNK, time - first)
      let features, longer = read(model, seen, tokens[first : first + count], start + first)
      seen, last = longer, features[count - 1]
    }
  }
  assert all(isfinite(last)),
    "the model's numbers are no longer finite; f16 ends at 65504, so try cache=f32 or weights=f32"
  return logits(model, last), seen
}
