import nn
print nn.group_norm(ones(1, 6, 2), 4, 1, 0)  # error: 6 channels cannot be shared among 4 groups
