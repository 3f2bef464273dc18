import nn

let weight = [[1, 2], [3, 4], [5, 6]]
print nn.linear([1, -1], (weight = weight))                     # => [-1.0, -1.0, -1.0]
print nn.linear([[1, 0]], (weight = weight, bias = [1, 2, 3]))  # => [[2.0, 5.0, 8.0]]
print nn.silu([0, 1, -1000])                                    # ~> [0.0, 0.7310586, -0.0]

# A quarter turn for the first pair, and a half turn for the second.
let x, angles = [[1, 2, 3, 4]], [[pi / 2, pi]]
print nn.rotary(x, angles)                      # ~> [[-3.0, -2.0, 1.0, -4.0]]
print nn.rotary(x, angles, interleaved = true)  # ~> [[-2.0, 1.0, -3.0, -4.0]]

# top_p keeps the token that crosses it: 0.5 and 0.3 become 0.625 and 0.375.
def shares(logits, top_k, top_p) {
  return mean(one_hot(nn.sample(logits + zeros(20000, 4), 1.0, top_k, top_p), 4), axis = 0)
}
let logits = log([0.15, 0.5, 0.05, 0.3])
print max(abs(shares(logits, 0, 0.6) - [0, 0.625, 0, 0.375])) < 0.015  # => true
print shares(logits, 0, 0.0)                                           # => [0.0, 1.0, 0.0, 0.0]
print shares(logits, 2, 0.6)                                           # => [0.0, 1.0, 0.0, 0.0]
print shares([0, -inf, 0, -1], 9, 0.999) > 0                           # => [true, false, true, true]
# large: it samples 20,000 rows
