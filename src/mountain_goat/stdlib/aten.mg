# What PyTorch's operations mean, where no built-in or def of `nn` says it. Programs from `mgc import`
# and `torch.compile` call these. The slopes at corners are PyTorch's too.
import nn

def pulled_back(f, x, upstream) = grad(y => sum(f(y) * upstream))(x)

# Numbers

def relu(x) = where(x <= 0, zeros_like(x), x)
def abs(x) = where(x == 0, zeros_like(x), where(x < 0, -x, x))
def ceil(x) = -floor(-x)
def trunc(x) = where(x < 0, ceil(x), floor(x))
def added(a, b) = a or b if kind(a) == "bool" else a + b

def clamp(x, low, high) {
  let above = x if low == none else where(x >= low or x != x, x, low)
  return above if high == none else where(above <= high or above != above, above, high)
}

let _round = x => round(x)
def round(x, decimals) {
  let unit = 10.0 ** maximum(decimals, -decimals)
  return _round(x * unit) / unit if decimals > 0 else _round(x / unit) * unit
}

def fmod(a, b) {
  let rest = abs(a) % abs(b)
  return where(a < 0, -rest, rest)
}

def truncating_divide(a, b) = trunc(a / b) if kind(a + b) == "real" else (a - fmod(a, b)) // b

# An int as one of fewer bits holds it: among the `count` from `least` on.
def wrapped(x, least, count) = (x - least) % count + least

def atan(x) = atan2(x, ones_like(x))
def asin(x) = atan2(x, sqrt((1 - x) * (1 + x)))
def acos(x) = atan2(sqrt((1 - x) * (1 + x)), x)
def sinh(x) = (expm1(x) - expm1(-x)) / 2
def cosh(x) = (exp(x) + exp(-x)) / 2
def atanh(x) = (log1p(x) - log1p(-x)) / 2
def acosh(x) = log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))

def asinh(x) {
  let size = where(x < 0, -x, x)
  let result = where(size > 1e8, log(size) + log(tensor(2)), log1p(size + x * x / (1 + sqrt(1 + x * x))))
  return where(x < 0, -result, result)
}

# Shapes and indices

def _count(sizes) = fold((a, b) => a * b, 1, sizes)
def _at_rank(x, n) = reshape(x, ...(1 for _ in range(n - rank(x))), ...shape(x)) if rank(x) < n else x
def _vector_if_single(x) = _at_rank(x, 1)

def _swapped(x, a, b) {
  let i, j = a % rank(x), b % rank(x)
  return permute(x, (j if axis == i else i if axis == j else axis for axis in range(rank(x))))
}

def _on_axis(f, x, axis) = _swapped(f(_swapped(x, axis, -1)), axis, -1)

def position(index, size) = where(index < 0, index + size, index)
def bound(index, size) = minimum(maximum(position(index, size), 0), size)

def cut(x, sizes) {
  return fold((y, axis) => _on_axis(z => z[..., :sizes[axis]], y, axis), x, range(minimum(rank(x), len(sizes))))
}

def gather(x, axis, ids) {
  let all, wanted = _vector_if_single(x), _vector_if_single(ids)
  if known_true(size(ids) == 0) { return broadcast_to(zeros_like(sum(all) if kind(x) != "bool" else true), shape(ids)) }
  let sizes = (size(all if i == axis % rank(all) else wanted, i) for i in range(rank(all)))
  return reshape(take_along(cut(all, sizes), wanted, axis), shape(ids))
}

# Each element's place in row-major order. Index this as `x` would be, and then write to those places.
def places(x) = reshape(arange(size(x)), shape(x))

def _for_places(values, at) {
  return reshape(broadcast_to(reshape(values, shape(values)[maximum(rank(values) - rank(at), 0):]), shape(at)), size(at))
}

def put(x, at, values) {
  var flat = reshape(x, size(x))
  flat[reshape(at, size(at))] = _for_places(values, at)
  return reshape(flat, shape(x))
}

def add_at_places(x, at, values) {
  def number(y) = int(y) if kind(y) == "bool" else y
  let sums = add_at(reshape(number(x), size(x)), reshape(at, size(at)), _for_places(number(values), at))
  return reshape(sums != 0 if kind(x) == "bool" else sums, shape(x))
}

def with_slice(x, part, axis, start, step) {
  let i = axis % rank(x)
  def in_three(y) = reshape(y, _count(shape(y)[:i]), size(y, i), _count(shape(y)[i + 1:]))
  if known_true(size(part) == 0) { return x }
  var whole = in_three(x)
  whole[:, start : start + (size(part, i) - 1) * step + 1 : step] = in_three(part)
  return reshape(whole, shape(x))
}

def pad_or_cut(x, before, after, axis = -1, value = 0) {
  let padded = pad(x, maximum(before, 0), maximum(after, 0), axis, value)
  let first = maximum(-before, 0)
  return _on_axis(y => y[..., first : first + size(x, axis) + before + after], padded, axis)
}

def tiled(x, times) {
  let pairs = zip(times, shape(_at_rank(x, len(times))))
  let spaced = reshape(x, leaves(((1, n) for _, n in pairs)))
  return reshape(broadcast_to(spaced, leaves(pairs)), (k * n for k, n in pairs))
}

def unfold(x, length, step, axis = -1) = windows(x, length, axis, step)

def diagonal(x, offset, first, second) {
  let i, j = first % rank(x), second % rank(x)
  let others = leaves((() if axis == i or axis == j else axis for axis in range(rank(x))))
  let row, column = maximum(-offset, 0), maximum(offset, 0)
  let steps = arange(maximum(minimum(size(x, i) - row, size(x, j) - column), 0))
  return permute(x, ...others, i, j)[..., steps + row, steps + column]
}

# The row for padding learns nothing.
def embedding(table, ids, padding) {
  return where(ids[..., none] == padding, stop_grad(table[ids]), table[ids])
}

def embedding_backward(upstream, ids, rows, padding) {
  let counted = upstream if padding < 0 else where(ids[..., none] == padding, 0, upstream)
  return add_at(zeros(rows, size(upstream, -1)), reshape(ids, size(ids)),
                reshape(counted, size(ids), size(upstream, -1)))
}

# Order

# The largest or the least along an axis, and where it is. That one element has all of the gradient.
def extreme(x, axis, keep, is_largest) {
  if rank(x) == 0 { return x, int(0) }
  let ids = (argmax if is_largest else argmin)(int(x) if kind(x) == "bool" else x, axis = axis, keep = true)
  let i = axis % rank(x)
  let sizes = shape(ids) if keep else (...shape(x)[:i], ...shape(x)[i + 1:])
  return reshape(take_along(x, ids, axis), sizes), reshape(ids, sizes)
}

def sorted(x, axis, descending, count = none) {
  if rank(x) == 0 { return x, int(0) }
  let k = size(x, axis) if count == none else count
  def order(y) = top_k(y, k)[1] if descending else argsort(y)[..., :k]
  let ids = _on_axis(order, int(x) if kind(x) == "bool" else x, axis)
  return take_along(x, ids, axis), ids
}

# Layers

def matmul(a, b) = _at_rank(a, maximum(rank(a), rank(b))) @ _at_rank(b, maximum(rank(a), rank(b)))

def batch_norm(x, layer, eps) {
  def by_channel(y) = y[:, (none for _ in range(rank(x) - 2))]
  let gain = get(layer, "weight", 1) / sqrt(stop_grad(layer.running_var) + eps)
  let centred = x - by_channel(stop_grad(layer.running_mean))
  return centred * by_channel(gain) + (by_channel(layer.bias) if has(layer, "bias") else 0)
}

def padded_to_keep_size(x, weight, dilation) {
  def along(y, i) {
    let total = (size(weight, -1 - i) - 1) * dilation[(len(dilation) - 1 - i) % len(dilation)]
    return pad(y, total // 2, total - total // 2, -1 - i)
  }
  return fold(along, x, range(rank(weight) - 2))
}

def attention_with_dropout(q, k, v, rate, causal, mask = none, bias = none, scale = size(q, -1) ** -0.5) {
  let product = matmul(q, transpose(k)) * scale
  let order = arange(size(k, -2))[none, :] <= arange(size(q, -2))[:, none] if causal else true
  let seen = broadcast_to(true if mask == none else mask, shape(product)) and order
  let scores = where(seen, product if bias == none else product + bias, -inf)
  let is_blind = all(scores == -inf, axis = -1, keep = true)
  return matmul(nn.dropout(where(is_blind, 0, nn.softmax(where(is_blind, 0, scores))), rate), v)
}

# A pool has, for each of the last axes, its window, stride, padding, dilation and count of results.
# Gives each window's elements along new last axes.
def _windows(x, pool, blank) {
  let first = rank(x) - len(pool)
  def padded(y, i) {
    let window, stride, padding, dilation, count = pool[i]
    let reach = (count - 1) * stride + (window - 1) * dilation + 1
    return pad_or_cut(y, padding, reach - padding - size(x, first + i), first + i, blank)
  }
  def slid(y, i) = windows(y, pool[i][0], first + i, pool[i][1], pool[i][3])
  return fold(slid, fold(padded, x, range(len(pool))), range(len(pool)))
}

# The same with each window's axes first, so that a reduction runs along the long rows.
def _over_windows(reduce, x, pool, blank) {
  let n, first = len(pool), rank(x) - len(pool)
  let order = (...(i for i in range(first)), ...(i + n for i in range(first, rank(x))), ...(i for i in range(first, rank(x))))
  return reduce(permute(_windows(x, pool, blank), order), axis = (first + i for i in range(n)))
}

def max_pool(x, pool) = _over_windows(max, x, pool, -inf if kind(x) == "real" else -(2 ** 62) * 2)

# The place of each window's first largest element, among those of the pooled axes.
def max_pool_places(x, pool) {
  let n, plane = len(pool), shape(x)[rank(x) - len(pool):]
  let top = max_pool(x, pool)[..., (none for _ in pool)]
  let values, at = _windows(x, pool, -inf if kind(x) == "real" else 0), _windows(places(zeros(plane)), pool, 2 ** 62)
  return min(where(values == top or values != values, at, 2 ** 62), axis = (-1 - i for i in range(n)))
}

def unpooled(upstream, at, sizes, axes) {
  let planes, each = _count(sizes[:-axes]), _count(sizes[-axes:])
  let starts = reshape(arange(planes) * each, ...sizes[:-axes], ...(1 for _ in range(axes)))
  return add_at_places(zeros(sizes), at + starts, upstream)
}

def avg_pool(x, pool, counts_padding, divisor) {
  let sums = _over_windows(sum, x, pool, 0)
  if divisor != none { return sums / divisor }
  let plane = shape(x)[rank(x) - len(pool):]
  if not counts_padding { return sums / _over_windows(sum, ones(plane), pool, 0) }
  let framed = ones((n + 2 * each[2] for n, each in zip(plane, pool)))
  return sums / _over_windows(sum, framed, ((x[0], x[1], 0, x[3], x[4]) for x in pool), 0)
}

def adaptive_avg_pool(x, sizes) {
  def pooled(rows, count) {
    let n = size(rows, -1)
    if known_true(n % count == 0) {
      return mean(reshape(rows, ...shape(rows)[:-1], count, n // count), axis = -1)
    }
    let place, part = arange(n)[:, none], arange(count)[none, :]
    let shares = tensor(place >= part * n // count and place < ((part + 1) * n + count - 1) // count)
    return rows @ (shares / sum(shares, axis = 0, keep = true))
  }
  return fold((y, i) => _on_axis(z => pooled(z, sizes[i]), y, i - len(sizes)), x, range(len(sizes)))
}
