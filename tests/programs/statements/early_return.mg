param two = 2.0
def sign(x: tensor) -> int {
  if x > 0 { return 1 } else if x < 0 { return -1 }
  print "zero"
  return 0
}
print (sign(two), sign(-two))  # => [1, -1]
print sign(two - 2)            # => "zero"
# => 0
def nested(x) {
  var y = x
  if x > 0 {
    y += 1
    if x > 10 { return (value = y, large = true) }
    y *= 2
  }
  return (large = false, value = y)
}
print (nested(two).value, nested(two * 10).value, nested(-two).value)  # => [6.0, 21.0, -2.0]
def guarded(x, i) {
  if i >= size(x, 0) { return -1.0 }
  return x[i]
}
print guarded([1.0], int(two))  # => -1.0
