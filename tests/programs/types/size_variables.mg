def scale(x: tensor[n, d]) = sqrt(d) + n
def rotate(x: tensor[n]) -> tensor[1 + n - 1] = concat((x[1:], x[:1]))
def twice(x: tensor[n]) -> tensor[2 * n] = concat((x, x))
def halves(x: tensor[n]) -> tensor[2, n // 2] = reshape(x, 2, n // 2)
def front(x: tensor[n]) -> tensor[minimum(n, 2)] = x[:minimum(n, 2)]
def filled(n: int) -> tensor[n] = ones(n)
def dot(a: tensor[..., d], b: tensor[..., d]) -> tensor[...] = sum(a * b, axis = -1)
def count(flags: bool[n]) -> int = sum(flags)
print scale(ones(3, 4))                                         # => 5.0
print rotate([1, 2, 3])                                         # => [2.0, 3.0, 1.0]
print halves(twice([1, 2]))                                     # => [[1.0, 2.0], [1.0, 2.0]]
print (front([7]), front([1, 2, 3]))                            # => [[7.0], [1.0, 2.0]]
print filled(2)                                                 # => [1.0, 1.0]
print (dot([1, 2], [3, 4]), dot(ones(2, 1, 3), ones(2, 1, 3)))  # => [11.0, [[3.0], [3.0]]]
print count([true, false, true])                                # => 2
