import nn
print nn.conv_transpose1d(ones(1, 3, 5), ones(8, 3, 2))  # error: for 8 input channels, not 3
