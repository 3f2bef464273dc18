param n = 0
print (zeros(0), zeros(2, n), arange(n))                                  # => [[], [[], []], []]
print (sum(zeros(0)), sum(ones(n)), mean(ones(n)))                        # => [0.0, 0.0, NaN]
print (any(ones(n) > 0), all(ones(0) > 2))                                # => [false, true]
print ones(2, n) @ ones(n, 1)                                             # => [[0.0], [0.0]]
print ones(2, 0) @ ones(0, 1)                                             # => [[0.0], [0.0]]
print concat((ones(n), [2.0], ones(0)))                                   # => [2.0]
print (cumsum(ones(n)), sort(ones(n)), ones(3)[2:2], ones(3)[arange(n)])  # => [[], [], [], []]
print sum(ones(n, 2), axis = 0)                                           # => [0.0, 0.0]
def f(x) = sum(x[:n])
print grad(f)(ones(2))  # => [0.0, 0.0]
