let x = [3.0, 1.0, 9.0, 2.0, 5.0]
for i in range(0, 5, 2) { print x[:i] }
# => []
# => [3.0, 1.0]
# => [3.0, 1.0, 9.0, 2.0]

let n = argmax(x)
let head = x[:n]
print (len(head), arange(n), zeros(n), concat((head, x[n:]))[::2])  # => [2, [0, 1], [0.0, 0.0], [3.0, 9.0, 5.0]]
print x[n::-1]                                                      # => [9.0, 1.0, 3.0]
print head[:, none] @ head[none, :]                                 # => [[9.0, 3.0], [3.0, 1.0]]
print (sort(x[1 : n + 2]), cumsum(head))                            # => [[1.0, 2.0, 9.0], [3.0, 4.0]]

var copy = head
for i in range(len(copy)) { copy[i] += i }
print copy  # => [3.0, 2.0]

def twice(a: tensor[k?], b: tensor[k]) -> tensor[2 * k] = concat((a, b))
print twice(head, x[1 : n + 1])  # => [3.0, 1.0, 1.0, 9.0]

# Each trip cuts another length, and the gradient of the gradient passes through them all.
# For (a, b, c) the total is a^2 (1 + b^2 + b^4) + b^2 + b^2 c^2 + c^2.
def prefixes(v) {
  var total, y = 0.0, v
  for i in range(3) {
    y[:i] = y[:i] * y[1 : i + 1]
    total += sum(y[:i + 1] ** 2)
  }
  return total
}
print value_and_grad(prefixes)([1.0, 2.0, 3.0])  # => [70.0, [42.0, 76.0, 30.0]]
def steepness(v) = grad(prefixes)(v)[0]
print grad(steepness)([1.0, 2.0, 3.0])  # => [42.0, 72.0, 0.0]
