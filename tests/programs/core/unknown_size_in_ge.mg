def above(a: tensor[1x?]) = ge(a, [[1, 2, 3]])  # stops: mg.ge: operand shapes differ at runtime in dimension 1
print above([[1, 2]])
