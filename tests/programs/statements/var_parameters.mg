def record(var log, value, at) { log[at] = value }
def grow(var x) {
  x *= 2
  return sum(x)
}

var log = zeros(4)
for i in range(3) { record(var log, 10.0 * i + 1, i + 1) }
print log  # => [0.0, 1.0, 11.0, 21.0]

# Fields, items, rows and slices, also by name, and handed on from def to def.
def record_twice(var log, value) {
  record(var log, value, 0)
  record(value = -value, at = 0, log = var log[1:])
}
var book = (pages = (zeros(2, 3), zeros(2, 3)), title = "t")
let blank = book
for row in range(2) { record_twice(var book.pages[1][row], row + 5.0) }
print book.pages[1]          # => [[5.0, -5.0, 0.0], [6.0, -6.0, 0.0]]
print blank.pages[1]         # => [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
print grow(var log[[1, 3]])  # => 44.0
print log                    # => [0.0, 2.0, 11.0, 42.0]

# What is read before the call has the old value, and what is read after it the new.
var y = [1.0]
print concat((y, [grow(var y)], y))  # => [1.0, 2.0, 2.0]
y += grow(var y)
print y  # => [6.0]

# A change to another part, made while the arguments are read, stays.
var pair = [[1.0], [3.0]]
record(var pair[0], grow(var pair[1]), 0)
print pair  # => [[6.0], [6.0]]

def exchange(var a, var b) { a, b = b, a }
var z = [1.0, 2.0, 3.0, 4.0]
for i in range(3) { exchange(var z[i], var z[i + 1]) }
print z  # => [2.0, 3.0, 4.0, 1.0]

# In a condition, on one side of an if, and before an early return.
var w = [1.0]
var rounds = 0
while grow(var w) < 10 { rounds += 1 }
print (w, rounds)                                                           # => [[16.0], 3]
print (grow(var w) if w[0] < 0 else 0.0, grow(var w) if w[0] > 0 else 0.0)  # => [0.0, 32.0]
def cap(var x: tensor[n], var count: int) {
  count += 1
  if x[0] < 100 { return none }
  x[0] = 100
}
cap(var w, var rounds)
w *= 4
cap(var w, var rounds)
print (w, rounds)  # => [[100.0], 5]

def total(a) {
  var x = stack((a, a))
  return grow(var x[0]) * grow(var x)
}
print grad(total)([3.0])  # => [72.0]

# A narrow var rounds what a callee writes, and any other var does not.
var both = (half = narrow(zeros(2), "bf16"), full = zeros(2))
both.full = narrow(ones(2), "bf16")
record(var both.half, 1000.7, 0)
record(var both.full, 1000.7, 0)
print both  # => {"half": [1000.0, 0.0], "full": [1000.7, 1.0]}

let var = 3
print maximum(var, var if true else 0)  # => 3

var grid = [[1.0, 2.0]]
exchange(var grid[0][0], var grid[0][1])
print grid  # => [[2.0, 1.0]]
