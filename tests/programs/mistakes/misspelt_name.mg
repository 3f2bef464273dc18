let weights = ones(2)
print wieghts  # error: did you mean 'weights'?
