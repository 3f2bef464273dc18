# A slice whose length varies may hold nothing of an axis that has one element.
def filled(x, k) {
  var v = x
  v[:k] = 7
  return v
}
def raised(x, k) {
  var v = x
  v[:, :k] = v[:, :k] + 1
  return v
}
let none = random_int(1) % 2
let one = 1 - none
print filled(ones(1), none)                              # => [1.0]
print filled(ones(1), one)                               # => [7.0]
print filled(ones(1, 1), none)                           # => [[1.0]]
print filled(ones(1, 3), none)                           # => [[1.0, 1.0, 1.0]]
print raised(ones(3, 1), none)                           # => [[1.0], [1.0], [1.0]]
print raised(ones(3, 1), one)                            # => [[2.0], [2.0], [2.0]]
print grad(x => sum(filled(x, none) * 3))(ones(1, 1))    # => [[3.0]]
print grad(x => sum(x[:none] * 3))(ones(1))              # => [0.0]
print grad(x => sum(x[:, :none] * 3))(ones(2, 1))        # => [[0.0], [0.0]]
print grad(x => sum(x[:, :one] * 3))(ones(2, 1))         # => [[3.0], [3.0]]
print grad(x => sum(x[:none] @ ones(4, 2)))(ones(1, 4))  # => [[0.0, 0.0, 0.0, 0.0]]
print concat(([5.0][:one] * 2, [5.0][one:] * 3))         # => [10.0]
print concat(([5.0][:none] * 2, [5.0][none:] * 3))       # => [15.0]
