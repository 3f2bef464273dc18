# The parts that neural networks are made of. Most work along the last axis.
import convolution
import flash

# Shifting by the maximum cannot change a softmax, so no gradient needs to pass through it.
def _shifted(x, axis = -1) = x - stop_grad(max(x, axis = axis, keep = true))

def softmax(x: tensor[..., n], axis = -1) -> tensor[..., n] {
  let weights = exp(_shifted(x, axis))
  return weights * (1 / sum(weights, axis = axis, keep = true))
}

def log_softmax(x: tensor[..., n], axis = -1) -> tensor[..., n] {
  let shifted = _shifted(x, axis)
  # The largest term is 1. Summed without it, the small ones are not rounded away.
  let top = tensor(shifted == 0)
  let rest = sum(exp(shifted) - top, axis = axis, keep = true)
  return shifted - log1p(rest + (sum(top, axis = axis, keep = true) - 1))
}

def rms_norm(x: tensor[..., d], gain, eps = 1e-5) -> tensor[..., d] {
  return x * (1 / sqrt(mean(x * x, axis = -1, keep = true) + eps)) * gain
}

def layer_norm(x: tensor[..., d], gain, shift, eps = 1e-5) -> tensor[..., d] {
  return rms_norm(x - mean(x, axis = -1, keep = true), gain, eps) + shift
}

# `x` is [batch, channels, ...]. Each example's groups of channels are normalised separately.
def group_norm(x: tensor[...], groups: int, gain, shift, eps = 1e-5) {
  require(rank(x) >= 2, "group_norm needs [batch, channels, ...], not {describe(x)}")
  let batch, channels, rest = size(x, 0), size(x, 1), shape(x)[2:]
  require(groups > 0 and channels % maximum(groups, 1) == 0,
          "{channels} channels cannot be shared among {groups} groups")
  def by_channel(y) = broadcast_to(y, channels)[:, (none for _ in rest)]
  let grouped = reshape(x, batch, groups, channels // groups * size(zeros(rest)))
  let normalised = reshape(layer_norm(grouped, 1, 0, eps), shape(x))
  return normalised * by_channel(gain) + by_channel(shift)
}

# The tanh form, by (1 + tanh(u)) / 2 = sigmoid(2 u), which stays accurate far below zero.
def gelu(x) = x * sigmoid(x * (sqrt(8 / pi) + sqrt(8 / pi) * 0.044715 * (x * x)))

def gelu_exact(x) = 0.5 * x * (1 + erf(x * 0.5 ** 0.5))

def silu(x) = x * sigmoid(x)

def softplus(x) = where(x >= 0, x, 0) + log1p(exp(-abs(x)))

# A layer as PyTorch keeps it: a weight of [outputs, inputs], and perhaps a bias.
def linear(x, layer) {
  let product = x @ transpose(layer.weight)
  return product + layer.bias if has(layer, "bias") else product
}

def dropout(x, rate) {
  if rate == 0 { return x }
  assert rate > 0 and rate <= 1, "a dropout rate must be between 0 and 1, not {rate}"
  return where(uniform(shape(x)) >= rate, x * (1 / (1 - rate)), 0)
}

def _negative_log_likelihood(logits: tensor[..., n], ids: int[...]) {
  let shifted = _shifted(logits)
  let wanted = one_hot(ids, n) > 0
  let picked = sum(where(wanted, shifted, 0), axis = -1)
  # When the wanted term is the largest it is 1, beside which the others would be rounded away.
  let others = sum(where(wanted, 0, exp(shifted)), axis = -1)
  return log1p(others + (exp(picked) - 1)) - picked
}

def cross_entropy(logits: tensor[..., n], ids: int[...], ignore = none) -> tensor {
  if ignore == none { return mean(_negative_log_likelihood(logits, ids)) }
  let counts = ids != ignore
  let losses = _negative_log_likelihood(where(counts[..., none], logits, 0), where(counts, ids, 0))
  return sum(where(counts, losses, 0)) / maximum(sum(counts), 1)
}

# Sines in the even columns and cosines in the odd, at wavelengths that grow towards `base`.
def sinusoids(time, d, base = 10000) {
  let column = arange(d)[none, :]
  let angle = arange(time)[:, none] / tensor(base) ** ((column - column % 2) / d)
  return where(column % 2 == 0, sin(angle), cos(angle))
}

def _unflatten_last(x, a, b) {
  let n = rank(x)
  return reshape(x, (size(x, i) if i < n - 1 else a if i < n else b for i in range(n + 1)))
}

# Turn pairs of features, each by its angle. A pair is one from each half, or else two neighbours.
def rotary(x: tensor[..., 2 * n], angles, interleaved = false) {
  if interleaved and on_gpu() {  # Its lanes need no long rows, so nothing is transposed.
    let pairs, sine = _unflatten_last(x, n, 2), sin(angles)[..., none]
    let across = pairs[..., ::-1] * concat((-sine, sine), axis = -1)
    return reshape(pairs * cos(angles)[..., none] + across, shape(x))
  }
  let pairs = transpose(_unflatten_last(x, n, 2)) if interleaved else _unflatten_last(x, 2, n)
  let sine, cosine = sin(angles)[..., none, :], cos(angles)[..., none, :]
  let turned = pairs * cosine + pairs[..., ::-1, :] * concat((-sine, sine), axis = -2)
  return reshape(transpose(turned) if interleaved else turned, shape(x))
}

def _at_rank(x, n) = reshape(x, (1 if i < 0 else size(x, i) for i in range(rank(x) - n, rank(x))))
def _is_one(x, axis) {
  if x == none { return true }
  return true if rank(x) < -axis else known_true(size(x, axis) == 1)
}
def _is_scalar(x) = true if x == none else rank(x) == 0

# Attention without blocks, for so few queries that all their scores fit in memory.
def _attend_at_once(x, sight, rule, first, end) {
  let n = rank(sight.high)
  def cut(y) = y if _is_one(y, -1) else y[..., first:end]
  let near = x.k[..., first:end, :]
  let raw = _at_rank(x.q @ transpose(near), n)
  let seen = flash.sees(sight.low, sight.high, cut(sight.mask), first, size(near, -2))
  let scores = where(seen, flash.score(raw, cut(x.bias), map(cut, rule)), -inf)
  let top = stop_grad(max(scores, axis = -1, keep = true, initial = -inf))
  let shift = where(top == -inf, 0, top)
  let weights = exp(scores - shift)
  let total = sum(weights, axis = -1, keep = true)
  let divisor = where(total == 0, 1, total)
  return weights * (1 / divisor) @ x.v[..., first:end, :], shift + log(divisor)
}

# The keys that a query at `place` sees, as (first, end). Without a window, `first` is none.
def _key_range(place, keys, causal, window) {
  let low = none if window == none else clip(place + 1 - minimum(window, 2 ** 61), 0, keys)
  return low, clip(where(causal, place + 1, keys), 0, keys)
}

# The block size on a GPU: the largest whose operands all fit in 99 kB of shared memory.
def _gpu_block_size(features) {
  let row = features * operand_bytes()
  return 64 if operand_bytes() == 2 and known_true(row <= 256) else 32 if known_true(row <= 512) else 16
}

# Catches the mistakes that broadcasting would accept, or would report in a misleading way.
def _check_attention(q, k, mask, start, by_sequence) {
  require(kind(mask) != "real",
          "a mask must be bools, true where a key is seen: pass one of 0 and -inf as the bias")
  let advice = "write x[:, none, none], or with heads x[:, none, none, none]"
  for x in by_sequence {
    require(_is_one(x, -1), "window, lengths and sinks cannot differ from key to key: {advice}")
  }
  if not _is_one(start, -1) {
    require(not known_true(size(start, -1) != size(k, -2)),
            "start broadcasts to the scores, so for one in each sequence {advice}")
  }
  if not (_is_one(q, -3) or _is_one(k, -3)) {
    let heads, kv_heads = size(q, -3), size(k, -3)
    require(not known_true(heads > kv_heads and heads % maximum(kv_heads, 1) == 0),
            "{heads} heads cannot share {kv_heads} as they are: reshape q to [..., {kv_heads}, -1, time, features], and pass k[..., none, :, :] and the same of v")
  }
}

# Query i is at position start + i. The leading axes broadcast, and so do the other tensors, to the
# scores. This works out which keys each query sees, and `flash` does the rest.
def attention(q, k, v, causal = true, start = 0, mask = none, scale = none, window = none,
              lengths = none, bias = none, cap = none, sinks = none) {
  _check_attention(q, k, mask, start, (window, lengths, sinks))
  def shape_for(a, b) = shape(where(true if mask == none else mask, a @ transpose(k), 0) @ b)
  let result_shape = shape_for(q, v)
  let all_q, all_v = q if rank(q) > 1 else q[none], v if rank(v) > 1 else v[:, none]
  let heads, queries, keys = shape_for(all_q, all_v)[:-2], size(all_q, -2), size(k, -2)
  let n = len(heads) + 2
  def fitted(y) {
    if y == none { return none }
    if rank(y) == 0 { return y }
    let _ = broadcast_to(y, ...heads, queries, keys)
    return _at_rank(y, n)
  }
  if window != none { assert all(window >= 1), "a window must be at least 1, not {window}" }
  if cap != none { assert all(cap > 0), "a cap must be above 0, not {cap}" }
  if lengths != none {
    assert all(lengths >= 0 and lengths <= keys), "lengths must be from 0 to the {keys} keys"
  }

  # Clamping keeps the ints from wrapping around.
  let origin = clip(int(floor(start)) if kind(start) == "real" else start, -(2 ** 61), 2 ** 61)
  let places = _at_rank(arange(queries)[:, none], n) + fitted(origin)
  let low, reach = _key_range(places, keys, fitted(causal), fitted(window))
  let high = reach if lengths == none else minimum(reach, fitted(int(lengths)))
  let seen = flash.sees(low, high, fitted(mask), 0, keys)
  let is_plain = _is_one(low, -1) and _is_one(high, -1)
  let sight = ((low = low, high = high, mask = fitted(mask)) if is_plain
               else (low = none, high = _at_rank(keys, n), mask = seen))

  # Keys that no query sees may hold even NaN. Those outside every range are never read.
  let by_rows = not (_is_one(start, -2) and _is_one(lengths, -2) and _is_one(window, -2))
  let has_gaps = sight.mask != none or by_rows
  def used(y) = where(transpose(any(seen, axis = -2, keep = true)), _at_rank(y, n), 0)
  let x = (q = all_q, k = used(k) if has_gaps else k, v = used(all_v) if has_gaps else all_v,
           bias = fitted(bias))
  let rule = (scale = size(q, -1) ** -0.5 if scale == none else fitted(scale), cap = fitted(cap))
  def finished(out, log_total) {
    return reshape(out if sinks == none else out * sigmoid(log_total - fitted(sinks)), result_shape)
  }

  # Whether every sequence sees the same keys.
  let is_alike = lengths == none and rank(start) + rank(causal) == 0 and _is_scalar(window)
  let end = _key_range(origin + queries - 1, keys, causal, none)[1] if is_alike else keys
  let features = maximum(size(q, -1), size(all_v, -1))
  if on_gpu() and known_true(queries == 1) and known_true(features <= 256) and not known_true(keys <= 64) {
    return finished(...flash.attend(x, sight, rule, heads, height = 1, width = 64, parts = 16))
  }
  if is_alike and known_true(queries <= (16 if on_gpu() else 64)) {
    let first = 0 if window == none else minimum(_key_range(origin, keys, causal, window)[0], end)
    let out, log_total = _attend_at_once(x, sight, rule, first, end)
    return finished(out, log_total)
  }
  let may_read_all = has_gaps or (is_alike and window == none and known_true(end == keys))
  let reads_all = may_read_all and (on_gpu() or window == none)
  let side = _gpu_block_size(features) if on_gpu() else 96 if known_true(queries >= 1024) else 64
  let height = 1 if known_true(queries == 1) else 16 if known_true(queries <= 16) else side
  let width = side if on_gpu() else 512
  let out, log_total = flash.attend(x, sight, rule, heads, reads_all, height, width)
  return finished(out, log_total)
}

# The least distance such that the `amounts` within it add up to `wanted`. It finds the exponent
# and then eight more bits in each round, so a GPU need not ask the host whether to go on.
def _radix_select(distances, amounts, wanted) {
  let exponents, rounds = (1023, 7) if operand_bytes() == 8 else (127, 3)
  def narrowed(low, high, tried) {
    let within = where(distances[..., none] <= tried[..., none, :], amounts[..., none], 0)
    let enough = sum(within, axis = -2) >= wanted
    return (max(where(enough, low, tried), axis = -1, keep = true),
            min(where(enough, tried, high), axis = -1, keep = true))
  }
  if known_true(size(distances, -1) <= 256) { return narrowed(0, inf, distances)[1] }
  let fractions = _at_rank(arange(256) / 256, rank(distances))
  def finer(ends, _) = narrowed(...ends, ends[0] + (ends[1] - ends[0]) * fractions)
  let powers = _at_rank(arange(-exponents, exponents + 1), rank(distances))
  let coarse = narrowed(0, 2.0 ** exponents, where(powers == -exponents, 0, 2.0 ** powers))
  return fold(finer, coarse, (i for i in range(rounds)))[1]
}

# The cut-off of top-k or top-p, for each row: the largest score such that the `amounts` of it and
# of those above it add up to `wanted`. Bisection finds it without sorting.
def _threshold(scores, amounts, wanted) {
  if on_gpu() { return -_radix_select(-scores, broadcast_to(tensor(amounts), shape(scores)), wanted) }
  def least_from(x) = min(where(scores >= x and scores > -inf, scores, inf), axis = -1, keep = true)
  var low, high = least_from(-inf), max(scores, axis = -1, keep = true)
  while any(low < high) {
    let middle = where(low / 2 + high / 2 > low, low / 2 + high / 2, high)
    let enough = sum(where(scores >= middle, amounts, 0), axis = -1, keep = true) >= wanted
    let below = max(where(scores < middle, scores, low), axis = -1, keep = true)
    low, high = where(enough, least_from(middle), low), where(enough, high, below)
  }
  return low
}

# The least score that top-k and then top-p leave.
def _cut_off(scores: tensor[..., n], k, p) {
  def among(x) {
    var low = max(x, axis = -1, keep = true) - inf
    if k > 0 { low = _threshold(x, 1, k) }
    if p < 1 {
      let kept = where(x >= low, x, -inf)
      low = _threshold(kept, softmax(kept), p)
    }
    return low
  }
  # A small k needs only the best few, unless the last of those ties with the kth.
  if not on_gpu() and known_true(n >= 8192) {
    if 0 < k and k < 64 {
      let best = top_k(scores, 64)[0]
      if all(best[..., k - 1] > best[..., -1]) { return among(best) }
    }
  }
  return among(scores)
}

# As `sample` at a temperature above 0, given its uniform `draws`, one for each row. Last of all it
# leaves out those with less than `min_p` of the likeliest one's chance.
def pick(logits: tensor[..., n], draws, temperature, top_k, top_p, min_p = 0) -> int[...] {
  let scores = stop_grad(_shifted(logits) / temperature)
  let low = maximum(_cut_off(scores, top_k, top_p), log(min_p))
  let weights = where(scores >= low, exp(scores), 0)
  let totals = cumsum(weights)
  # Rounding must not give a chance to a token that has none, even at the very end.
  let is_past = weights > 0 and totals > draws[..., none] * totals[..., -1:]
  let last = max(where(weights > 0, arange(n), 0), axis = -1, keep = true)
  return min(where(is_past, arange(n), last), axis = -1)
}

def sample(logits: tensor[..., n], temperature = 1.0, top_k = 0, top_p = 1.0, min_p = 0) -> int[...] {
  assert temperature >= 0, "a temperature cannot be negative, but is {temperature}"
  assert top_k >= 0, "top_k cannot be negative, but is {top_k}"
  assert 0 <= top_p and top_p <= 1, "top_p must be between 0 and 1, not {top_p}"
  assert 0 <= min_p and min_p <= 1, "min_p must be between 0 and 1, not {min_p}"
  assert all(abs(max(logits, axis = -1)) < inf),
    "cannot sample from logits that hold a NaN or inf, or that are all -inf"
  if temperature == 0 { return argmax(logits, axis = -1) }
  return pick(logits, uniform(shape(logits)[:-1]), temperature, top_k, top_p, min_p)
}

# Convolutions, upsampling and pools, on [batch, channels, height, width].

# A tuple of so many ints, from that or from one int for all.
def _for_each_axis(x, axes, what) {
  let given = leaves(x)
  for n in given {
    require(rank(n) == 0 if kind(n) == "int" else false,
            "{what} must be a single int, not {describe(n)}",
            help = "int(x) truncates, and // divides ints" if kind(n) == "real" else none)
  }
  require(len(given) == 1 or len(given) == axes, "{what} is one int, or one for each axis")
  return (given[i % len(given)] for i in range(axes))
}

# A number, or one for the height and one for the width.
def _pair(x, axes = 2) {
  let given = _for_each_axis(x, axes, "a window, stride, padding or dilation")
  return given[0], given[-1]
}

def _sliding(window, stride, padding, dilation) {
  let high, wide = _pair(padding)
  require(high >= 0 and wide >= 0, "padding cannot be negative")
  return (window = _pair(window), stride = _pair(stride), padding = (high, wide),
          dilation = _pair(dilation))
}

def _batched(f, x, axes) = f(x[none])[0] if rank(x) == axes else f(x)

def conv2d(x, weight: tensor[outputs, inputs, high, wide], stride = 1, padding = 0, dilation = 1,
           groups = 1) {
  def convolved(images: tensor[batch, groups * inputs, height, width]) {
    let sums = convolution.convolve(reshape(images, batch, groups, inputs, height, width),
                                    reshape(weight, groups, outputs // groups, inputs, high, wide),
                                    _sliding((high, wide), stride, padding, dilation))
    return reshape(sums, batch, outputs, size(sums, 3), size(sums, 4))
  }
  assert groups > 0 and outputs % maximum(groups, 1) == 0,
    "{outputs} output channels cannot be shared among {groups} groups"
  return _batched(convolved, x, 3)
}

def conv1d(x, weight: tensor[outputs, inputs, wide], stride = 1, padding = 0, dilation = 1,
           groups = 1) {
  let step, margin, apart = (_pair(given, 1)[0] for given in (stride, padding, dilation))
  let flat = conv2d(x[..., none, :], weight[:, :, none], step, (0, margin), apart, groups)
  return flat[..., 0, :]
}

# A transposed convolution is the gradient of a convolution with respect to its input. That is one
# matrix product, whose overlapping windows are then added up: no zeros are inserted.
def conv_transpose2d(x: tensor[...], weight: tensor[inputs, outputs, high, wide], stride = 1,
                     padding = 0, output_padding = 0, groups = 1, dilation = 1) {
  require(rank(x) == 3 or rank(x) == 4,
          "conv_transpose2d needs [batch, channels, height, width], not {describe(x)}")
  require(size(x, -3) == inputs, "the weight is for {inputs} input channels, not {size(x, -3)}",
          help = "a transposed convolution's weight is [inputs, outputs / groups, ...]")
  require(groups > 0 and inputs % maximum(groups, 1) == 0,
          "{inputs} input channels cannot be shared among {groups} groups")
  def output_size(i) {
    let step, margin, apart = (_pair(given)[i] for given in (stride, padding, dilation))
    let extra, length = _for_each_axis(output_padding, 2, "output_padding")[i], size(x, i - 2)
    require(step >= 1 and apart >= 1, "a stride or a dilation must be at least 1")
    require(0 <= extra and extra < step,
            "output_padding must be from 0 to {step - 1} for a stride of {step}, not {extra}")
    let result = (length - 1) * step + ((high, wide)[i] - 1) * apart + 1 + extra - 2 * margin
    require(length > 0 and result > 0, "a size of {length} with a padding of {margin} gives no output")
    return result
  }
  let blank = zeros(...shape(x)[:-3], groups * outputs, output_size(0), output_size(1))
  def convolved(y, w) = conv2d(y, w, stride, padding, dilation, groups)
  def forward(given) = grad(y => sum(convolved(y, given.w) * given.x))(blank)
  def backward(upstream, result, given) = grad(y => sum(convolved(upstream, y.w) * y.x))(given)
  return custom_grad(forward, backward, exact = true)((x = tensor(x), w = weight))
}

def conv_transpose1d(x: tensor[...], weight: tensor[inputs, outputs, wide], stride = 1, padding = 0,
                     output_padding = 0, groups = 1, dilation = 1) {
  require(rank(x) == 2 or rank(x) == 3,
          "conv_transpose1d needs [batch, channels, time], not {describe(x)}")
  let step, margin, extra, apart = (
    _pair(given, 1)[0] for given in (stride, padding, output_padding, dilation))
  let flat = conv_transpose2d(x[..., none, :], weight[:, :, none], (1, step), (0, margin),
                              (0, extra), groups, apart)
  return flat[..., 0, :]
}

# Linear interpolation along the last axis. Each entry becomes `factor` of them, spaced evenly
# around it, and each of those leans towards the neighbour on its side. The ends have none.
def _interpolate(x: tensor[..., n], factor) {
  let offset = (arange(factor) + 0.5) / factor - 0.5
  let framed = concat((x[..., :1], x, x[..., -1:]), axis = -1)
  def spread(y) = broadcast_to(y[..., none], ...shape(x), factor)
  let neighbour = where(offset < 0, spread(framed[..., :n]), spread(framed[..., 2:]))
  let mixed = spread(x) * (1 - abs(offset)) + neighbour * abs(offset)
  return reshape(mixed, ...shape(x)[:-1], n * factor)
}

# Enlarges every axis after [batch, channels]. "bilinear" is PyTorch's, with align_corners false.
def upsample(x, factor, mode = "nearest") {
  require(known_true(mode == "nearest" or mode == "bilinear") if kind(mode) == "string" else false,
          "upsample's mode must be the constant \"nearest\" or \"bilinear\"")
  require(rank(x) == 4 if mode == "bilinear" else rank(x) >= 3,
          "upsample needs [batch, channels, height, width], not {describe(x)}")
  let factors = _for_each_axis(factor, rank(x) - 2, "upsample's factor")
  for f in factors { require(f >= 1, "upsample's factor must be at least 1, not {f}") }
  if mode == "bilinear" {
    return _interpolate(transpose(_interpolate(transpose(x), factors[0])), factors[1])
  }
  let outer, pairs = shape(x)[:2], zip(shape(x)[2:], factors)
  let spaced = reshape(x, ...outer, ...leaves(((n, 1) for n, _ in pairs)))
  let copies = broadcast_to(spaced, ...outer, ...leaves(pairs))
  return reshape(copies, ...outer, ...(n * f for n, f in pairs))
}

def _pool(reduce, x, window, stride, padding, blank) {
  assert all(2 * stack(_pair(padding)) <= stack(_pair(window))),
    "a pool's padding can be at most half of its window"
  def pooled(images: tensor[batch, channels, height, width]) {
    let how = _sliding(window, stride, padding, 1)
    let patches = convolution.patches(convolution.framed(tensor(images), how.padding, blank), how)
    return reduce(patches, axis = (2, 3))
  }
  return _batched(pooled, x, 3)
}

def max_pool2d(x, window, stride = window, padding = 0) = _pool(max, x, window, stride, padding, -inf)

def avg_pool2d(x, window, stride = window, padding = 0) = _pool(mean, x, window, stride, padding, 0)
