# GPT-2, on the weights as they are published. The names of the fields are those in the file.
import nn

const heads = 12  # The one size that the weights' shapes do not show.

# Some files keep every name under `transformer`.
def published(file) {
  if has(file, "transformer") { return file.transformer }
  return file
}

def linear(x, w) = x @ w.weight + w.bias
def norm(x, w) = nn.layer_norm(x, w.weight, w.bias)
def feed(x, w) = linear(nn.gelu(linear(x, w.c_fc)), w.c_proj)

# Room for each layer's keys and values at `room` positions.
def new_cache(w, room) {
  let empty = zeros(heads, room, size(w.wte.weight, 1) // heads)
  return ((keys = empty, values = empty) for layer in w.h)
}

# Add these positions' keys and values to the cache, and let each gather from all before it.
def attend(x: tensor[time, width], w, cache, start) {
  let qkv = permute(reshape(linear(x, w.c_attn), time, 3, heads, width // heads), 1, 2, 0, 3)
  var seen = cache
  seen.keys[:, start : start + time] = qkv[1]
  seen.values[:, start : start + time] = qkv[2]
  let gathered = nn.attention(qkv[0], seen.keys, seen.values, start = start)
  return linear(reshape(permute(gathered, 1, 0, 2), time, width), w.c_proj), seen
}

# Read tokens that follow the `start` already in the cache. Gives their features and the new cache.
def advance(w, cache, tokens: int[time], start) {
  var seen = cache
  var x = w.wte.weight[tokens] + w.wpe.weight[start : start + time]
  for i, layer in enumerate(w.h) {
    let gathered, longer = attend(norm(x, layer.ln_1), layer.attn, seen[i], start)
    seen[i] = longer
    x += gathered
    x += feed(norm(x, layer.ln_2), layer.mlp)
  }
  return norm(x, w.ln_f), seen
}

# The embedding serves twice: it also turns features back into a score for each token.
def unembed(features, w) = features @ transpose(w.wte.weight)

# A score for every token that might follow each position, with nothing kept: [time, vocabulary].
def logits(w, tokens: int[time]) = unembed(advance(w, new_cache(w, time), tokens, 0)[0], w)
