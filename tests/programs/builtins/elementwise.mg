param one = 1.0
print (tanh(one), sigmoid(one), erf(one))       # => [0.7615941559557649, 0.7310585786300049, 0.8427007929497149]
print (sin(one), cos(one), log1p(one * 1e-20))  # => [0.8414709848078965, 0.5403023058681398, 1e-20]
let x = [-1.5, 0.5, 2.5] * one
print (abs(x), floor(x), round(x))    # => [[1.5, 0.5, 2.5], [-2.0, 0.0, 2.0], [-2.0, 0.0, 2.0]]
print (maximum(x, 1), minimum(x, 1))  # => [[1.0, 1.0, 2.5], [-1.5, 0.5, 1.0]]
print where(x > 0, arange(3), -1)     # => [-1, 1, 2]
print sigmoid([-1000, 1000] * one)    # => [0.0, 1.0]
