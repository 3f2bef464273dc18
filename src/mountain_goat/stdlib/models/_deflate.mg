# An estimate of zlib's compressed size. Whisper detects repetition by the compression ratio.

def _bits(n) = floor(log2(tensor(maximum(n, 1))))

# For each place, the length of the longest repeat of earlier bytes, and how far back those are.
# As in zlib, none starts at the very first byte.
def _repeats(data: int[n]) {
  var runs, lengths, distances = (int(zeros(n)) for _ in range(3))
  let back = arange(n)
  for left in range(n) {
    let at = n - 1 - left
    runs = where(back > 0 and back < at and data[maximum(at - back, 0)] == data[at], runs + 1, 0)
    lengths[at], distances[at] = minimum(max(runs), 258), argmax(runs)
  }
  return lengths, distances
}

def _entropy(counts) = sum(where(counts > 0, counts * log2(sum(counts) / counts), 0))

# The size in bytes that zlib would give, to within a few percent. A repeat is a length and a
# distance, each a symbol and extra bits. Symbols have fixed codes, or else a table of their own.
def compressed_size(data: int[n]) {
  let lengths, distances = _repeats(data)
  var symbols, ranges = one_hot(256, 288), zeros(32)  # Symbol 256 ends the block.
  var at, extra = 0, 0.0
  while at < n {
    if lengths[at] < 3 or lengths[minimum(at + 1, n - 1)] > lengths[at] {
      symbols[data[at]] += 1
      at += 1
    } else {
      let length, distance = lengths[at] - 3, distances[at] - 1
      let long, far = relu(_bits(length) - 2), relu(_bits(distance) - 1)
      symbols[257 + int(4 * long + length / 2 ** long)] += 1
      ranges[int(2 * far + distance / 2 ** far)] += 1
      extra += far + where(length == 255, 0, long)  # The longest repeat needs none.
      at += lengths[at]
    }
  }
  let symbol = arange(288)
  let widths = 8 + int(symbol >= 144 and symbol < 256) - int(symbol >= 256 and symbol < 280)
  let fixed = sum(symbols * widths) + 5 * sum(ranges)
  let table = 100 + 4.2 * (sum(symbols > 0) + sum(ranges > 0))
  let bits = 3 + extra + minimum(fixed, table + _entropy(symbols) + _entropy(ranges))
  return 6 + floor((bits + 7) / 8)
}
