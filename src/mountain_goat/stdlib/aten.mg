# What PyTorch's operations mean, where no built-in or def of `nn` says it. Programs from `mgc import`
# and `torch.compile` call these. The slopes at corners are PyTorch's too.
import nn

def pulled_back(f, x, upstream) = grad(y => sum(f(y) * upstream))(x)

# The export did not record how PyTorch's gradient goes from `x` to its `sources`. Write that with
# `custom_grad`, or put `x` for the call to have the gradient of the code that made it.
def gradient_unknown(x, sources) {
  def backward(upstream, result, given) {
    assert all(upstream == 0), "the export lost this gradient, of an autograd.Function"
    return map(zeros_like, given)
  }
  return custom_grad(given => given[0], backward)((x, sources))
}

# The value of `x` with the gradient of `source`, as after a change in place that autograd does not see.
def straight_through(x, source) {
  def backward(upstream, result, given) = (zeros_like(upstream), upstream)
  return custom_grad(given => given[0], backward)((stop_grad(x), source))
}

# Numbers

def relu(x) = where(x <= 0, zeros_like(x), x)
def abs(x) = where(x == 0, zeros_like(x), where(x < 0, -x, x))
def sign(x) = where(x > 0, ones_like(x), where(x < 0, -ones_like(x), zeros_like(x)))
def log10(x) = log(x) / log(tensor(10))
def ceil(x) = -floor(-x)
def trunc(x) = where(x < 0, ceil(x), floor(x))
def added(a, b) = a or b if kind(a) == "bool" else a + b

def clamp(x, low, high) {
  let above = x if low == none else where(x >= low or x != x, x, low)
  return above if high == none else where(above <= high or above != above, above, high)
}

def hardtanh(x, low, high) = where(x <= low, low, where(x >= high, high, x))
def hardsigmoid(x) = hardtanh(x + 3, 0, 6) / 6
def hardswish(x) = x * hardsigmoid(x)

let _round = x => round(x)
def round(x, decimals) {
  let unit = 10.0 ** maximum(decimals, -decimals)
  return _round(x * unit) / unit if decimals > 0 else _round(x / unit) * unit
}

def fmod(a, b) {
  let rest = where(a < 0, -a, a) % abs(b)
  return where(a < 0, -rest, rest)
}

def truncating_divide(a, b) = trunc(a / b) if kind(a + b) == "real" else (a - fmod(a, b)) // b

def power(base, n) = base ** where(base == 0 and n == 0, stop_grad(n), n)
def int_power(base, n) = where(n < 0 and abs(base) != 1, 0, base ** abs(int(n)))

# An int as a type of fewer bits holds it.
def _signed(x, bits) = (x + 2 ** (bits - 1)) % 2 ** bits - 2 ** (bits - 1)
def int32(x) = _signed(x, 32)
def int16(x) = _signed(x, 16)
def int8(x) = _signed(x, 8)
def uint8(x) = x % 256

# Far out, where 1 - erf(x) has no digits left, by Laplace's continued fraction.
def erfc(x) {
  let far = maximum(x, 2)
  let divisor = fold((rest, n) => far + n / 2 / rest, far, range(40, 0, -1))
  return where(x > 2, exp(-far * far) / (sqrt(pi) * divisor), 1 - erf(x))
}

def xlogy(x, y) = x * log(where(x == 0 and (y <= 0 or y == inf), 1, tensor(y)))

def angle(y, x) = where(y == 0 and x == 0, stop_grad(atan2(y, x)), atan2(y, x))
def atan(x) = atan2(x, ones_like(x))
def asin(x) = atan2(x, sqrt(1 - x) * sqrt(1 + x))
def acos(x) = atan2(sqrt(1 - x) * sqrt(1 + x), x)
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
def _picked(x, axis, ids) = _swapped(_swapped(x, axis, 0)[ids], axis, 0)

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

def _stretched(x, sizes) = broadcast_to(reshape(x, shape(x)[maximum(rank(x) - len(sizes), 0):]), sizes)
def _for_places(values, at) = reshape(_stretched(values, shape(at)), size(at))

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

def add_at_rows(x, ids, values) {
  if kind(x) == "bool" { return add_at_places(x, places(x)[ids], values) }
  let rows = _stretched(values, shape(x[ids]))
  return add_at(x, reshape(ids, size(ids)), reshape(rows, size(ids), ...shape(x)[1:]))
}

# `how` is "sum", "mean", "amax" or "amin". Those that tie for an extreme share its gradient.
def reduce_at_places(x, at, values, how, includes_own) {
  let own, ids, given = reshape(x, size(x)), reshape(at, size(at)), _for_places(values, at)
  let to = concat((arange(size(x)), ids)) if includes_own else ids
  let terms = concat((own, given)) if includes_own else given
  def totals(y) = add_at(zeros_like(own), to, y)
  let counts = totals(ones_like(terms))
  def extremes() {
    let order = argsort(terms if how == "amax" else -terms)
    let best = put(own, to[order], terms[order])
    if kind(x) == "int" { return best }
    let wins = terms == best[to] and isfinite(terms)
    let moves = totals(where(wins, terms - stop_grad(terms), 0))
    return stop_grad(best) + moves / maximum(totals(tensor(wins)), 1)
  }
  def means() = totals(terms) // maximum(counts, 1) if kind(x) == "int" else totals(terms) / counts
  let reduced = totals(terms) if how == "sum" else means() if how == "mean" else extremes()
  return reshape(where(counts > 0, reduced, own), shape(x))
}

# The elements of `source`, in order, go where the mask is true.
def masked_scatter(x, mask, source) {
  let n = maximum(rank(x), rank(mask))
  let sizes = shape(where(_at_rank(mask, n), _at_rank(x, n), _at_rank(x, n)))
  let chosen = broadcast_to(mask, sizes)
  let turns = reshape(cumsum(int(reshape(chosen, size(chosen)))), sizes)
  return where(chosen, pad(reshape(source, size(source)), 1, 0)[turns], broadcast_to(x, sizes))
}

def masked_scatter_backward(upstream, mask, sizes) {
  return pulled_back(y => masked_scatter(zeros_like(upstream), mask, y), zeros(sizes), upstream)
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

# `padding` is a pair for each axis, from the last. `source` says where a place outside is read from.
def _extended(x, padding, source) {
  def along(y, i) {
    let n, before, after = size(y, -1 - i), padding[2 * i], padding[2 * i + 1]
    return _picked(y, -1 - i, source(arange(before + n + after) - before, n - 1))
  }
  return fold(along, x, range(len(padding) // 2))
}

def reflection_pad(x, padding) = _extended(x, padding, (i, last) => last - abs(last - abs(i)))
def replication_pad(x, padding) = _extended(x, padding, (i, last) => clip(i, 0, last))

def upsample_nearest(x, sizes, factors) {
  def along(y, i) {
    let n = size(y, i + 2)
    let step = tensor(n) / sizes[i] if factors == none else 1 / factors[i]
    return _picked(y, i + 2, minimum(int(arange(sizes[i]) * step), n - 1))
  }
  return fold(along, x, range(len(sizes)))
}

def tiled(x, times) {
  let pairs = zip(times, shape(_at_rank(x, len(times))))
  let spaced = reshape(x, leaves(((1, n) for _, n in pairs)))
  return reshape(broadcast_to(spaced, leaves(pairs)), (k * n for k, n in pairs))
}

def unfold(x, axis, length, step) = x[none][:length] if rank(x) == 0 else windows(x, length, axis, step)

def diagonal(x, offset, first, second) {
  let i, j = first % rank(x), second % rank(x)
  let others = leaves((() if axis == i or axis == j else axis for axis in range(rank(x))))
  let row, column = maximum(-offset, 0), maximum(offset, 0)
  let steps = arange(maximum(minimum(size(x, i) - row, size(x, j) - column), 0))
  return permute(x, ...others, i, j)[..., steps + row, steps + column]
}

def with_diagonal(x, part, offset, first, second) = put(x, diagonal(places(x), offset, first, second), part)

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

def bucketize(x, bounds, right) {
  let y = x[..., none] + zeros_like(bounds)[(none for _ in shape(x))]
  return sum(not (y < bounds if right else y <= bounds), axis = -1)
}

def histogram(x, bins, low, high) {
  let all = reshape(x, size(x))
  let ids = clip(int((all - low) * bins / (high - low)), 0, bins - 1)
  return add_at(int(zeros(bins)), ids, int(all >= low and all <= high))
}

# Layers

let _TILE = 32

# Cuts groups of rows into tiles. Gives each tile's group and its rows, where `count` fills a gap.
def _tiles(ends, count) {
  let starts = pad(ends, 1, 0)[:-1]
  let needed = (ends - starts + _TILE - 1) // _TILE
  let passed, tiles = cumsum(needed), arange(minimum(count, count // _TILE + len(ends)))
  let groups = minimum(bucketize(tiles, passed, true), len(ends) - 1)
  let firsts = starts[groups] + (tiles - (passed - needed)[groups]) * _TILE
  let rows = firsts[:, none] + arange(_TILE)[none, :]
  return groups, where(rows < ends[groups][:, none], rows, count)
}

# Each group of rows, up to its end, has a matrix of its own. Or, if there is only one matrix, the
# groups are of the terms in the sums, and each has a result of its own.
def grouped_mm(a, b, ends) {
  let groups, rows = _tiles(ends, len(a) if rank(b) == 3 else len(b))
  def tiled(x) = pad(x, 0, 1, 0)[rows]
  if rank(b) == 3 {
    let tiles = tiled(a)
    let products = tabulate(i => tiles[i] @ b[groups[i]], len(groups))
    return add_at_rows(zeros(len(a) + 1, size(b, 2)), rows, products)[:len(a)]
  }
  let left, right = tiled(transpose(a)), tiled(b)
  var sums = zeros(len(ends), len(a), size(b, 1))
  for i in range(len(groups)) { sums[groups[i]] += transpose(left[i]) @ right[i] }
  return sums
}

def matmul(a, b) = _at_rank(a, maximum(rank(a), rank(b))) @ _at_rank(b, maximum(rank(a), rank(b)))

def batch_norm(x, layer, eps) {
  def by_channel(y) = y[:, (none for _ in range(rank(x) - 2))]
  let gain = get(layer, "weight", 1) / sqrt(stop_grad(layer.running_var) + eps)
  let centred = x - by_channel(stop_grad(layer.running_mean))
  return centred * by_channel(gain) + (by_channel(layer.bias) if has(layer, "bias") else 0)
}

def weight_norm_backward(upstream, direction, gain, norms, axis) {
  let others = (i if i < axis else i + 1 for i in range(rank(direction) - 1))
  let along = sum(upstream * direction, axis = others, keep = true) / norms
  return gain / norms * (upstream - direction * along / norms), along
}

# With each group's mean and the reciprocal of its deviation, for the backward pass.
def group_norm(x, groups, gain, shift, eps) {
  let grouped = reshape(x, len(x), groups, _count(shape(x)[1:]) // groups)
  return (nn.group_norm(x, groups, gain, shift, eps), mean(grouped, axis = -1),
          1 / sqrt(variance(grouped, axis = -1) + eps))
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

# The loss, and the total of the weights that count. The classes are along axis 1, or the only one.
def nll_loss(x, ids, weight, reduction, ignored) {
  let scores = x if rank(x) <= 2 else permute(x, 0, 2, 3, 1)
  let counts, labels = ids != ignored, where(ids != ignored, ids, 0)
  let weights = tensor(counts) if weight == none else where(counts, weight[labels], 0)
  let wanted = one_hot(labels, size(scores, -1)) > 0 and counts[..., none]
  let losses = -weights * sum(where(wanted, scores, 0), axis = -1)
  if reduction == "none" { return losses, sum(weights) if rank(x) == 1 else tensor(0) }
  return sum(losses) / (sum(weights) if reduction == "mean" else 1), sum(weights)
}

# The logarithms stop at -100, but the slope goes on, so a certain mistake can still be unlearned.
def binary_cross_entropy(x, target, weight, reduction) {
  def logs(p) = (no = maximum(log1p(-p), -100), yes = maximum(log(p), -100))
  def each(y) = (y.target - 1) * logs(y.p).no - y.target * logs(y.p).yes
  def backward(upstream, _, y) = (p = upstream * (y.p - y.target) / maximum(y.p * (1 - y.p), 1e-12),
                                  target = upstream * (logs(y.p).no - logs(y.p).yes))
  let losses = custom_grad(each, backward)((p = x, target = target)) * (1 if weight == none else weight)
  return losses if reduction == "none" else mean(losses) if reduction == "mean" else sum(losses)
}

# For each of the last axes, how a window slides along it. A setting is one int, or one for each.
def _sliding(x, window, stride, padding, dilation, rounds_up) {
  def along(i) {
    let step, margin, apart = (leaves(y)[i % len(leaves(y))] for y in (stride, padding, dilation))
    let n, span = size(x, i - len(window)), (window[i] - 1) * apart + 1
    let room = n + 2 * margin - span
    # Even when rounding up, no window starts in the padding at the end.
    let steps = (minimum(room + step - 1, n + margin - 1) if rounds_up else room) // step
    let after = steps * step + span - margin - n if rounds_up else margin
    return (length = window[i], step = step, apart = apart, before = margin, after = after)
  }
  return (along(i) for i in range(len(window)))
}

# As `convolution.patches`, but for ints too, any number of axes, and padding that differs at the ends.
def _patches(x, sliding, blank) {
  let n, axes = len(sliding), (i for i in range(rank(x) + len(sliding)))
  let first = rank(x) - n
  def padded(y, i) = pad_or_cut(y, sliding[i].before, sliding[i].after, first + i, blank)
  def slid(y, i) = windows(y, sliding[i].length, first + i, sliding[i].step, sliding[i].apart)
  return permute(fold(slid, fold(padded, x, range(n)), range(n)), ...axes[:first], ...axes[-n:], ...axes[first:-n])
}

def _over_windows(reduce, x, sliding, blank) {
  let n = len(sliding)
  return reduce(_patches(x, sliding, blank), axis = (i - 2 * n for i in range(n)))
}

def conv3d(x, weight, stride = 1, padding = 0, dilation = 1, groups = 1) {
  let patches = _patches(x, _sliding(x, shape(weight)[2:], stride, padding, dilation, false), 0)
  let batch, sizes, depth = shape(x)[:-4], shape(patches)[-3:], _count(shape(weight)[1:])
  let filters = reshape(weight, groups, len(weight) // groups, depth)
  let sums = filters @ reshape(patches, ...batch, groups, depth, _count(sizes))
  return reshape(sums, ...batch, len(weight), ...sizes)
}

def _least(x) = -inf if kind(x) == "real" else -(2 ** 62) * 2

# The place of each window's first largest element, among those of the pooled axes.
def max_pool_places(x, window, stride = window, padding = 0, dilation = 1, rounds_up = false) {
  let n, sliding = len(window), _sliding(x, window, stride, padding, dilation, rounds_up)
  let values, at = _patches(x, sliding, _least(x)), _patches(places(zeros(shape(x)[-n:])), sliding, 2 ** 62)
  let axes = (i - 2 * n for i in range(n))
  let is_top = values == max(values, axis = axes, keep = true) or values != values
  return min(where(is_top, at, 2 ** 62), axis = axes)
}

def unpooled(upstream, at, sizes, axes) {
  let planes, each = _count(sizes[:-axes]), _count(sizes[-axes:])
  let starts = reshape(arange(planes) * each, ...sizes[:-axes], ...(1 for _ in range(axes)))
  return add_at_places(zeros(sizes), at + starts, upstream)
}

# Of elements that tie, the first has all of the gradient, where `nn.max_pool2d` shares it.
def max_pool(x, window, stride = window, padding = 0, dilation = 1, rounds_up = false) {
  let how = window, stride, padding, dilation, rounds_up
  def pooled(y) = _over_windows(max, y, _sliding(y, ...how), _least(y))
  def backward(upstream, _, y) = unpooled(upstream, max_pool_places(y, ...how), shape(y), len(window))
  return custom_grad(pooled, backward, exact = true)(x) if kind(x) == "real" else pooled(x)
}

def avg_pool(x, window, stride = window, padding = 0, rounds_up = false, counts_padding = true,
             divisor = none) {
  let sliding, plane = _sliding(x, window, stride, padding, 1, rounds_up), shape(x)[-len(window):]
  def counts() {
    if not counts_padding { return _over_windows(sum, ones(plane), sliding, 0) }
    if not rounds_up { return _count(window) }
    let framed = ones((n + 2 * axis.before for n, axis in zip(plane, sliding)))
    return _over_windows(sum, framed, ((...y, before = 0, after = y.after - y.before) for y in sliding), 0)
  }
  let sums, count = _over_windows(sum, x, sliding, 0), counts() if divisor == none else divisor
  return sums / count if kind(x) == "real" else truncating_divide(sums, int(count))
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
