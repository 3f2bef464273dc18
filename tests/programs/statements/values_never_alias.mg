var a = [1.0, 2.0, 3.0]
let before = a
var b = a
a[0] = 9
b += 1
print (before, a, b)  # => [[1.0, 2.0, 3.0], [9.0, 2.0, 3.0], [2.0, 3.0, 4.0]]
for i in range(3) {
  let old = a
  a = b
  b = old
}
print (a, b)  # => [[2.0, 3.0, 4.0], [9.0, 2.0, 3.0]]
for i in range(2) { a[1:] = a[:-1] }
print a  # => [2.0, 2.0, 2.0]
for i in range(3) { b = b[::-1] }
print b  # => [3.0, 2.0, 9.0]
var m = [[1.0, 2.0], [3.0, 4.0]]
for i in range(3) { m = transpose(m) + 1 }
print m  # => [[4.0, 6.0], [5.0, 7.0]]
for i in range(1, 2) { m[i] = m[:, 0] }
print m  # => [[4.0, 6.0], [4.0, 5.0]]
def poke(x) {
  var y = x
  y[0] = 0
  return y
}
for i in range(2) { b = b + poke(b) }
print b  # => [3.0, 8.0, 36.0]
