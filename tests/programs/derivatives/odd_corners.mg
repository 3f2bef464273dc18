param n = 2
def counted(x) {
  var y = x
  for i in range(int(x)) { y *= x }
  return y
}
print grad(counted)(3.0)  # => 108.0
def found(x) {
  for t in (1, 2, 3) { if t == n { return x * t } }
  return x
}
print value_and_grad(found)(1.0)  # => [2.0, 2.0]
def recurrence(x: tensor[k]) {
  var h = zeros(k)
  for i in range(k) { h[i] = x[i] * sum(h) + x[i] }
  return sum(h)
}
print grad(recurrence)(ones(n + 1))  # => [4.0, 4.0, 4.0]
for i in range(2) {
  def line(x) = x * i + n
  print grad(line)(1.0)
}
# => 0.0
# => 1.0
# large: it has a great many kernels.
