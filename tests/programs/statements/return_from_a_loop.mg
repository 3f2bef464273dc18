def find(x, wanted) {
  for i in range(size(x, 0)) {
    for j in range(size(x, 1)) { if x[i, j] == wanted { return i, j } }
  }
  return -1, -1
}
let grid = reshape(arange(6), 2, 3)
print find(grid, 4)  # => [1, 1]
print find(grid, 9)  # => [-1, -1]

def halve(start: int) {
  if start == 0 { return 0 }
  var x = tensor(start)
  while x > 1 {
    if x == 2.5 { return x }
    if x == 3 { break }
    x /= 2
  }
  return -x
}
param n = 0
print halve(n)       # => 0.0
print halve(n + 10)  # => 2.5
print halve(n + 12)  # => -3.0

def first(count) {
  for i in range(count) {
    def twice(x) = 2 * x
    return twice(i + 4)
  }
  return 0
}
print first(n)      # => 0
print first(n + 3)  # => 8

def warn(count) {
  for i in range(count) { return none }
  print "nothing to do"
}
warn(n + 1)
warn(n)  # => "nothing to do"
