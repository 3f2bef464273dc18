# A transformer with rotary positions and RMS norm. It learns to give the token three places back,
# which it can find only because rotation makes attention depend on distance.
import nn
import optim

const vocabulary = 8
const width = 32
const heads = 2
const time = 16
param steps = 400

# Turn each pair of features through an angle that grows with the position.
def rotate(x: tensor[..., t, d]) -> tensor[..., t, d] {
  let angle = arange(t)[:, none] * 100 ** (-2 * arange(d // 2)[none, :] / d)
  let a, b = x[..., :d // 2], x[..., d // 2:]
  return concat((a * cos(angle) - b * sin(angle), a * sin(angle) + b * cos(angle)), axis = -1)
}

def block(x: tensor[batch, t, d], w) {
  let h = nn.rms_norm(x, w.attention_gain)
  def split(matrix) = permute(reshape(h @ matrix, batch, t, heads, -1), 0, 2, 1, 3)
  let gathered = nn.attention(rotate(split(w.query)), rotate(split(w.key)), split(w.value))
  let middle = x + reshape(permute(gathered, 0, 2, 1, 3), batch, t, d) @ w.output
  return middle + nn.gelu(nn.rms_norm(middle, w.feed_gain) @ w.up) @ w.down
}

def scores(w, tokens) = (block(w.embed[tokens], w.block) @ w.unembed)[:, 3:]
def loss(w, tokens) = nn.cross_entropy(scores(w, tokens), tokens[:, :-3])
def matrix(rows = width, columns = width) = normal(rows, columns) / sqrt(rows)

var w = (
  embed = normal(vocabulary, width),
  block = (attention_gain = ones(width), query = matrix(), key = matrix(), value = matrix(),
           output = matrix(), feed_gain = ones(width), up = matrix(width, 2 * width),
           down = matrix(2 * width, width)),
  unembed = matrix(width, vocabulary))
var state = optim.adamw_state(w)
for step in range(1, steps + 1) {
  let value, slope = value_and_grad(loss)(w, random_int(vocabulary, 16, time))
  w, state = optim.adamw(w, slope, state, rate = 0.01)
  if step % 100 == 0 { report(step = step, loss = value) }
}

let unseen = random_int(vocabulary, 100, time)
report(accuracy = mean(argmax(scores(w, unseen), axis = -1) == unseen[:, :-3]))
