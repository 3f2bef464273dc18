import nn
print nn.sofmax(ones(2))  # error: did you mean 'softmax'?
