import nn
param label = 3
print nn.cross_entropy(ones(1, 3), [label])  # stops: 3
