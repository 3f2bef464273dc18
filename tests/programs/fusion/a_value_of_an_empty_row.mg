# A value that is computed once for a row is kept even if the row has no elements.
def scaled(b) {
  let s = b[0] + 2
  return b[:argmax(b)] * s, s
}
print scaled([1.0, 1.0])  # => [[], 3.0]
print scaled([1.0, 2.0])  # => [[3.0], 3.0]

def f(b) {
  var x = zeros(2)
  for i in range(2) { x[i] = (b[i] + sum(x[:i])) / (i + 2) }
  return sum(x)
}
print grad(f)([1.0, 1.0])  # ~> [0.66667, 0.33333]

var total = 1.0
for i in range(3) {
  total = total * 2
  print [1.0, 2.0][:i] * total
}
# => []
# => [4.0]
# => [8.0, 16.0]
print total  # => 8.0
