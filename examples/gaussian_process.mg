# A Gaussian process finds its own length scale and noise, by making the data as likely as it can.
import linalg
import optim

param points = 200
param steps = 100

def kernel(a, b, length) = exp(-0.5 * ((a[:, none] - b[none, :]) / length) ** 2)
def covariance(x, logs) = kernel(x, x, exp(logs.length)) + exp(2 * logs.noise) * eye(len(x))

# The data come from such a process, so there is a right answer.
let truth = log((length = 0.7, noise = 0.1))
let x = 30 * uniform(points)
let y = linalg.cholesky(covariance(x, truth)) @ normal(points)

# The negative logarithm of the likelihood, less a constant.
def surprise(logs) {
  let lower = linalg.cholesky(covariance(x, logs))
  return sum(linalg.solve_triangular(lower, y) ** 2) / 2 + sum(log(einsum("ii->i", lower)))
}

var logs = log((length = 3.0, noise = 1.0))
var state = optim.adamw_state(logs)
for step in range(1, steps + 1) {
  let value, slope = value_and_grad(surprise)(logs)
  logs, state = optim.adamw(logs, slope, state, optim.cosine(step, steps, 0.15), beta2 = 0.9)
  if step % 20 == 0 {
    report(step = step, surprise = value, length = exp(logs.length), noise = exp(logs.noise))
  }
}

# What it then expects elsewhere, and how sure it is.
let new = linspace(27, 33, 4)
let near = kernel(x, new, exp(logs.length))
let shares = linalg.solve(covariance(x, logs), near)
print "at {new:.0f}: {y @ shares:.2f} +- {sqrt(1 - sum(near * shares, axis = 0)):.2f}"
