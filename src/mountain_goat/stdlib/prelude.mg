# Built-ins that are composed from others. They need no import, and are read only if one is used.

# Making

def shape(x) = (size(x, axis) for axis in range(rank(_tensor(x, "shape"))))

def _filled(x, number) {
  return full(number > 0 if _is_bool(x) else tensor(number) if _is_real(x) else number, shape(x))
}

def zeros_like(x) = map(leaf => _filled(leaf, 0), x)
def ones_like(x) = map(leaf => _filled(leaf, 1), x)
def eye(n) = tensor(arange(n)[:, none] == arange(n)[none, :])

def linspace(a, b, n) {
  let places = reshape(arange(n), (n if i < 0 else 1 for i in range(-1, rank(b - a))))
  let step = ((b - a) / maximum(n - 1, 1))[none]
  return where(places == n - 1 and n > 1, b, a + places * step)
}

# How far each entry of a matrix lies to the right of the diagonal.
def _rightness(x: tensor[..., m, n]) = arange(n)[none, :] - arange(m)[:, none]
def tril(x, k = 0) = where(_rightness(x) <= _whole(k, "k"), x, _filled(x, 0))
def triu(x, k = 0) = where(_rightness(x) >= _whole(k, "k"), x, _filled(x, 0))

# Arranging

def pad(x, before, after, axis = -1, value = 0) {
  assert _whole(before, "pad's before") >= 0 and _whole(after, "pad's after") >= 0,
    "pad cannot add {before} before and {after} after"
  let along = _whole(axis, "pad's axis")
  def margin(count) {
    let sizes = (count if i == along or i == along + rank(x) else size(x, i) for i in range(rank(x)))
    return full(value != 0 if _is_bool(x) else value, sizes)
  }
  if _surely(before == 0 and after == 0) { return x[...] }
  return concat((margin(before), x[...], margin(after)), axis = axis)
}

# Elementwise

def isnan(x) = x != x
def isfinite(x) = abs(tensor(x)) < inf
def sign(x) = map(y => where(y > 0, 1, where(y < 0, -1, stop_grad(y[...]))), x)
def tan(x) = sin(x) / cos(x)

def clip(x, low, high) {
  let raised = x if low == none else maximum(x, low)
  return raised if high == none else minimum(raised, high)
}

def expm1(x) {
  let half = tanh(x / 2)
  return where(abs(x) < 1, 2 * half / (1 - half), exp(x) - 1)
}

# It is exact at the powers of two.
def log2(x) {
  let near = log(x) / log(tensor(2))
  let power = where(2.0 ** round(near) == x and isfinite(near), near, 0)
  return near + stop_grad(round(power) - power)
}

# For a slope from 0 to 1. Halving the angle twice makes its series short.
def _atan(slope) {
  def halved(t) = t / (1 + sqrt(1 + t * t))
  let t = halved(halved(slope))
  var series = 0 * t
  for odd in (n for n in range(23, 0, -2)) { series = 1 / odd - t * t * series }
  return 4 * t * series
}

def atan2(y, x) {
  let is_below, is_left = y < 0 or 1 / y < 0, x < 0 or 1 / x < 0  # Zeros have signs.
  let up, along = where(is_below, -tensor(y), y), where(is_left, -tensor(x), x)
  let low, high = where(up > along, along, up), where(up > along, up, along)
  let is_vast = low == inf and high == inf
  let flat = _atan(where(is_vast, 1, low) / where(is_vast or high == 0, 1, high))
  let acute = where(up > along, pi / 2 - flat, flat)
  let angle = where(is_left, pi - acute, acute)
  return where(is_below, -angle, angle)
}

# Reducing

def argmin(x, axis = none, keep = false) {
  let y = _tensor(x, "argmin")
  return argmax(-y if _is_real(y) else -1 - y, axis = axis, keep = keep)
}

def variance(x, axis = none, keep = false) {
  return mean((_tensor(x, "variance") - mean(x, axis = axis, keep = true)) ** 2, axis = axis, keep = keep)
}

def std(x, axis = none, keep = false) = sqrt(variance(x, axis = axis, keep = keep))

# These two end with a sum over axes of size 1, which only drops them.
def logsumexp(x, axis = none, keep = false) {
  let top = stop_grad(_top(tensor(_tensor(x, "logsumexp")), axis = axis, keep = true))
  let shift = where(isfinite(top), top, 0)
  return sum(shift + log(sum(exp(x - shift), axis = axis, keep = true)), axis = axis, keep = keep)
}

def norm(x, axis = none, keep = false) {
  let top = stop_grad(_top(abs(tensor(_tensor(x, "norm"))), axis = axis, keep = true))
  let unit = where(isfinite(top) and (top > 1e9 or (top < 1e-9 and top > 0)), top, 1)
  let squares = sum((x / unit) ** 2, axis = axis, keep = true)
  return sum(where(squares == 0, 0, unit * sqrt(squares)), axis = axis, keep = keep)
}

def _multiplied(rows) {
  var total = _filled(sum(rows, axis = 0), 1)
  for i in range(size(rows, 0)) { total *= rows[i] }
  return total
}

# Rows of up to 256 are multiplied together, and then the entries of that.
def prod(x, axis = none, keep = false) {
  let result = sum(_tensor(x, "prod"), axis = axis, keep = keep)
  let rows = _reduced_first(int(x) if _is_bool(x) else x[...], axis)
  let width = clip(len(rows), 1, 256)
  let count = (len(rows) + width - 1) // width
  let even = reshape(pad(rows, 0, count * width - len(rows), 0, 1), count, width, size(result))
  return reshape(_multiplied(_multiplied(even)), shape(result))
}

# Picking

# From each row, the entries that the same row of ids names.
def _pick(rows, ids) = rows[arange(size(rows, 0))[:, none], ids]

# Sorting the row backwards, and reading that backwards, puts the largest first and ties in order.
def _largest(x, k) = size(x, -1) - 1 - argsort(x[..., ::-1])[..., ::-1][..., :k]

# The k largest entries lie in the k stretches with the largest maxima, so only those need sorting.
def _candidates(rows: tensor[m, n], k) {
  let length = 32
  let count = n // length
  let tops = max(reshape(rows[:, :count * length], m, count, length), axis = -1)
  let ids = sort(_largest(tops, k))[:, :, none] * length + arange(length)[none, none, :]
  let rest = int(zeros(m, 1)) + arange(count * length, n)[none, :]
  return concat((reshape(ids, m, size(ids, 1) * length), rest), axis = 1)
}

def top_k(x, k) {
  let n = size(x, -1)
  assert 0 <= k and k <= n, "top_k cannot take {k} of {n}"
  let result = shape(x[..., :k])
  let rows = reshape(x, size(sum(x, axis = -1)), n)
  var ids = int(zeros(size(rows, 0), result[-1]))
  if _is_real(x) and k * 128 <= n {
    let near = _candidates(rows, k)
    ids = _pick(near, _largest(_pick(rows, near), k))
  } else {
    ids = _largest(rows, k)
  }
  return reshape(_pick(rows, ids), result), reshape(ids, result)
}

def _as_last(x, axis) {
  let n = rank(x)
  return permute(x, (n - 1 if i == axis or i == axis + n else axis if i == n - 1 else i for i in range(n)))
}

def take_along(x, ids: int[...], axis = -1) {
  if rank(ids) != rank(x) { _mistake("take_along needs ids of rank {rank(x)}, not {rank(ids)}") }
  let table, picks = _as_last(x[...], axis), _as_last(ids, axis)
  let count = size(sum(table, axis = -1))
  let rows = reshape(arange(count), shape(sum(table, axis = -1, keep = true)))
  return _as_last(reshape(table, count, size(table, -1))[rows, picks], axis)
}

# Derivatives

def _count(tree) {
  var total = 0
  for x in leaves(tree) { total += size(x) }
  return total
}

def _flat(tree) = concat((reshape(tensor(x), size(x)) for x in leaves(tree)))

# Cut one axis into the leaves of a tree like `model`, each with its own axes in that one's place.
def _unflat(x, axis, model) {
  let parts = leaves(model)
  def part(i) {
    let first, own = _count(parts[:i]), shape(parts[i])
    let cut = x[first : first + size(parts[i])] if axis == 0 else x[..., first : first + size(parts[i])]
    return reshape(cut, leaves((own, shape(x)[1:]) if axis == 0 else (shape(x)[:-1], own)))
  }
  return _refilled(model, (part(i) for i in range(len(parts))))
}

def vjp(f, x) {
  let again, result = _replay(f), f(x)
  def pull(upstream) {
    let like = _like(upstream, tensor(result), "an upstream gradient must be like the result")
    return grad(y => sum(stack(leaves(map(sum, like * again(y))))))(x)
  }
  return result, pull
}

# Forward mode takes a pass for each input, and reverse mode one for each output, all as one batch.
def _jacobian(f, x) {
  let again, result = _replay(f), f(x)
  def flat(y) = _flat(again(map((old, new) => new if _is_real(old) else old, x, _unflat(y, 0, x))))
  let point, outputs = _flat(x), _count(result)
  def forward() = transpose(vmap(along => jvp(flat, point, along)[1])(eye(len(point))))
  def backward() = vmap(upstream => grad(y => sum(flat(y) * upstream))(point))(eye(outputs))
  let has_while, has_custom = _obstacles(again, x)
  let matrix = (
    backward() if has_custom else forward() if has_while or len(point) <= outputs else backward())
  return map(rows => _unflat(rows, -1, x), _unflat(matrix, 0, result))
}

def _hessian(f, x) = _jacobian(y => _jacobian(f, y), x)
