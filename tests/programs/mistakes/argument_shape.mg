def f(x: tensor[2x2]) = x
print f([[1, 2]])  # error: argument shape 1x2 does not fit parameter 2x2
