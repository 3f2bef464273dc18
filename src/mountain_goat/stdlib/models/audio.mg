# From a recording to what a speech model hears.

let _CROSSINGS = 16  # Of the filter, on each side. More would make its edge sharper.

# The same sound at another rate. Each new sample is a weighted sum of the old ones around it, which
# also removes the pitches too high for the new rate. The weights repeat every second.
def resample(samples: tensor[n], rate, wanted) {
  let half = (_CROSSINGS * maximum(rate, wanted) + wanted - 1) // wanted
  let seconds, places = (n + rate - 1) // rate, arange(wanted) * rate
  let distance = arange(-half, half + 1)[none, :] - (places % wanted / wanted)[:, none]
  let angle = distance * (pi * 0.97 * minimum(wanted / rate, 1))
  let shape = where(angle == 0, 1, sin(angle) / angle) * cos(distance * (pi / 2 / (half + 1))) ** 2
  let weights = shape / sum(shape, axis = -1, keep = true)

  let framed = pad(samples, half, seconds * rate - n + half)
  var result = zeros(seconds, wanted)
  for second in range(seconds) {
    let around = windows(framed[second * rate : second * rate + rate + 2 * half], 2 * half + 1)
    result[second] = sum(around[places // wanted] * weights, axis = -1)
  }
  return reshape(result, -1)[:(n * wanted + rate - 1) // rate]
}

# Slaney's scale of pitch: even up to 1 kHz, which is 15 mels, and logarithmic above.
def _mels(hertz) = where(hertz < 1000, hertz * 0.015, 15 + log(hertz / 1000) * (27 / log(tensor(6.4))))
def _hertz(mels) = where(mels < 15, mels / 0.015, 1000 * 6.4 ** ((mels - 15) / 27))

# Overlapping triangles of equal area: [bins, bands].
def _filters(bins, bands, rate) {
  let edges = _hertz(arange(bands + 2) * (_mels(tensor(rate / 2)) / (bands + 1)))[none, :]
  let low, middle, high = edges[:, :-2], edges[:, 1:-1], edges[:, 2:]
  let pitch = (arange(bins) * (rate / 2 / (bins - 1)))[:, none]
  let triangle = minimum((pitch - low) / (middle - low), (high - pitch) / (high - middle))
  return relu(triangle) * (2 / (high - low))
}

# The power in each band of pitch, around every `hop`th sample: [n // hop, bands].
def mel_powers(samples: tensor[n], rate, bands, length, hop) {
  let half, place = length // 2, arange(length)[:, none]
  let angle = place * arange(half + 1)[none, :] % length * (2 * pi / length)
  let waves = concat((cos(angle), sin(angle)), axis = 1) * sin(place * (pi / length)) ** 2
  let filters = _filters(half + 1, bands, rate)
  let mirrored = concat((samples[1 : half + 1][::-1], samples, samples[n - half - 1 : n - 1][::-1]))
  let frames = windows(mirrored, length, step = hop)

  var powers = zeros(n // hop, bands)
  for first in range(0, n // hop, 1000) {
    let count = minimum(1000, n // hop - first)
    let parts = (frames[first : first + count] @ waves) ** 2
    powers[first : first + count] = (parts[:, :half + 1] + parts[:, half + 1:]) @ filters
  }
  return powers
}
