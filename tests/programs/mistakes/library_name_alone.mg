print softmax(ones(2))  # error: nn.softmax
