# Causal attention and its gradient for 8 heads over 4,096 positions.
precision f32
import nn

def energy(qkv) = sum(nn.attention(qkv[0], qkv[1], qkv[2]) ** 2)

for round in range(3) {
  let slope = grad(energy)((normal(8, 4096, 64) for part in range(3)))
  report(total = sum(slope[0]) + sum(slope[1]) + sum(slope[2]))
}
