# The transformer of IR Forge, chapters 30 and 36. It names no size: batch, length, width, heads
# and depth all come from the arguments.
import nn

# Each head works on `part` features.
type Attention[width, heads, part] = (
  query: tensor[width, heads, part], key: tensor[width, heads, part],
  value: tensor[width, heads, part], output: tensor[heads, part, width])

def norm(x, w) = nn.layer_norm(x, w.gain, w.shift)

# From [batch, time, width] to [batch, heads, time, part], so that all heads run at once.
def project(x, matrix) = permute(contract(x, (2), matrix, (0)), 0, 2, 1, 3)

# Each position gathers from itself and the positions before it.
def attend(x: tensor[batch, time, width], w: Attention[width, heads, part]) {
  let mixed = nn.attention(project(x, w.query), project(x, w.key), project(x, w.value))
  return contract(mixed, (1, 3), w.output, (0, 1))  # Sum over heads and parts.
}

# Each position is then transformed on its own.
def feed(x, w) = relu(x @ w.up + w.up_bias) @ w.down + w.down_bias

def block(x, w) {
  let middle = x + attend(norm(x, w.attention_norm), w.attention)
  return middle + feed(norm(middle, w.feed_norm), w.feed)
}

# A score for every token that might follow each position: [batch, time, vocabulary].
def logits(w, tokens: int[batch, time], positions: tensor[time, width]) {
  var x = w.embed[tokens] + positions
  for layer in w.blocks { x = block(x, layer) }
  return norm(x, w.final_norm) @ w.unembed
}
