# with: n=5
param n = 3
let m = n - 2
let x = reshape(tensor(arange(n * 2)), n, 2)
print transpose(x) @ x                   # => [[120.0, 140.0], [140.0, 165.0]]
print x[m:, 0]                           # => [6.0, 8.0]
print x[::-2, 1]                         # => [9.0, 5.0, 1.0]
print mean(x, axis = 0)                  # => [4.0, 5.0]
print size(concat((x, zeros(m, 2))), 0)  # => 8
print reshape(x, -1)[-1]                 # => 9.0
print argsort(-x[:, 0])                  # => [4, 3, 2, 1, 0]
print ones(n) + ones(5)                  # => [2.0, 2.0, 2.0, 2.0, 2.0]
def f(v) = sum(v[1:] * v[:-1])
print grad(f)(x[:, 0])  # => [2.0, 4.0, 8.0, 12.0, 6.0]
