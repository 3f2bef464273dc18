print nn.softmax(ones(2))  # error: import nn
