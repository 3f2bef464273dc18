# A two-layer network that sorts the rows of a CSV file into classes, given in its last column.
import nn
import optim

param data = "examples/data/spirals.csv"
param classes = 3
param hidden = 32
param steps = 600

let table = load(data)
let shuffled = table[argsort(uniform(len(table)))]
let split = len(table) * 4 // 5
let training, held_out = shuffled[:split], shuffled[split:]

def layer(inputs, outputs) = (weight = normal(inputs, outputs) / sqrt(inputs), bias = zeros(outputs))
def linear(x, w) = x @ w.weight + w.bias
def scores(w, rows) = linear(relu(linear(rows[:, :-1], w.first)), w.second)
def loss(w, rows) = nn.cross_entropy(scores(w, rows), int(rows[:, -1]))
def accuracy(w, rows) = mean(argmax(scores(w, rows), axis = -1) == rows[:, -1])

var w = (first = layer(size(table, 1) - 1, hidden), second = layer(hidden, classes))
var state = optim.adamw_state(w)
for step in range(1, steps + 1) {
  w, state = optim.adamw(w, grad(loss)(w, training), state, rate = 0.03)
  if step % 100 == 0 {
    report(step = step, loss = loss(w, training), held_out_accuracy = accuracy(w, held_out))
  }
}
