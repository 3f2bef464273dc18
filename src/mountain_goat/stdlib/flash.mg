# Attention in blocks, with its gradient, as fused kernels: FlashAttention (Dao and others, 2022).
# No scores exist but those of one block. `nn.attention` calls `attend`, at the end of this file.
# For a variant of your own, copy the file and change `score`: the gradient follows from it.
#
#   x       q, k, v, and a bias or none: all that has a gradient here.
#   sight   For each query, the keys from `low` (or none) up to `high`; and a mask or none.
#   rule    Whatever else `score` needs: numbers, or tensors that broadcast to the scores.
#   task    Those two, with the sizes. `own` is the sight before it is broadcast over the heads.
#   head    A tuple: one index for each leading axis.
#   rows    The start and the end of a block of queries. `keys` is the same for keys.

def score(product, bias, rule) {
  let scaled = product * rule.scale
  let capped = scaled if rule.cap == none else rule.cap * tanh(scaled / rule.cap)
  return capped if bias == none else capped + bias
}

# Which of `count` keys, from `first` on, each query sees.
def sees(low, high, mask, first, count) {
  let keys = reshape(arange(count), (1 if i > 0 else count for i in range(rank(high) - 1, -1, -1)))
  let ranged = keys < high - first and (true if low == none else keys >= low - first)
  return ranged if mask == none else ranged and mask
}

def _ceil_div(count, each) = (count + each - 1) // each
def _span(i, each, count) = (i * each, i * each + minimum(each, count - i * each))
def _clamp(i, count) = minimum(maximum(i, 0), count)

def _rows(x, head, rows) = none if x == none else x[head, rows[0] : rows[1]]
def _block(x, head, rows, keys) = none if x == none else _rows(x, head, rows)[:, keys[0] : keys[1]]
def _if_tensor(f, x) = x if x == none else x if rank(x) == 0 else f(x)
def _leading(x) = (size(x, axis) for axis in range(rank(x) - 2))
def _broadcast(x, heads, sizes) = none if x == none else broadcast_to(x, leaves((heads, sizes)))

# The last block may be short. It is padded so that all stack, and cut again when they are joined.
def padded(x, rows) {
  var whole = zeros(rows, size(x, 1))
  whole[:size(x, 0)] = x
  return whole
}

def _joined(blocks, heads, count) {
  let rows = size(blocks, len(heads)) * size(blocks, len(heads) + 1)
  return reshape(blocks, leaves((heads, rows, size(blocks, -1))))[..., :count, :]
}

# The scores of a block, from its products and its bias.
def _scores(given, task, head, rows, keys) {
  let low, high = _rows(task.sight.low, head, rows), _rows(task.sight.high, head, rows)
  let mask = _block(task.sight.mask, head, rows, keys)
  let seen = sees(low, high, mask, keys[0], size(given.product, 1))
  let rule = map(y => _if_tensor(z => _block(z, head, rows, keys), y), task.rule)
  return where(seen, score(given.product, given.bias, rule), -inf)
}

# Fold `step(state, keys)` over the blocks of keys that some queries see, or over one `part` of them:
# they are dealt out to the parts by position. The first and the last block are cut to the visible
# keys. But `reads_all` lets the first be whole, and on a GPU the last too, which is faster there.
def _over_keys(step, initial, task, head, rows, part = 0) {
  let low, high = _rows(task.sight.low, head, rows), _rows(task.sight.high, head, rows)
  let first = 0 if low == none else _clamp(min(low), task.keys)
  let end, earliest = _clamp(max(high), task.keys), first // task.width
  var state = initial
  if task.parts == 1 and not task.reads_all {
    for key in range(first, end, task.width) {
      state = step(state, (key, minimum(key + task.width, end)))
    }
    return state
  }
  for j in range(earliest + (part - earliest) % task.parts, _ceil_div(end, task.width), task.parts) {
    let start = j * task.width if task.reads_all else maximum(j * task.width, first)
    let cut = (start, start + _clamp(minimum((j + 1) * task.width, end) - start, task.width))
    state = step(state, _span(j, task.width, task.keys) if on_gpu() and task.reads_all else cut)
  }
  return state
}

def no_sums(n, features) = (top = full(-inf, n, 1), total = zeros(n, 1), out = zeros(n, features))

# Online softmax: the sums are relative to the running maximum, and are rescaled when it grows.
def absorbed(sums, scores, v) {
  let top = stop_grad(maximum(sums.top, max(scores, axis = -1, keep = true)))
  let shift = where(top == -inf, 0, top)
  let weights, rescale = exp(scores - shift), exp(sums.top - shift)
  return (top = top, total = sums.total * rescale + sum(weights, axis = -1, keep = true),
          out = sums.out * rescale + weights @ v)
}

def normalised(sums) {
  let total = where(sums.total == 0, 1, sums.total)  # A query that sees no key gets zeros.
  return sums.out * (1 / total), where(sums.top == -inf, 0, sums.top) + log(total)
}

# The sums over all the keys, from those of the parts along axis -3.
def combined(parts) {
  def over_parts(reduce, f, x) {
    if on_gpu() { return reduce(x, axis = -3) }
    return fold((so_far, p) => f(so_far, x[..., p, :, :]), x[..., 0, :, :], range(1, size(x, -3)))
  }
  let top = stop_grad(over_parts(max, maximum, parts.top))
  let rescale = exp(parts.top - where(top == -inf, 0, top)[..., none, :, :])
  def added(x) = over_parts(sum, (a, b) => a + b, x * rescale)
  return (top = top, total = added(parts.total), out = added(parts.out))
}

# Gives the attention output, and the logsumexp of each query's scores.
def _forward(x, task) {
  def sums_of(head, i, part) {
    let rows = _span(i, task.height, task.queries)
    let q = _rows(x.q, head, rows)

    def step(sums, keys) {
      let product = q @ transpose(_rows(x.k, head, keys))
      let given = (product = product, bias = _block(x.bias, head, rows, keys))
      return absorbed(sums, _scores(given, task, head, rows, keys), _rows(x.v, head, keys))
    }
    return _over_keys(step, no_sums(size(q, 0), size(x.v, -1)), task, head, rows, part)
  }
  def filled(sums) = map(y => padded(y, task.height), sums)
  def joined(blocks) = map(y => _joined(y, task.heads, task.queries), blocks)
  let count = _ceil_div(task.queries, task.height)
  if task.parts == 1 {
    return joined(tabulate((head, i) => filled(normalised(sums_of(head, i, 0))), task.heads, count))
  }

  # Flash-decoding: few queries are too little work to share, unless their keys are split.
  let parts = tabulate((head, i, p) => filled(sums_of(head, i, p)), task.heads, count, task.parts)
  if not on_gpu() { return joined(normalised(combined(parts))) }
  def whole(head, i) = normalised(combined(map(y => y[head, i], parts)))
  return joined(tabulate(whole, task.heads, count))
}

# What one block adds to each gradient. Its scores are worked out again. If `transposed`, they are made
# with a row for each key, which is how the products for the keys' gradients take them.
def _block_gradients(x, back, task, head, rows, keys, transposed = false) {
  def times(a, b) = transpose(b @ transpose(a)) if transposed else a @ transpose(b)
  def scores(given) = _scores(given, task, head, rows, keys)
  let q, up = _rows(x.q, head, rows), _rows(back.upstream, head, rows)
  let k, v = _rows(x.k, head, keys), _rows(x.v, head, keys)
  let given = (product = times(q, k), bias = _block(x.bias, head, rows, keys))
  let weights = exp(scores(given) - _rows(back.log_total, head, rows))
  let change = weights * (times(up, v) - _rows(back.delta, head, rows))
  let slope = grad(y => sum(scores(y) * change))(given)
  return (q = slope.product @ k, k = transpose(slope.product) @ q, v = transpose(weights) @ up,
          bias = slope.bias)
}

# A core takes a whole head, and so finds all three gradients in one pass.
def _one_pass(x, back, task) {
  def whole(head) {
    var totals = map(y => zeros(size(y, -2), size(y, -1)), (q = x.q, k = x.k, v = x.v))
    for i in range(_ceil_div(task.queries, task.height)) {
      let rows = _span(i, task.height, task.queries)
      def step(before, keys) {
        let part = _block_gradients(x, back, task, head, rows, keys)
        var after = before
        after.q[rows[0] : rows[1]] += part.q
        after.k[keys[0] : keys[1]] += part.k
        after.v[keys[0] : keys[1]] += part.v
        return after
      }
      totals = _over_keys(step, totals, task, head, rows)
    }
    return totals
  }
  return tabulate(whole, task.heads)
}

# For each block of keys, the first block of queries that sees any of it, and the end of those.
def _query_ranges(task) {
  let blocks = _ceil_div(task.keys, task.width)
  def in_a_row(ends) = transpose(_broadcast(ends, _leading(ends), (task.queries, 1)))
  let starts = arange(blocks)[:, none] * task.width
  let firsts = _broadcast(starts, (1 for axis in _leading(task.own.high)), (blocks, 1))
  let reached = true if task.own.low == none else in_a_row(task.own.low) < firsts + task.width
  let is_seen, places = reached and in_a_row(task.own.high) > firsts, arange(task.queries)
  def extreme(reduce, x) = reduce(x, axis = -1) if task.queries > 0 else sum(x, axis = -1)
  let first = extreme(min, where(is_seen, places, task.queries)) // task.height
  let end = _ceil_div(extreme(max, where(is_seen, places + 1, 0)), task.height)
  return _broadcast(first, task.heads, blocks), _broadcast(end, task.heads, blocks)
}

# A GPU makes one pass by queries and one by keys, so that no two programs add to the same place.
def _two_passes(x, back, task) {
  let blocks, (first, end) = _ceil_div(task.queries, task.height), _query_ranges(task)
  def empty(y, head, rows) = zeros(len(_rows(y, head, rows)), size(y, -1))

  def by_queries(head, i) {
    let rows = _span(i, task.height, task.queries)
    def step(total, keys) = total + _block_gradients(x, back, task, head, rows, keys).q
    return padded(_over_keys(step, empty(x.q, head, rows), task, head, rows), task.height)
  }

  def by_keys(head, j) {
    let keys = _span(j, task.width, task.keys)
    var k, v = empty(x.k, head, keys), empty(x.v, head, keys)
    for i in range(_clamp(first[head, j], blocks), _clamp(end[head, j], blocks)) {
      let part = _block_gradients(x, back, task, head, _span(i, task.height, task.queries), keys, true)
      k, v = k + part.k, v + part.v
    }
    return padded(k, task.width), padded(v, task.width)
  }

  let q = _joined(tabulate(by_queries, task.heads, blocks), task.heads, task.queries)
  let k, v = tabulate(by_keys, task.heads, _ceil_div(task.keys, task.width))
  return (q = q, k = _joined(k, task.heads, task.keys), v = _joined(v, task.heads, task.keys))
}

def _bias_gradient(x, back, task) {
  def block(head, i, j) {
    let rows, keys = _span(i, task.height, task.queries), _span(j, task.width, task.keys)
    let part = padded(_block_gradients(x, back, task, head, rows, keys).bias, task.height)
    return transpose(padded(transpose(part), task.width))
  }
  let down, across = _ceil_div(task.queries, task.height), _ceil_div(task.keys, task.width)
  let n, blocks = len(task.heads), tabulate(block, task.heads, down, across)
  let ordered = permute(blocks, leaves(((axis for axis in range(n)), n, n + 2, n + 1, n + 3)))
  let rows = reshape(ordered, leaves((task.heads, down * task.height, across * task.width)))
  return rows[..., :task.queries, :task.keys]
}

def _backward(upstream, result, x, task) {
  let delta = sum(upstream[0] * result[0], axis = -1, keep = true) - upstream[1]
  let back = (upstream = upstream[0], log_total = result[1], delta = delta)
  let found = (_two_passes if on_gpu() else _one_pass)(x, back, (...task, parts = 1))
  let bias = none if x.bias == none else _bias_gradient(x, back, task)
  return (q = found.q, k = found.k, v = found.v, bias = bias)
}

# Gives the attention output, and the logsumexp of each query's scores. Everything broadcasts to the
# leading sizes in `heads`. `reads_all` promises that a key which no query sees holds no NaN. A
# block has `height` queries and `width` keys, and must fit a GPU's shared memory or a core's cache.
# The keys may be split into `parts`, to make more work to share.
def attend(x, sight, rule, heads = _leading(x.q), reads_all = false,
           height = 32 if on_gpu() else 64, width = 32 if on_gpu() else 512, parts = 1) {
  let queries, keys = size(x.q, -2), size(x.k, -2)
  def by_head(y) = _broadcast(y, heads, (size(y, -2), size(y, -1)))
  def by_row(y) = _broadcast(y, heads, (queries, 1))
  def by_score(y) = _broadcast(y, heads, (queries, keys))
  let whole = (low = by_row(sight.low), high = by_row(sight.high), mask = by_score(sight.mask))
  let task = (sight = whole, own = sight, rule = map(y => _if_tensor(by_score, y), rule),
              heads = heads, queries = queries, keys = keys, reads_all = reads_all,
              height = height, width = width, parts = parts)
  let spread = (q = by_head(x.q), k = by_head(x.k), v = by_head(x.v), bias = by_score(x.bias))
  return custom_grad(_forward, _backward, exact = true)(spread, task)
}
