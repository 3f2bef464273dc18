# The transformer of IR Forge, chapter 30, in the core language: matrices, `let`, `def`, `print`.
# Four tokens go through two blocks of two heads. The weights are random (see recipe.py), so the
# probabilities mean nothing. forward.mg is the same model in the full language.

def centre(x: tensor[4x4]) = x - row_mean(x)
def standard(x: tensor[4x4]) = centre(x) / sqrt(row_mean(centre(x) * centre(x)) + 1e-5)

# Softmax is `shares(exp(...))`. Taking each row's maximum off first keeps `exp` from overflowing.
def shares(odds: tensor[4x4]) = odds / row_sum(odds)
def softmax(scores: tensor[4x4]) = shares(exp(scores - row_max(scores)))

# A token may look at itself and at earlier ones: exp(-1e9) is exactly 0.
def hide_future(scores: tensor[4x4]) = scores - 1e9 * (1 - ge([[0], [1], [2], [3]], [[0, 1, 2, 3]]))
def pattern(q: tensor[4x2], k: tensor[4x2]) = softmax(hide_future(q @ transpose(k) / sqrt([[2]])))

# Tokens 1 3 0 2. A one-hot row times a table picks a row of the table.
let tokens = [[0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [1, 0, 0, 0, 0], [0, 0, 1, 0, 0]]
let embed = [[0.03, -0.65, -0.38, 0.07], [0.9, -0.66, 0.4, -0.55], [-0.01, -0.75, -0.83, -0.22], [-0.45, -0.26, 0.97, 0.07], [0.53, 0.29, 0.53, 0.56]]
let positions = [[0, 1, 0, 1], [0.8415, 0.5403, 0.01, 1], [0.9093, -0.4161, 0.02, 0.9998], [0.1411, -0.99, 0.03, 0.9996]]
let x = tokens @ embed + positions
print x

# Block 1: attention. Both heads read the same normalised rows, and add to x.
let gain = [[1.06, 1.05, 1.09, 0.91]]
let shift = [[-0.04, 0.05, -0.05, 0.02]]
let seen = standard(x) * gain + shift

let query = [[-0.73, 0.73], [-0.29, -0.71], [-0.09, 0.66], [0.12, -0.61]]
let key = [[0.11, -0.4], [-0.01, -0.42], [-0.04, -0.15], [0.6, -0.12]]
let value = [[-0.23, -0.19], [-0.73, -0.54], [0.04, 0.31], [-0.64, -0.16]]
let output = [[0.44, -0.41, -0.25, -0.43], [-0.32, -0.31, 0.62, -0.74]]
let x = x + pattern(seen @ query, seen @ key) @ (seen @ value) @ output

let query = [[0.24, -0.16], [0.28, 0.37], [0.7, -0.43], [0.54, 0.75]]
let key = [[0.45, -0.11], [0.28, 0.49], [-0.55, -0.35], [-0.58, 0.58]]
let value = [[0.4, -0.47], [-0.58, -0.33], [0.48, -0.45], [0.1, 0.34]]
let output = [[-0.48, 0.78, -0.4, -0.11], [0.41, 0.58, 0.63, 0.76]]
let x = x + pattern(seen @ query, seen @ key) @ (seen @ value) @ output

# Block 1: the feed-forward network, which treats each row alone.
let gain = [[0.98, 0.99, 0.93, 0.99]]
let shift = [[-0.05, 0.1, 0.03, 0.02]]
let up = [[-0.41, -0.07, 0.46, -0.67, -0.04, -0.56, -0.41, 0.71], [0.18, 0.78, -0.04, 0.48, 0.39, -0.19, -0.03, 0.04], [-0.64, 0.15, -0.24, -0.57, 0.45, 0.34, -0.09, 0.33], [-0.65, 0.74, 0.08, 0.38, 0.13, 0.22, 0.45, -0.5]]
let up_bias = [[-0.04, -0.04, 0.04, -0.04, 0.01, -0.02, -0.04, -0.01]]
let down = [[0.11, -0.02, 0.17, -0.13], [-0.59, -0.39, -0.74, 0.76], [-0.62, -0.2, 0.23, -0.24], [0.08, -0.23, 0.1, -0.04], [-0.54, 0.18, -0.52, 0.09], [-0.33, 0.6, 0.54, 0.55], [0.63, 0.15, 0.06, -0.53], [0.25, 0.3, -0.38, -0.63]]
let down_bias = [[0.06, -0.06, -0.02, -0.03]]
let x = x + relu((standard(x) * gain + shift) @ up + up_bias) @ down + down_bias
print x

# Block 2: attention. A later `let` replaces an earlier one, so the names come round again.
let gain = [[1.07, 0.93, 0.95, 0.94]]
let shift = [[0, -0.02, 0, 0]]
let seen = standard(x) * gain + shift

let query = [[-0.24, 0.04], [-0.61, 0.03], [0.17, 0.37], [0.09, -0.25]]
let key = [[0.48, 0.15], [-0.37, 0.27], [0.08, 0.46], [0.62, 0.62]]
let value = [[-0.69, 0.48], [0.65, 0.23], [-0.54, -0.32], [-0.53, -0.34]]
let output = [[0.55, 0.06, -0.74, -0.47], [-0.77, -0.23, 0.19, 0.03]]
let x = x + pattern(seen @ query, seen @ key) @ (seen @ value) @ output

let query = [[0.07, -0.55], [0.52, -0.75], [-0.76, -0.19], [0.19, -0.77]]
let key = [[0.2, 0.66], [-0.2, 0.37], [-0.17, 0.77], [0.16, -0.62]]
let value = [[-0.45, 0.48], [0.59, 0.38], [-0.78, 0.38], [-0.13, -0.22]]
let output = [[-0.47, -0.51, -0.68, -0.62], [-0.55, 0.46, -0.74, 0.47]]
let x = x + pattern(seen @ query, seen @ key) @ (seen @ value) @ output

# Block 2: the feed-forward network.
let gain = [[1.02, 0.98, 0.95, 0.94]]
let shift = [[0.02, -0.03, 0.02, 0.09]]
let up = [[-0.2, -0.5, -0.32, -0.71, -0.57, -0.78, 0.62, 0.73], [0.2, 0.73, 0.21, -0.74, -0.24, -0.57, -0.63, -0.48], [-0.67, -0.76, 0.71, 0.67, 0.65, 0.58, -0.56, -0.53], [-0.69, 0.24, 0.38, -0.64, -0.54, -0.65, -0.61, -0.76]]
let up_bias = [[0.05, 0.09, -0.09, 0.03, -0.08, -0.01, -0.04, -0.1]]
let down = [[0.62, 0.41, 0.02, -0.53], [0.42, 0.61, 0, 0.6], [0.38, -0.42, -0.72, 0.17], [0.6, 0.01, 0.29, 0.78], [0.17, -0.01, 0.14, 0.63], [-0.73, 0.61, -0.63, 0.03], [0.13, -0.78, -0.18, -0.04], [-0.49, 0.01, 0.44, -0.23]]
let down_bias = [[0.04, 0.08, 0.03, 0.04]]
let x = x + relu((standard(x) * gain + shift) @ up + up_bias) @ down + down_bias
print x

# Row i is the chance of each of the five tokens coming after position i.
let gain = [[0.98, 0.99, 1.1, 0.93]]
let shift = [[-0.06, 0.09, 0.05, -0.02]]
let unembed = [[0.52, -0.56, 0.2, -0.3, -0.24], [0.67, 0.03, -0.16, 0.17, 0.46], [0.69, 0.59, 0.59, 0.28, 0.41], [0.13, -0.18, -0.23, -0.48, 0.52]]
let logits = (standard(x) * gain + shift) @ unembed
let odds = exp(logits - row_max(logits))
print odds / row_sum(odds)
