# A small network, for train.c to train and run.
param rate = 0.1

const hidden = 16

type Layer[a, b] = (weights: tensor[a, b], bias: tensor[b])
type Network = (first: Layer[1, hidden], second: Layer[hidden, 1])

def start() -> Network = (
  first = (weights = normal(1, hidden), bias = normal(hidden)),
  second = (weights = normal(hidden, 1) * 0.1, bias = zeros(1)),
)

def predict(net: Network, x: tensor[n, 1]) {
  let h = tanh(x @ net.first.weights + net.first.bias)
  return h @ net.second.weights + net.second.bias
}

def loss(net: Network, x: tensor[n, 1], y: tensor[n, 1]) = mean((predict(net, x) - y) ** 2)

# Gives the next network, and the loss of this one.
def step(net: Network, x: tensor[n, 1], y: tensor[n, 1]) {
  let value, slope = value_and_grad(loss)(net, x, y)
  return (net - rate * slope, value)
}
