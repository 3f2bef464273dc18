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

# Query i sees the keys up to start + i. The leading axes broadcast.
def attention(q, k, v, causal = true, start = 0) {
  let scale = size(q, -1) ** -0.5
  if not causal { return softmax(q @ transpose(k) * scale) @ v }
  let seen = arange(size(k, -2))[none, :] <= arange(size(q, -2))[:, none] + start
  let used = any(seen, axis = 0)[:, none]  # The other rows may hold anything, NaN included.
  let scores = q @ transpose(where(used, k, 0)) * scale
  return softmax(where(seen, scores, -inf)) @ where(used if rank(v) > 1 else used[:, 0], v, 0)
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
