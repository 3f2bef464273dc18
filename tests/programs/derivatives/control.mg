param n = 3
def power(x) {
  var y = 1.0
  for i in range(n) { y *= x }
  return y
}
print (grad(power)(2.0), grad(grad(power))(2.0))  # => [12.0, 12.0]
def triangle(x) {
  var y = 1.0
  for i in range(n + 1) { for j in range(i) { if j != 1 { y *= x } } }
  return y
}
print grad(triangle)(2.0)  # => 32.0
def branch(x) {
  if x > n { return x * x }
  return -x
}
print (grad(branch)(4.0), grad(branch)(1.0))  # => [8.0, -1.0]
def picked(x) = sum(x[[0, 0, 2]])
print grad(picked)(ones(3))  # => [2.0, 0.0, 1.0]
def overwritten(x) {
  var y = x
  for i in range(1, n) { y[i] = y[i - 1] * y[i] }
  y[0] = 0
  return sum(y)
}
print grad(overwritten)([2, 3, 4])  # => [15.0, 10.0, 6.0]
# large: it has a great many kernels.
