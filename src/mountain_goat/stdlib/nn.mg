# The parts that neural networks are made of. Each works along the last axis.
import flash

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

def _at_rank(x, n) = reshape(x, (1 if i < 0 else size(x, i) for i in range(rank(x) - n, rank(x))))
def _is_one(x, axis) {
  if x == none { return true }
  return true if rank(x) < -axis else _surely(size(x, axis) == 1)
}
def _is_scalar(x) = true if x == none else rank(x) == 0
def _within(x, low, high) = minimum(maximum(x, low), high)

# Attention for a few queries, whose scores are small enough to be had all at once.
def _attend_at_once(x, sight, rule, first, end) {
  let n = rank(sight.high)
  def cut(y) = y if _is_one(y, -1) else y[..., first:end]
  let near = x.k[..., first:end, :]
  let raw = _at_rank(x.q @ transpose(near), n)
  let seen = flash.sees(sight.low, sight.high, cut(sight.mask), first, size(near, -2))
  let scores = where(seen, flash.score(raw, cut(x.bias), map(cut, rule)), -inf)
  let top = stop_grad(_top(scores, axis = -1, keep = true))
  let shift = where(top == -inf, 0, top)
  let weights = exp(scores - shift)
  let total = sum(weights, axis = -1, keep = true)
  let divisor = where(total == 0, 1, total)
  return weights * (1 / divisor) @ x.v[..., first:end, :], shift + log(divisor)
}

# A query at this position sees the keys from the first of these up to the second.
def _range_from(place, keys, causal, window) {
  let low = none if window == none else _within(place + 1 - minimum(window, 2 ** 61), 0, keys)
  return low, _within(where(causal, place + 1, keys), 0, keys)
}

# Of a GPU's blocks: the largest whose factors all fit in 99 kB of shared memory.
def _block_side(features) {
  let row = features * operand_bytes()
  return 64 if operand_bytes() == 2 and _surely(row <= 256) else 32 if _surely(row <= 512) else 16
}

# The mistakes that the arithmetic would accept, or refuse for a reason that misleads.
def _check_attention(q, k, mask, start, by_sequence) {
  if false if mask == none else _is_real(mask) {
    _mistake("a mask must be bools, true where a key is seen: pass one of 0 and -inf as the bias")
  }
  let advice = "write x[:, none, none], or with heads x[:, none, none, none]"
  for x in by_sequence {
    if not _is_one(x, -1) { _mistake("window, lengths and sinks cannot differ from key to key: {advice}") }
  }
  if false if _is_one(start, -1) else _surely(size(start, -1) != size(k, -2)) {
    _mistake("start broadcasts to the scores, so for one in each sequence {advice}")
  }
  if not (_is_one(q, -3) or _is_one(k, -3)) {
    if _surely(size(q, -3) > size(k, -3) and size(q, -3) % maximum(size(k, -3), 1) == 0) {
      _mistake("{size(q, -3)} heads cannot share {size(k, -3)} as they are: reshape q to [..., {size(k, -3)}, -1, time, features], and pass k[..., none, :, :] and the same of v")
    }
  }
}

# Query i is at position start + i. The leading axes broadcast, and so do the other tensors, to the
# scores. This works out which keys each query sees, and `flash` does the rest.
def attention(q, k, v, causal = true, start = 0, mask = none, scale = none, window = none,
              lengths = none, bias = none, cap = none, sinks = none) {
  _check_attention(q, k, mask, start, (window, lengths, sinks))
  def shape_for(a, b) = _shape(where(true if mask == none else mask, a @ transpose(k), 0) @ b)
  let shape = shape_for(q, v)
  let all_q, all_v = q if rank(q) > 1 else q[none], v if rank(v) > 1 else v[:, none]
  let heads, queries, keys = shape_for(all_q, all_v)[:-2], size(all_q, -2), size(k, -2)
  let n = len(heads) + 2
  def fitted(y) {
    if y == none { return none }
    if rank(y) == 0 { return y }
    let _ = broadcast_to(y, leaves((heads, queries, keys)))
    return _at_rank(y, n)
  }
  if window != none { assert all(window >= 1), "a window must be at least 1, not {window}" }
  if cap != none { assert all(cap > 0), "a cap must be above 0, not {cap}" }
  if lengths != none {
    assert all(lengths >= 0 and lengths <= keys), "lengths must be from 0 to the {keys} keys"
  }

  # Clamping keeps the ints from wrapping around.
  let origin = _within(int(floor(start)) if _is_real(start) else start, -(2 ** 61), 2 ** 61)
  let places = _at_rank(arange(queries)[:, none], n) + fitted(origin)
  let low, reach = _range_from(places, keys, fitted(causal), fitted(window))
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
    return reshape(out if sinks == none else out * sigmoid(log_total - fitted(sinks)), shape)
  }

  # Whether every sequence sees the same keys.
  let is_alike = lengths == none and rank(start) + rank(causal) == 0 and _is_scalar(window)
  let end = _range_from(origin + queries - 1, keys, causal, none)[1] if is_alike else keys
  if is_alike and _surely(queries <= (16 if on_gpu() else 64)) {
    let first = 0 if window == none else minimum(_range_from(origin, keys, causal, window)[0], end)
    let out, log_total = _attend_at_once(x, sight, rule, first, end)
    return finished(out, log_total)
  }
  let reads_all = has_gaps or (is_alike and window == none and _surely(end == keys))
  let side = _block_side(maximum(size(q, -1), size(all_v, -1))) if on_gpu() else 64
  let height = 1 if _surely(queries == 1) else 16 if _surely(queries <= 16) else side
  let width = side if on_gpu() else 512
  let out, log_total = flash.attend(x, sight, rule, heads, reads_all, height, width)
  return finished(out, log_total)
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
