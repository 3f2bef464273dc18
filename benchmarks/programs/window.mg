# Causal attention for 8 heads over 4,096 positions: plain, and then with a window, in each round.
precision f32
import nn

param rounds = 5

let k, v = normal(8, 4096, 64), normal(8, 4096, 64)
for round in range(rounds) {
  let q = normal(8, 4096, 64)
  report(total = sum(q))
  report(total = sum(nn.attention(q, k, v)))
  report(total = sum(nn.attention(q, k, v, window = 128)))
}
