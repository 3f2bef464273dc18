import nn
let q = ones(5, 4, 5, 8)
print nn.attention(q, q, q, start = arange(5))  # error: write x[:, none, none, none]
