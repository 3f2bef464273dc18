# Three equal stars chase each other round the figure of eight of Moore, Chenciner and Montgomery.
# No force is written down: the program states the energy, and `grad` does the rest.
#
#   mgc run examples/orbits.mg
#   mgc run examples/orbits.mg steps=100    # Ten times the step, a hundred times the error.
param laps = 5
param steps = 1000  # In each lap.

let period = 6.32591398
let mass = [1.0, 1.0, 1.0]
let start = [[0.97000436, -0.24308753], [-0.97000436, 0.24308753], [0.0, 0.0]]

# Gravity, counting each pair once. A star's zero distance from itself gives an infinity, but what
# `where` leaves out touches neither the sum nor its gradient.
def potential(position: tensor[n, d], mass: tensor[n]) {
  let distance = sqrt(sum((position[:, none] - position[none, :]) ** 2, axis = -1))
  let pairs = arange(n)[:, none] < arange(n)[none, :]
  return -sum(where(pairs, mass[:, none] * mass[none, :] / distance, 0))
}

def energy(position, velocity) = sum(mass[:, none] * velocity ** 2) / 2 + potential(position, mass)
def acceleration(position) = -grad(potential)(position, mass) / mass[:, none]

var position = start
var velocity = [[0.466203685, 0.43236573], [0.466203685, 0.43236573], [-0.93240737, -0.86473146]]
let first_energy = energy(position, velocity)
let tick = period / steps

for lap in range(laps) {
  var worst = 0.0
  # Leapfrog steps, under which the energy wobbles but does not drift.
  for step in range(steps) {
    position += velocity * tick / 2
    velocity += acceleration(position) * tick
    position += velocity * tick / 2
    worst = maximum(worst, abs(energy(position, velocity) - first_energy))
  }
  report(lap = lap + 1, energy = energy(position, velocity), energy_error = worst,
         from_start = max(abs(position - start)))
}
