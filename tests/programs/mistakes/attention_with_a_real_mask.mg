import nn
let q = ones(5, 4, 5, 8)
print nn.attention(q, q, q, mask = zeros(5, 5))  # error: pass one of 0 and -inf as the bias
