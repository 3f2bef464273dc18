def add(a: tensor[?x2], b: tensor[?x2]) = a + b
def average(a: tensor[?x?]) = col_mean(a)
print add([[1, 2]], [[3, 4]])  # => [[4.0, 6.0]]
print average([[1], [3]])      # => [[2.0]]
