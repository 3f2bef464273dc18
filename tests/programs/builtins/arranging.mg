# with: parts=3
import nn
param parts = 1
let x = [3.0, -1.0, 0.0, 2.0, 5.0, 4.0]
print split(x, (parts, 6 - parts))[1]  # => [2.0, 5.0, 4.0]
print roll(x, -parts)                  # => [2.0, 5.0, 4.0, 3.0, -1.0, 0.0]
print repeat(arange(2), parts)         # => [0, 0, 0, 1, 1, 1]
print grad(y => cumprod(y)[3])(x) + 1  # => [1.0, 1.0, -5.0, 1.0, 1.0, 1.0]

# Each takes a size that varies.
for t in range(2, 3) {
  let seen = x[:t]
  print split(seen, 2)[1]                                              # => [-1.0]
  print roll(repeat(seen, 2, 0), t - 1, 0)                             # => [-1.0, 3.0, 3.0, -1.0]
  print grad(y => sum(cumprod(y)))(seen)                               # => [0.0, 3.0]
  print nn.conv_transpose1d(seen[none], [[[1, 2]]], stride = 2)        # => [[3.0, 6.0, -1.0, -2.0]]
  print nn.upsample(seen[none, none, none], (1, 2), "bilinear")[0, 0]  # => [[3.0, 2.0, 0.0, -1.0]]
}

# The sizes of the results are known for every size of the arguments.
def gate(y: tensor[2 * d]) -> tensor[d] = split(y, 2)[0] * split(y, 2)[1]
def doubled(y: tensor[b, c, h, w], k: tensor[c, c, 4, 4]) -> tensor[b, c, 2 * h, 2 * w] {
  return nn.conv_transpose2d(y, k, stride = 2, padding = 1) + nn.upsample(y, 2)
}
