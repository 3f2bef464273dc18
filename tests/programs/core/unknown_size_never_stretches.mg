def add(a: tensor[?x2], b: tensor[?x2]) = a + b  # stops: mg.add: operand shapes differ at runtime in dimension 0
print [[1]]                                      # => [[1.0]]
let unused = add([[1, 2]], [[3, 4], [5, 6]])
print [[2]]
