import nn
let q = ones(5, 4, 5, 8)
print nn.attention(q, q[:, :2], q[:, :2])  # error: 4 heads cannot share 2
