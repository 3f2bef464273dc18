# A var goes on rounding only if its first value came from `narrow`. 1.01 is 1.0078125 in bf16.
def empty() = (keys = narrow(zeros(3, 2), "bf16"), plain = zeros(3, 2))
def filled(cache, row, x) {
  var mine = cache
  mine.keys[row], mine.plain[row] = x, x
  return mine
}

var cache = empty()
for row in range(3) {
  if row != 1 { cache = filled(cache, row, 1.01 * (row + 1)) }
}
print cache.keys[:, 0]   # => [1.0078125, 0.0, 3.03125]
print cache.plain[:, 0]  # => [1.01, 0.0, 3.03]

cache.keys[int([1, 2])] = [[1.01, 2.02], [0.5, 1e-3]]
print cache.keys[1]  # => [1.0078125, 2.015625]
cache.keys += 0.001
print cache.keys[:, 0]  # => [1.0078125, 1.0078125, 0.5]

var copy = cache.keys
var count = 0
while count < 2 {
  copy[0] *= 1.01
  count += 1
}
print copy[0, 0]  # => 1.0234375

var wide = zeros(3, 2)
wide = cache.keys
wide[0] = 1.01
print wide[:, 0]  # => [1.01, 1.0078125, 0.5]

var widened = narrow(cache.keys, "f32")
for i in range(2) { widened[i] = 1.01 }
print widened[:, 0]  # => [1.01, 1.01, 0.5]

# State that starts narrow may still come to need its full width.
var a, b = narrow(ones(2), "f16") + 0, zeros(2)
b = narrow(ones(2), "f16")
for i in range(2) { a, b = b, a * 1.0001 }
print a + b  # => [2.0002, 2.0002]

# Gradients pass straight through, also where a loop writes to a narrow var.
def squares(x) {
  var kept = narrow(zeros(2), "bf16")
  for i in range(2) { kept[i] = x[i] }
  return sum(kept * kept)
}
print grad(squares)([1.01, 2.0])  # => [2.015625, 4.0]
