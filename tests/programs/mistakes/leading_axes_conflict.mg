def f(a: tensor[..., 1], b: tensor[..., 1]) = a
print f(ones(2, 1), ones(3, 1))  # error: 3
