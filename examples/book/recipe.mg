# The inputs of the two experiments in IR Forge, chapters 30 and 36: data, positions and weights.
# They come from the book's own random stream, so that its figures can be matched digit for digit.
# A program of your own would call `normal` and `nn.sinusoids` instead.

# The first `count` numbers of a linear congruential stream, in [0, 1).
def draws(seed: int, count: int) {
  let modulus = 2147483648
  var state = seed
  var numbers = zeros(count)
  for i in range(count) {
    state = (1103515245 * state + 12345) % modulus
    numbers[i] = state / modulus
  }
  return numbers
}

def rounded(x, scale) = round(x * scale) / scale

# Draws as weights: within `span` of zero, to two decimals.
def spread(u, span) = rounded((u - 0.5) * 2 * span, 100)

# Sines in the even columns and cosines in the odd ones, to four decimals.
def positions(time, width, base) {
  let column = arange(width)[none, :]
  let angle = arange(time)[:, none] / tensor(base) ** ((column - column % 2) / width)
  return rounded(where(column % 2 == 0, sin(angle), cos(angle)), 10000)
}

# All 64 sequences `a b c a b c a` over four tokens: row n repeats the digits of n in base 4.
def sequences() = arange(64)[:, none] // int([[16, 4, 1, 16, 4, 1, 16]]) % 4
def shuffled_sequences() = sequences()[argsort(draws(5, 64))]

# The stream gives one head's four matrices, then the next head's.
def attention(numbers, width, heads) {
  let matrices = reshape(numbers, heads, 4, -1)
  def projection(i) = permute(reshape(matrices[:, i], heads, width, -1), 1, 0, 2)
  return (query = projection(0), key = projection(1), value = projection(2),
          output = reshape(matrices[:, 3], heads, -1, width))
}

# Chapter 30: 5 tokens, width 4, feed-forward width 8. Every weight is drawn, 156 to a block.
def forward_weights(seed, blocks, heads) {
  def norm(u) = (gain = rounded(1 + 0.2 * (u[:4] - 0.5), 100), shift = spread(u[4:], 0.1))
  def block(u) = (
    attention_norm = norm(u[:8]),
    attention = attention(spread(u[8:72], 0.8), 4, heads),
    feed_norm = norm(u[72:80]),
    feed = (up = reshape(spread(u[80:112], 0.8), 4, 8), up_bias = spread(u[112:120], 0.1),
            down = reshape(spread(u[120:152], 0.8), 8, 4), down_bias = spread(u[152:], 0.1)))
  let numbers = draws(seed, 48 + 156 * blocks)
  let rows = reshape(numbers[48:], blocks, 156)
  return (embed = reshape(spread(numbers[:20], 1.0), 5, 4),
          blocks = (block(rows[i]) for i in range(blocks)),
          final_norm = norm(numbers[40:48]),
          unembed = reshape(spread(numbers[20:40], 0.8), 4, 5))
}

# Chapter 36: 4 tokens, width 8, feed-forward width 16. Only matrices are drawn, 512 numbers to a
# block.
def training_weights(seed, blocks, heads) {
  let norm = (gain = ones(8), shift = zeros(8))
  def block(row) = (
    attention_norm = norm,
    attention = attention(row[:256], 8, heads),
    feed_norm = norm,
    feed = (up = reshape(row[256:384], 8, 16), up_bias = zeros(16),
            down = reshape(row[384:], 16, 8), down_bias = zeros(8)))
  let numbers = draws(seed, 64 + 512 * blocks)
  let rows = reshape(spread(numbers[32:-32], 0.3), blocks, 512)
  return (embed = reshape(spread(numbers[:32], 1.0), 4, 8),
          blocks = (block(rows[i]) for i in range(blocks)),
          final_norm = norm,
          unembed = reshape(spread(numbers[-32:], 0.3), 8, 4))
}
