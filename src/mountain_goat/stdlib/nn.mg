# The parts that neural networks are made of. Each works along the last axis.

# Shifting by the maximum cannot change a softmax, so no gradient needs to pass through it.
def _shifted(x) = x - stop_grad(max(x, axis = -1, keep = true))

def softmax(x: tensor[..., n]) -> tensor[..., n] {
  let weights = exp(_shifted(x))
  return weights * (1 / sum(weights, axis = -1, keep = true))
}

def log_softmax(x: tensor[..., n]) -> tensor[..., n] {
  let shifted = _shifted(x)
  # The largest term is 1. Summed without it, the small ones are not rounded away.
  let top = tensor(shifted == 0)
  let rest = sum(exp(shifted) - top, axis = -1, keep = true)
  return shifted - log1p(rest + (sum(top, axis = -1, keep = true) - 1))
}

def rms_norm(x: tensor[..., d], gain, eps = 1e-5) -> tensor[..., d] {
  return x * (1 / sqrt(mean(x * x, axis = -1, keep = true) + eps)) * gain
}

def layer_norm(x: tensor[..., d], gain, shift, eps = 1e-5) -> tensor[..., d] {
  return rms_norm(x - mean(x, axis = -1, keep = true), gain, eps) + shift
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

# The sizes of a tensor, as a tuple.
def _shape(x) = (size(x, axis) for axis in range(rank(x)))

def dropout(x, rate) {
  if rate == 0 { return x }
  assert rate > 0 and rate <= 1, "a dropout rate must be between 0 and 1, not {rate}"
  return where(uniform(_shape(x)) >= rate, x * (1 / (1 - rate)), 0)
}

def _surprise(logits: tensor[..., n], ids: int[...]) {
  let shifted = _shifted(logits)
  let wanted = one_hot(ids, n) > 0
  let picked = sum(where(wanted, shifted, 0), axis = -1)
  # When the wanted term is the largest it is 1, beside which the others would be rounded away.
  let others = sum(where(wanted, 0, exp(shifted)), axis = -1)
  return log1p(others + (exp(picked) - 1)) - picked
}

def cross_entropy(logits: tensor[..., n], ids: int[...], ignore = none) -> tensor {
  if ignore == none { return mean(_surprise(logits, ids)) }
  let counts = ids != ignore
  let losses = _surprise(where(counts[..., none], logits, 0), where(counts, ids, 0))
  return sum(where(counts, losses, 0)) / maximum(sum(counts), 1)
}

# Sines in the even columns and cosines in the odd, at wavelengths that grow towards `base`.
def sinusoids(time, d, base = 10000) {
  let column = arange(d)[none, :]
  let angle = arange(time)[:, none] / tensor(base) ** ((column - column % 2) / d)
  return where(column % 2 == 0, sin(angle), cos(angle))
}

def _with_last(x, a, b) {
  let n = rank(x)
  return reshape(x, (size(x, i) if i < n - 1 else a if i < n else b for i in range(n + 1)))
}

# Turn pairs of features, each by its angle. A pair is one from each half, or else two neighbours.
def rotary(x: tensor[..., 2 * n], angles, interleaved = false) {
  let pairs = transpose(_with_last(x, n, 2)) if interleaved else _with_last(x, 2, n)
  let sine, cosine = sin(angles)[..., none, :], cos(angles)[..., none, :]
  let turned = pairs * cosine + pairs[..., ::-1, :] * concat((-sine, sine), axis = -2)
  return reshape(transpose(turned) if interleaved else turned, _shape(x))
}

# Attention. The scores that are not seen count for nothing, and a row with none gives zeros.
def _weighted(q, k, v, seen, scale) {
  let scores = where(seen, q @ transpose(k) * scale, -inf)
  let top = stop_grad(_top(scores, axis = -1, keep = true))
  let weights = exp(scores - where(top == -inf, 0, top))
  let total = sum(weights, axis = -1, keep = true)
  return weights * (1 / where(total == 0, 1, total)) @ v
}

def _at_rank(x, n) = reshape(x, (1 if i < 0 else size(x, i) for i in range(rank(x) - n, rank(x))))

# What some queries gather, from only the keys that they can see.
def _gathered(q, k, v, causal, start, mask, scale, first, count) {
  let block, keys = q[..., first : first + count, :], size(k, -2)
  let place = first + arange(size(block, -2))[:, none]
  if mask == none and rank(start) == 0 and not _is_real(start) {
    let ahead = where(causal, minimum(start, keys), keys)
    let reach = minimum(keys, maximum(0, ahead + first + count))
    let near = k[..., :reach, :]
    let seen = not causal or arange(size(near, -2))[none, :] <= place + ahead
    return _weighted(block, near, v[..., :reach, :], seen, scale)
  }
  let allowed = true if mask == none else mask
  let n = maximum(maximum(rank(k), rank(v)), maximum(rank(allowed), rank(start)))
  def rows(given) {
    let x = _at_rank(given, n)
    return x if _surely(size(x, -2) == 1) else x[..., first : first + count, :]
  }
  let before = _at_rank(arange(keys), n) <= _at_rank(place, n) + rows(start)
  let seen = rows(allowed) and (before or not causal)
  let used = transpose(any(seen, axis = -2, keep = true))  # The other rows may hold even NaN.
  return _weighted(block, where(used, _at_rank(k, n), 0), where(used, _at_rank(v, n), 0), seen, scale)
}

# Query i sees the keys up to start + i. The leading axes broadcast. Only one block of queries has
# scores at a time, also in the gradient, since that of a loop works each trip out again.
def attention(q, k, v, causal = true, start = 0, mask = none, scale = none) {
  let factor = size(q, -1) ** -0.5 if scale == none else scale
  let shape = _shape(where(true if mask == none else mask, q @ transpose(k), 0) @ v)
  let all_q = q if rank(q) > 1 else q[none]
  let all_v = v if rank(v) > 1 else v[:, none]
  def part(first, count) = _gathered(all_q, k, all_v, causal, start, mask, factor, first, count)

  let queries, block = size(all_q, -2), 64
  if _surely(queries <= block) { return reshape(part(0, queries), shape) }
  var out = zeros(shape if rank(v) > 1 else _shape(zeros(shape)[..., none]))
  for first in range(0, queries, block) {
    let count = block if _surely(queries % block == 0) else minimum(block, queries - first)
    out[..., first : first + count, :] = part(first, count)
  }
  return reshape(out, shape)
}

# The largest score such that it and those above it have `wanted` of the amounts, for each row.
# It is found by halving a range whose ends are always scores.
def _floor(scores, amounts, wanted) {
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

def sample(logits: tensor[..., n], temperature = 1.0, top_k = 0, top_p = 1.0) -> int[...] {
  assert temperature >= 0, "a temperature cannot be negative, but is {temperature}"
  assert top_k >= 0, "top_k cannot be negative, but is {top_k}"
  assert 0 <= top_p and top_p <= 1, "top_p must be between 0 and 1, not {top_p}"
  assert all(abs(max(logits, axis = -1)) < inf),
    "cannot sample from logits that hold a NaN or inf, or that are all -inf"
  if temperature == 0 { return argmax(logits, axis = -1) }
  var scores = stop_grad(_shifted(logits) / temperature)
  if top_k > 0 { scores = where(scores >= _floor(scores, 1, top_k), scores, -inf) }
  if top_p < 1 { scores = where(scores >= _floor(scores, softmax(scores), top_p), scores, -inf) }
  let totals = cumsum(exp(scores))
  let last = totals[..., -1:]
  return argmax(totals > uniform(_shape(last)) * last, axis = -1)
}

# Convolutions and pools, on [batch, channels, height, width].

# A number, or one for the height and one for the width.
def _pair(x, axes = 2) {
  let given = (_whole(n, "a window, stride, padding or dilation") for n in leaves(x))
  if len(given) != 1 and len(given) != axes {
    _mistake("a window, stride, padding or dilation is one int, or one for each axis")
  }
  return given[0], given[-1]
}

# Gives [batch, channels, window's height, window's width, height, width].
def _patches(x, window, stride, padding, dilation, blank) {
  let high, wide = _pair(padding)
  let height, width = size(x, 2), size(x, 3)
  assert high >= 0 and wide >= 0, "padding cannot be negative"
  var framed = full(tensor(blank), size(x, 0), size(x, 1), height + 2 * high, width + 2 * wide)
  framed[:, :, high : high + height, wide : wide + width] = x
  def slide(y, i) = windows(y, _pair(window)[i], i + 2, _pair(stride)[i], _pair(dilation)[i])
  return permute(slide(slide(framed, 0), 1), 0, 1, 4, 5, 2, 3)
}

def _batched(f, x, axes) = f(x[none])[0] if rank(x) == axes else f(x)

def conv2d(x, weight: tensor[outputs, inputs, high, wide], stride = 1, padding = 0, dilation = 1,
           groups = 1) {
  def convolved(images: tensor[batch, groups * inputs, height, width]) {
    let patches = _patches(images, (high, wide), stride, padding, dilation, 0)
    let rows, columns, depth = size(patches, 4), size(patches, 5), inputs * high * wide
    let filters = reshape(weight, groups, outputs // groups, depth)
    let sums = filters @ reshape(patches, batch, groups, depth, rows * columns)
    return reshape(sums, batch, outputs, rows, columns)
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

def _pool(reduce, x, window, stride, padding, blank) {
  assert all(2 * stack(_pair(padding)) <= stack(_pair(window))),
    "a pool's padding can be at most half of its window"
  def pooled(images: tensor[batch, channels, height, width]) {
    let patches = _patches(images, window, stride, padding, 1, blank)
    return reduce(patches, axis = (2, 3))
  }
  return _batched(pooled, x, 3)
}

def max_pool2d(x, window, stride = window, padding = 0) = _pool(max, x, window, stride, padding, -inf)

def avg_pool2d(x, window, stride = window, padding = 0) = _pool(mean, x, window, stride, padding, 0)
