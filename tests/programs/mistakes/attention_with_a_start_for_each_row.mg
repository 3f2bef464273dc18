import nn
let q = ones(4, 4, 5, 8)
print nn.attention(q, q, q, start = arange(4))  # error: for one in each sequence write
