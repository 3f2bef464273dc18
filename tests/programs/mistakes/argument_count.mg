def f(x: tensor[1x1], y: tensor[1x1]) = x
print f([[1]])  # error: f takes 2 arguments, got 1
