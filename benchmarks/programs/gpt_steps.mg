# A GPT's training steps. Reports after `first` of them, then after each round of `steps`.
precision f32
import optim
import model

param first = 1
param rounds = 0
param steps = 1

let inputs = load("inputs.safetensors")

def decay_of(weight) = 0.1 if rank(weight) > 1 else 0.0

var w = inputs.weights
var state = optim.adamw_state(w)
for step in range(first + rounds * steps) {
  let tokens = inputs.tokens[step % size(inputs.tokens, 0)]
  let loss, slope = value_and_grad(model.loss)(w, tokens)
  w, state = optim.adamw(w, slope, state, 1e-3, beta2 = 0.99, decay = map(decay_of, w))
  if step + 1 >= first and (step + 1 - first) % steps == 0 { report(loss = loss) }
}
