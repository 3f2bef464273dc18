import nn
print nn.layer_norm(ones(2, 3), ones(4), ones(3))  # error: 3 and 4
# says: nn.mg
