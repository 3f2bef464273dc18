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

def softplus(x) = where(x >= 0, x, 0) + log1p(exp(-abs(x)))

# The sizes of a tensor, as a tuple.
def _shape(x) = (size(x, axis) for axis in range(rank(x)))

def dropout(x, rate) {
  if rate == 0 { return x }
  assert rate > 0 and rate <= 1, "a dropout rate must be between 0 and 1, not {rate}"
  return where(uniform(_shape(x)) >= rate, x * (1 / (1 - rate)), 0)
}

def cross_entropy(logits: tensor[..., n], ids: int[...]) -> tensor {
  let shifted = _shifted(logits)
  let wanted = one_hot(ids, n) > 0
  let picked = sum(where(wanted, shifted, 0), axis = -1)
  # When the wanted term is the largest it is 1, beside which the others would be rounded away.
  let others = sum(where(wanted, 0, exp(shifted)), axis = -1)
  return mean(log1p(others + (exp(picked) - 1)) - picked)
}

# Sines in the even columns and cosines in the odd, at wavelengths that grow towards `base`.
def sinusoids(time, d, base = 10000) {
  let column = arange(d)[none, :]
  let angle = arange(time)[:, none] / tensor(base) ** ((column - column % 2) / d)
  return where(column % 2 == 0, sin(angle), cos(angle))
}

# Attention. The scores that are not seen count for nothing, and a row with none gives zeros.
def _weighted(q, k, v, seen, scale) {
  let scores = where(seen, q @ transpose(k) * scale, -inf)
  let top = stop_grad(_row_top(scores))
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

# The k-th largest of each row. Each round steps down to the next distinct value.
def _kth_largest(x, k) {
  var floor = max(x, axis = -1, keep = true)
  for _ in range(minimum(k, size(x, -1)) - 1) {
    let enough = sum(x >= floor, axis = -1, keep = true) >= k
    floor = where(enough, floor, max(where(x < floor, x, -inf), axis = -1, keep = true))
  }
  return floor
}

def sample(logits: tensor[..., n], temperature = 1.0, top_k = 0) -> int[...] {
  assert temperature >= 0, "a temperature cannot be negative, but is {temperature}"
  assert top_k >= 0, "top_k cannot be negative, but is {top_k}"
  assert all(abs(max(logits, axis = -1)) < inf),
    "cannot sample from logits that hold a NaN or inf, or that are all -inf"
  if temperature == 0 { return argmax(logits, axis = -1) }
  var scores = _shifted(logits) / temperature
  if top_k > 0 { scores = where(scores >= _kth_largest(scores, top_k), scores, -inf) }
  let totals = cumsum(exp(scores))
  let last = totals[..., -1:]
  return argmax(totals > uniform(_shape(last)) * last, axis = -1)
}
