# A program's own names hide built-ins, and the library still finds the originals.
def split(x) = x / 2
def repeat(x) = 2 * x
def require(x) = -x
let kind = 3
print require(repeat(split(kind)))  # => -3.0
print roll(zeros_like([1, 2]), 1)   # => [0.0, 0.0]
