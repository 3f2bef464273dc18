# Audio preprocessing for speech models: mixing down, resampling and mel spectrograms.

let _CROSSINGS = 16  # Zero crossings on each side of the sinc. More would sharpen the cutoff.

# The mean of the channels, or else the loudest one if they cancel, as they do in opposite phase.
def mono(samples: tensor[n, channels]) {
  let mixed, energies = mean(samples, axis = 1), sum(samples ** 2, axis = 0)
  let cancels = 10 * sum((channels * mixed) ** 2) < max(energies)
  return where(cancels, samples[:, argmax(energies)], mixed)
}

# Resample with a windowed sinc, which also removes the frequencies too high for the new rate. The
# filter's weights repeat every second.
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

# Slaney's mel scale: linear up to 1 kHz, which is 15 mels, and logarithmic above.
def _mels(hertz) = where(hertz < 1000, hertz * 0.015, 15 + log(hertz / 1000) * (27 / log(tensor(6.4))))
def _hertz(mels) = where(mels < 15, mels / 0.015, 1000 * 6.4 ** ((mels - 15) / 27))

# The mel filter bank, of overlapping triangles with equal areas: [bins, bands].
def _filters(bins, bands, rate) {
  let edges = _hertz(arange(bands + 2) * (_mels(tensor(rate / 2)) / (bands + 1)))[none, :]
  let low, middle, high = edges[:, :-2], edges[:, 1:-1], edges[:, 2:]
  let hertz = (arange(bins) * (rate / 2 / (bins - 1)))[:, none]
  let triangle = minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
  return relu(triangle) * (2 / (high - low))
}

# The mel power spectrogram, with a Hann window of `length` every `hop` samples: [n // hop, bands].
def mel_powers(samples: tensor[n], rate, bands, length, hop) {
  let half, place = length // 2, arange(length)[:, none]
  let angle = place * arange(half + 1)[none, :] % length * (2 * pi / length)
  let basis = concat((cos(angle), sin(angle)), axis = 1) * sin(place * (pi / length)) ** 2
  let filters = _filters(half + 1, bands, rate)
  let mirrored = concat((samples[1 : half + 1][::-1], samples, samples[n - half - 1 : n - 1][::-1]))
  let frames = windows(mirrored, length, step = hop)

  var powers = zeros(n // hop, bands)
  for first in range(0, n // hop, 1000) {
    let count = minimum(1000, n // hop - first)
    let parts = (frames[first : first + count] @ basis) ** 2
    powers[first : first + count] = (parts[:, :half + 1] + parts[:, half + 1:]) @ filters
  }
  return powers
}
