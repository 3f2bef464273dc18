def noisy(x) {
  var y = x
  for i in range(2) {
    print i
    y *= uniform()
  }
  return y
}
let value, slope = value_and_grad(noisy)(1.0)
# => 0
# => 1
let next = uniform()
seed(0)
print (abs(value - slope) < 1e-15, uniform() * uniform() == value, uniform() == next)  # => [true, true, true]
