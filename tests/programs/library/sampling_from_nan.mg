import nn
param x = -1.0
print nn.sample([1, sqrt(x), 30])  # stops: logits that hold a NaN
