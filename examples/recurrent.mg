# A gated recurrent network, differentiated through time. It learns to recall the first symbol of
# a sequence after reading all the rest.
import nn
import optim

const symbols = 4
const width = 24
param length = 12
param steps = 400

def scores(w, tokens: int[batch, time]) {
  var h = zeros(batch, width)
  for t in range(time) {
    let both = concat((w.embed[tokens[:, t]], h), axis = -1)
    let keep = sigmoid(both @ w.gate + 1)  # The 1 starts it out inclined to remember.
    h = keep * h + (1 - keep) * tanh(both @ w.mix)
  }
  return h @ w.out
}

def loss(w, tokens) = nn.cross_entropy(scores(w, tokens), tokens[:, 0])
def matrix(rows, columns) = normal(rows, columns) / sqrt(rows)

var w = (embed = normal(symbols, width), gate = matrix(2 * width, width),
         mix = matrix(2 * width, width), out = matrix(width, symbols))
var state = optim.adamw_state(w)
for step in range(1, steps + 1) {
  let value, slope = value_and_grad(loss)(w, random_int(symbols, 32, length))
  w, state = optim.adamw(w, optim.clip(slope, 1), state, rate = 0.01)
  if step % 100 == 0 { report(step = step, loss = value) }
}

let unseen = random_int(symbols, 500, length)
report(accuracy = mean(argmax(scores(w, unseen), axis = -1) == unseen[:, 0]))
