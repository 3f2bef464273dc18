# Chapter 36's training steps. Reports after `first` of them, then after each round of `steps`.
import nn
import model

param first = 200
param rounds = 0
param steps = 1

let inputs = load("inputs.safetensors")

def loss(w, tokens) {
  return nn.cross_entropy(model.logits(w, tokens, inputs.positions)[:, 2:-1], tokens[:, 3:])
}

var w = inputs.weights
for step in range(first + rounds * steps) {
  let value, slope = value_and_grad(loss)(w, inputs.tokens)
  w = w - 0.5 * slope
  if step + 1 >= first and (step + 1 - first) % steps == 0 { report(loss = value) }
}
