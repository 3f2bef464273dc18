# A GPT: the model that train.mg and sample.mg share. Only `new_weights` is told any sizes. The rest
# takes them from the weights, so a checkpoint is all that sampling needs.
import nn

def new_weights(vocabulary, context, width, heads, layers) {
  assert width % heads == 0, "{heads} heads cannot share a width of {width} equally"
  let part = width // heads
  let faint = 0.02 / sqrt(2 * layers)  # The deeper the model, the less each layer adds at first.
  def layer() = (
    attention_norm = ones(width),
    qkv = normal(width, 3, heads, part) * 0.02,
    output = normal(heads, part, width) * faint,
    feed_norm = ones(width),
    up = normal(width, 4 * width) * 0.02,
    down = normal(4 * width, width) * faint)
  return (embed = normal(vocabulary, width) * 0.02,
          positions = normal(context, width) * 0.02,
          layers = (layer() for i in range(layers)),
          final_norm = ones(width))
}

def norm(x, gain) = nn.layer_norm(x, gain, 0)

# A layer starts by making queries, keys and values, each [batch, heads, time, part].
def project(x: tensor[batch, time, width], w) {
  let qkv = permute(contract(norm(x, w.attention_norm), (2), w.qkv, (0)), 2, 0, 3, 1, 4)
  return qkv[0], qkv[1], qkv[2]
}

# It ends by adding in what attention gathered, and then transforming each position on its own.
def absorb(x, gathered, w, dropout = 0) {
  let middle = x + nn.dropout(contract(gathered, (1, 3), w.output, (0, 1)), dropout)
  return middle + nn.dropout(nn.gelu(norm(middle, w.feed_norm) @ w.up) @ w.down, dropout)
}

# The embedding serves twice: it also turns features back into a score for each token.
def unembed(x, w) = norm(x, w.final_norm) @ transpose(w.embed)

# A score for every token that might follow each position: [batch, time, vocabulary].
def logits(w, tokens: int[batch, time], dropout = 0) {
  var x = nn.dropout(w.embed[tokens] + w.positions[:time], dropout)
  for layer in w.layers {
    let q, k, v = project(x, layer)
    x = absorb(x, nn.attention(q, k, v), layer, dropout)
  }
  return unembed(x, w)
}

# How badly each token is foretold by the ones before it, in nats.
def loss(w, tokens, dropout = 0) {
  return nn.cross_entropy(logits(w, tokens[:, :-1], dropout), tokens[:, 1:])
}

# Earlier positions never change, so generation keeps their keys and values, layer by layer.
def new_cache(w) {
  def empty(layer) = zeros(size(layer.qkv, 2), size(w.positions, 0), size(layer.qkv, 3))
  return ((keys = empty(layer), values = empty(layer)) for layer in w.layers)
}

# Read one more token. Gives the scores for the next, and the cache with one more row filled in.
def advance(w, cache, token: int, position: int) {
  var seen = cache
  var x = reshape(w.embed[token] + w.positions[position], 1, 1, -1)
  for i, layer in enumerate(w.layers) {
    let q, k, v = project(x, layer)
    seen[i].keys[:, position] = k[0, :, 0]
    seen[i].values[:, position] = v[0, :, 0]
    x = absorb(x, nn.attention(q, seen[i].keys, seen[i].values, start = position), layer)
  }
  return unembed(x[0, 0], w), seen
}
