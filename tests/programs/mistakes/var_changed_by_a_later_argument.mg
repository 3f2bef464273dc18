def raised(var x) {
  x += 100
  return 1.0
}
def add(var x, y) { x += y }
var x = 0.0
add(var x, raised(var x))  # error: might overlap an earlier var argument
