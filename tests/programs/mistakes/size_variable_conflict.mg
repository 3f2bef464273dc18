def f(a: tensor[n], b: tensor[n]) = a
print f(ones(2), ones(3))  # error: 2
# says: 3
