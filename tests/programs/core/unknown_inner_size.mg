def times(a: tensor[1x?], b: tensor[?x1]) = a @ b  # stops: mg.matmul: inner dimensions differ at runtime
print times([[1, 2]], [[3], [4]])                  # => [[11.0]]
print times([[1, 2]], [[3]])
