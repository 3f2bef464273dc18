# Throw a ball through wind and drag so that it reaches a target at a given time. No formula gives
# the throw, so we simulate the flight and let `grad` look back through the loop.
#
#   mgc run examples/projectile.mg
#   mgc run examples/projectile.mg wind=5
param wind = -3.0  # Metres a second; negative blows towards the thrower.
param drag = 0.01  # Per metre.
param seconds = 3.0
param ticks = 300
param throws = 20
param rate = 0.1

let target = [40.0, 5.0]  # Metres along and up.
let gravity = [0.0, -9.81]

# Where the ball is when the time is up.
def fly(launch: tensor[2]) -> tensor[2] {
  let tick = seconds / ticks
  var position = zeros(2)
  var velocity = launch
  for i in range(ticks) {
    let airflow = velocity - [wind, 0.0]
    velocity += (gravity - drag * sqrt(sum(airflow ** 2)) * airflow) * tick
    position += velocity * tick
  }
  return position
}

def squared_miss(launch) = sum((fly(launch) - target) ** 2)

var launch = [10.0, 10.0]
for throw in range(throws) {
  let value, slope = value_and_grad(squared_miss)(launch)
  if throw % 5 == 0 { report(throw = throw, miss = sqrt(value)) }
  launch = launch - rate * slope
}
report(throw = throws, miss = sqrt(squared_miss(launch)))
print "throw at {launch[0]:.2f} m/s along and {launch[1]:.2f} m/s up"
