# A network memorises half the table of addition modulo a prime, and long afterwards, as weight
# decay wears its tables down, abruptly finds the rule (Power and others, 2022; Gromov, 2023).
#
#   mgc run examples/grokking.mg --plot grokking.png --log x
precision f32
import nn
import optim

const prime = 53
const width = 128
param steps = 1000
param decay = 1.0

let pairs = argsort(uniform(prime * prime))
let training, held_out = pairs[:len(pairs) // 2], pairs[len(pairs) // 2:]

# Written for one pair, and mapped over many.
def scores(w, pair) = (w.first[pair // prime] + w.second[pair % prime]) ** 2 @ w.answer
def all_scores(w, pairs) = vmap(scores, axes = (none, 0))(w, pairs)

def loss(w, pairs) {
  let logits, sums = all_scores(w, pairs), (pairs // prime + pairs % prime) % prime
  return nn.cross_entropy(logits, sums), mean(argmax(logits, axis = -1) == sums)
}

var w = (first = normal(prime, width), second = normal(prime, width),
         answer = normal(width, prime) / sqrt(width))
var state = optim.adamw_state(w)
for step in range(1, steps + 1) {
  let (training_loss, accuracy), slope = value_and_grad(loss, aux = true)(w, training)
  w, state = optim.adamw(w, slope, state, rate = 0.01, beta2 = 0.98, decay = decay)
  if step % 20 == 0 or step < 20 {
    let held_out_loss, held_out_accuracy = loss(w, held_out)
    report(step = step, training_accuracy = accuracy, held_out_accuracy = held_out_accuracy,
           training_loss = training_loss, held_out_loss = held_out_loss)
  }
}
