let k = 1.0
def add(x, by = 10.0, times = 1) = (x + by) * times + k
let k = 100.0
print (add(1.0), add(1.0, times = 2), add(by = 0.0, x = 2.0))  # => [12.0, 23.0, 3.0]
def outer(x) {
  let y = x * 2
  def inner(z) {
    def innermost(w) = w + x + y + z
    return innermost(1.0)
  }
  return inner(10.0)
}
print outer(1.0)  # => 14.0
def twice(f, x) = f(f(x))
print (twice(outer, 0.0), twice(sqrt, 16.0))  # => [44.0, 2.0]
def shadow(outer, x) = outer(x)
print shadow(abs, -1.0)  # => 1.0
def announce(x) { print x }
announce(5)  # => 5
def add(x) = add(x, 0.0) * 2
print add(1.0)  # => 4.0
