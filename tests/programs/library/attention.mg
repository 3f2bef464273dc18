import nn
param start = 1
let k = [[0, 0, 0, 0], [1, 1, 0, 0], [2, 2, 0, 0]]
let v = [[1], [2], [3]]
print nn.attention(ones(3, 4), k, v)                                # ~> [[1.0], [1.731059], [2.57521]]
print nn.attention(ones(1, 4), k, v, causal = false)                # ~> [[2.57521]]
print nn.attention(ones(2, 1, 4), k[none], v[none], start = start)  # ~> [[[1.731059]], [[1.731059]]]
for i in range(2) { print nn.attention(ones(1, 4), k, v, start = 2 * i) }
# ~> [[1.0]]
# ~> [[2.57521]]
