def f(x: tensor[n]) -> tensor[n] = x[1:]  # error: n - 1
