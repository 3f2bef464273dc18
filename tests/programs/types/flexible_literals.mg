let n = 2
let ids = [1, 0]
print ids                           # => [1.0, 0.0]
print [5.0, 6.0][ids]               # => [6.0, 5.0]
print arange(n) + ids               # => [1, 1]
print ids / 2                       # => [0.5, 0.0]
print int(9007199254740993 - 2)     # => 9007199254740991
print arange(1) + 9007199254740993  # => [9007199254740993]
var count = 0
var total = 0.0
print (count, total, (k = 3))  # => [0, 0.0, {"k": 3}]
def same(x) = x
print (same(1), same(1.0))   # => [1, 1.0]
print [[[total + 1, n]]]     # => [[[1.0, 2.0]]]
print int([1.9, -1.9])       # => [1, -1]
print tensor(arange(2))      # => [0.0, 1.0]
print (arange(2) > 0) * 2.5  # => [0.0, 2.5]
print (pi, -inf)             # => [3.141592653589793, -Infinity]
