import nn
print nn.conv1d(ones(1, 4), ones(1, 1, 3), padding = (2, 0))  # error: one for each axis
