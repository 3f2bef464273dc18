import nn
print nn.upsample(ones(1, 1, 2, 2), 2, "cubic")  # error: "nearest" or "bilinear"
