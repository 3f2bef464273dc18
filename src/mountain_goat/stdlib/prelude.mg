# Built-ins that are composed from others. They need no import, and are read only if one is used.

# Checking arguments

def _require_tensor(x, name) {
  let is_tensor = kind(x) == "real" or kind(x) == "int" or kind(x) == "bool"
  require(is_tensor, "{name} needs a tensor, not {describe(x)}",
          help = "a def with no return gives none" if x == none else none)
}

def _require_int(n, what) {
  require(rank(n) == 0 if kind(n) == "int" else false,
          "{what} must be a single int, not {describe(n)}",
          help = "int(x) truncates, and // divides ints" if kind(n) == "real" else none)
}

# Making

def _full_like(x, number) {
  let value = number > 0 if kind(x) == "bool" else number if kind(x) == "int" else tensor(number)
  return full(value, shape(x))
}

def zeros_like(x) = map(leaf => _full_like(leaf, 0), x)
def ones_like(x) = map(leaf => _full_like(leaf, 1), x)
def eye(n) = tensor(arange(n)[:, none] == arange(n)[none, :])

def linspace(a, b, n) {
  let places = reshape(arange(n), (n if i < 0 else 1 for i in range(-1, rank(b - a))))
  let step = ((b - a) / maximum(n - 1, 1))[none]
  return where(places == n - 1 and n > 1, b, a + places * step)
}

# How far each entry of a matrix lies to the right of the diagonal.
def _diagonal_offsets(x: tensor[..., m, n]) = arange(n)[none, :] - arange(m)[:, none]

def tril(x, k = 0) {
  _require_int(k, "k")
  return where(_diagonal_offsets(x) <= k, x, _full_like(x, 0))
}

def triu(x, k = 0) {
  _require_int(k, "k")
  return where(_diagonal_offsets(x) >= k, x, _full_like(x, 0))
}

# Arranging

# `axis`, counted from the first axis of `x`.
def _axis_of(x, axis) {
  let _ = size(x, axis)  # This refuses an axis that is not there, or is not a constant.
  return axis % rank(x)
}

def _swap_axes(x, a, b) {
  let first, second = _axis_of(x, a), _axis_of(x, b)
  return permute(x, (second if i == first else first if i == second else i for i in range(rank(x))))
}

# A subscript has to spell out the axes on one side of a slice, so there is a case for each.
def _slice(x, axis, start, stop) {
  let along = _axis_of(x, axis)
  if along == 0 { return x[start:stop] }
  if along == 1 { return x[:, start:stop] }
  if along == rank(x) - 1 { return x[..., start:stop] }
  if along == rank(x) - 2 { return x[..., start:stop, :] }
  return _swap_axes(_swap_axes(x, along, 0)[start:stop], along, 0)
}

def _total(numbers) {
  var total = 0
  for n in numbers { total += n }
  return total
}

def split(x, n, axis = -1) {
  _require_tensor(x, "split")
  let length = size(x, axis)
  if kind(n) == "tuple" {
    for part in n {
      _require_int(part, "the size of a part")
      require(part >= 0, "the size of a part cannot be negative, but is {part}")
    }
    require(_total(n) == length,
            "cannot split a size of {length} into parts that add up to {_total(n)}")
    return (_slice(x, axis, _total(n[:i]), _total(n[:i]) + n[i]) for i in range(len(n)))
  }
  require(rank(n) == 0 if kind(n) == "int" else false,
          "split needs a number of parts or a tuple of their sizes, not {describe(n)}")
  require(known_true(n > 0), "the number of parts must be a constant above 0, not {n}")
  require(length % n == 0, "cannot split a size of {length} into {n} equal parts",
          help = "for unequal parts, give a tuple of their sizes")
  return (_slice(x, axis, i * (length // n), (i + 1) * (length // n)) for i in range(n))
}

def repeat(x, n, axis = none) {
  _require_tensor(x, "repeat")
  _require_int(n, "the number of repeats")
  require(n >= 0, "the number of repeats cannot be negative, but is {n}")
  let source = reshape(x, size(x)) if axis == none else x
  let along, sizes = _axis_of(source, 0 if axis == none else axis), shape(source)
  let before, length, after = sizes[:along], sizes[along], sizes[along + 1:]
  let copies = broadcast_to(reshape(source, ...before, length, 1, ...after),
                            ...before, length, n, ...after)
  return reshape(copies, ...before, length * n, ...after)
}

def _roll_along(x, shift, axis) {
  _require_int(shift, "a shift")
  let length = size(x, axis)
  let cut = length - shift % maximum(length, 1)
  return reshape(concat((_slice(x, axis, cut, length), _slice(x, axis, 0, cut)), axis), shape(x))
}

def roll(x, shift, axis = none) {
  _require_tensor(x, "roll")
  if axis == none { return reshape(_roll_along(reshape(x, size(x)), shift, 0), shape(x)) }
  let shifts, axes = leaves(shift), leaves(axis)
  require(len(shifts) == 1 or len(shifts) == len(axes),
          "roll needs one shift, or one for each axis, not {len(shifts)} for {len(axes)}")
  var rolled = x
  for i, along in enumerate(axes) { rolled = _roll_along(rolled, shifts[i % len(shifts)], along) }
  return rolled
}

def pad(x, before, after, axis = -1, value = 0) {
  _require_int(before, "pad's before")
  _require_int(after, "pad's after")
  _require_int(axis, "pad's axis")
  assert before >= 0 and after >= 0, "pad cannot add {before} before and {after} after"
  def margin(count) {
    let sizes = (count if i == axis or i == axis + rank(x) else size(x, i) for i in range(rank(x)))
    return full(value != 0 if kind(x) == "bool" else value, sizes)
  }
  if known_true(before == 0 and after == 0) { return x[...] }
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

# The quotient of logarithms is corrected at the powers of two, so that those come out exact.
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
  _require_tensor(x, "argmin")
  return argmax(-x if kind(x) == "real" else -1 - x, axis = axis, keep = keep)
}

def variance(x, axis = none, keep = false) {
  _require_tensor(x, "variance")
  return mean((x - mean(x, axis = axis, keep = true)) ** 2, axis = axis, keep = keep)
}

def std(x, axis = none, keep = false) = sqrt(variance(x, axis = axis, keep = keep))

# In these two, the last sum is over axes of size 1: it only drops them, unless `keep` is set.
def logsumexp(x, axis = none, keep = false) {
  _require_tensor(x, "logsumexp")
  let top = stop_grad(max(x, axis = axis, keep = true, initial = -inf))
  let shift = where(isfinite(top), top, 0)
  return sum(shift + log(sum(exp(x - shift), axis = axis, keep = true)), axis = axis, keep = keep)
}

def norm(x, axis = none, keep = false) {
  _require_tensor(x, "norm")
  let top = stop_grad(max(abs(tensor(x)), axis = axis, keep = true, initial = -inf))
  let unit = where(isfinite(top) and (top > 1e9 or (top < 1e-9 and top > 0)), top, 1)
  let squares = sum((x / unit) ** 2, axis = axis, keep = true)
  return sum(where(squares == 0, 0, unit * sqrt(squares)), axis = axis, keep = keep)
}

def _product_of_rows(rows) {
  var total = _full_like(sum(rows, axis = 0), 1)
  for i in range(size(rows, 0)) { total *= rows[i] }
  return total
}

# `x` as a matrix, with a column for each result of a reduction over `axis`.
def _reduced_axes_first(x, axis) {
  let kept = sum(x, axis = axis, keep = true)
  def axes(reduced) {
    return leaves(((i,) if known_true(size(kept, i) == 1) == reduced else () for i in range(rank(x))))
  }
  let count = size(zeros((size(x, i) for i in axes(true))))
  return reshape(permute(x, ...axes(true), ...axes(false)), count, size(kept))
}

# The factors are multiplied 256 at a time, so that a long vector does not take a trip for each.
def prod(x, axis = none, keep = false) {
  _require_tensor(x, "prod")
  let result = sum(x, axis = axis, keep = keep)
  let rows = _reduced_axes_first(int(x) if kind(x) == "bool" else x[...], axis)
  let width = clip(len(rows), 1, 256)
  let count = (len(rows) + width - 1) // width
  let even = reshape(pad(rows, 0, count * width - len(rows), 0, 1), count, width, size(result))
  return reshape(_product_of_rows(_product_of_rows(even)), shape(result))
}

# Multiplying in order needs no division or logarithm, so the gradient is right at zeros too.
def cumprod(x, axis = -1) {
  _require_tensor(x, "cumprod")
  let rows = _swap_axes(int(x) if kind(x) == "bool" else x, axis, 0)
  var product, products = ones_like(sum(rows, axis = 0)), zeros_like(rows)
  for i in range(len(rows)) {
    product *= rows[i]
    products[i] = product
  }
  return _swap_axes(products, axis, 0)
}

# Picking

# From each row, the entries that the same row of ids names.
def _pick(rows, ids) = rows[arange(size(rows, 0))[:, none], ids]

# Sorting the row backwards, and reading that backwards, puts the largest first and ties in order.
def _top_ids(x, k) = size(x, -1) - 1 - argsort(x[..., ::-1])[..., ::-1][..., :k]

# The k largest entries lie in the k stretches with the largest maxima, so only those need sorting.
def _candidates(rows: tensor[m, n], k) {
  let length = 32
  let count = n // length
  let tops = max(reshape(rows[:, :count * length], m, count, length), axis = -1)
  let ids = sort(_top_ids(tops, k))[:, :, none] * length + arange(length)[none, none, :]
  let rest = int(zeros(m, 1)) + arange(count * length, n)[none, :]
  return concat((reshape(ids, m, size(ids, 1) * length), rest), axis = 1)
}

def top_k(x, k) {
  let n = size(x, -1)
  assert 0 <= k and k <= n, "top_k cannot take {k} of {n}"
  let result = shape(x[..., :k])
  let rows = reshape(x, size(sum(x, axis = -1)), n)
  var ids = int(zeros(size(rows, 0), result[-1]))
  if kind(x) == "real" and k * 128 <= n {
    let near = _candidates(rows, k)
    ids = _pick(near, _top_ids(_pick(rows, near), k))
  } else {
    ids = _top_ids(rows, k)
  }
  return reshape(_pick(rows, ids), result), reshape(ids, result)
}

def take_along(x, ids: int[...], axis = -1) {
  require(rank(ids) == rank(x), "take_along needs ids of rank {rank(x)}, not {rank(ids)}")
  let table, picks = _swap_axes(x[...], axis, -1), _swap_axes(ids, axis, -1)
  let count = size(sum(table, axis = -1))
  let rows = reshape(arange(count), shape(sum(table, axis = -1, keep = true)))
  return _swap_axes(reshape(table, count, size(table, -1))[rows, picks], axis, -1)
}

# Derivatives

def _total_size(tree) = _total((size(x) for x in leaves(tree)))

def _ravel(tree) = concat((reshape(tensor(x), size(x)) for x in leaves(tree)))

# Cut one axis into the leaves of a tree like `model`, each with its own axes in that one's place.
def _unravel(x, axis, model) {
  let parts = leaves(model)
  def part(i) {
    let first, own = _total_size(parts[:i]), shape(parts[i])
    let cut = x[first : first + size(parts[i])] if axis == 0 else x[..., first : first + size(parts[i])]
    return reshape(cut, (...own, ...shape(x)[1:]) if axis == 0 else (...shape(x)[:-1], ...own))
  }
  return unflatten(model, (part(i) for i in range(len(parts))))
}

def _weighted_sum(pairs) = sum(stack(sum(reshape(p[0], shape(p[1])) * p[1]) for p in pairs))

def vjp(f, x) {
  let again, result = replay(f), f(x)
  def pull(upstream) {
    require_like(upstream, tensor(result), "an upstream gradient must be like the result")
    return grad(y => sum(stack(leaves(map(sum, tensor(upstream) * again(y))))))(x)
  }
  return result, pull
}

# Forward mode takes a pass for each input, and reverse mode one for each output, all as one batch.
def _jacobian(f, x) {
  let again, result = replay(f), f(x)
  def if_real(old, new) = new if kind(old) == "real" else old
  def flat(y) = _ravel(again(map(if_real, x, _unravel(y, 0, x))))
  let point, outputs = _ravel(x), _total_size(result)
  def forward() = transpose(vmap(along => jvp(flat, point, along)[1])(eye(len(point))))
  def backward() = vmap(upstream => grad(y => sum(flat(y) * upstream))(point))(eye(outputs))
  let modes = autodiff_modes(again, x)
  let prefers_forward = not modes.reverse or len(point) <= outputs
  let matrix = backward() if not modes.forward else forward() if prefers_forward else backward()
  return map(rows => _unravel(rows, -1, x), _unravel(matrix, 0, result))
}

def _hessian(f, x) = _jacobian(y => _jacobian(f, y), x)
