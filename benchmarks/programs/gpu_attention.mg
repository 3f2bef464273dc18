# Causal attention and its gradient, twice in each trip, from operands in bf16.
precision mixed
import nn
import gpu_operands

const batch = 12
const heads = 4
const context = 64
const part = 32

param rounds = 1
param trips = 2

let shape = (2, batch, heads, context, part)
let q, k, v, seed = (gpu_operands.operand(shape, salt) for salt in range(1, 5))

def pulled(qkv, seed) = sum(nn.attention(qkv[0], qkv[1], qkv[2]) * seed)
def slopes_at(place) = grad(pulled)((q[place], k[place], v[place]), seed[place])

# These stay in f32, since rounding them here would take a kernel that a model's step does not have.
var slopes = ((zeros(batch, heads, context, part) for i in range(3)) for place in range(2))
for round in range(rounds + 1) {
  # Places that change with the trip keep the work in the loop. The last trip has them in order.
  for trip in range(trips) { slopes = (slopes_at((trips - 1 - trip + i) % 2) for i in range(2)) }
  report(case = "attention", runs = 2 * trips, corner = slopes[0][0][0, 0, -1, 0])
}
let scale, probe = gpu_operands.fingerprint(stack((stack(each) for each in slopes)))
report(case = "attention", scale = scale, probe = probe)
