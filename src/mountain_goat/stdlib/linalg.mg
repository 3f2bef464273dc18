# Linear algebra, on matrices or batches of them.
#
# Most routines go through a matrix in blocks of rows. One product brings a block up to date with
# all before it, and only the little that is left goes a row at a time.

let _BLOCK = 32

def _epsilon() = 1.1920929e-7 if tensor(1) + 1e-10 == 1 else 2.220446e-16
def _diagonal(a: tensor[..., m, n]) = a[..., arange(minimum(m, n)), arange(minimum(m, n))]
def _symmetric(a) = (a + transpose(a)) / 2
def _quotient(a, b) = where(b == 0, 0, a / where(b == 0, 1, b))
def _largest(x) = max(x, initial = -inf)
def _unit(x) = where(any(x != 0), stop_grad(_largest(abs(x))), 1)

# `f` on each matrix of a batch.
def _each(f, a: tensor[..., m, n]) {
  if rank(a) == 2 { return f(a) }
  let batch = shape(a)[:-2]
  let results = vmap(f)(reshape(a, size(zeros(batch)), m, n))
  return map(x => reshape(x, leaves((batch, shape(x)[1:]))), results)
}

def _square(a: tensor[..., m, n]) {
  require(m == n, "this needs a square matrix, not one of {m} by {n}")
  return reshape(a, leaves((shape(a)[:-1], m)))
}

# `f` on each square matrix and its right-hand side, with the batches broadcast.
def _each_system(f, matrices, given: tensor[...]) {
  let a, b = _square(matrices), given[:, none] if rank(given) == 1 else given
  let sides = shape(a @ b)
  let n, columns, count = sides[-2], sides[-1], size(zeros(sides[:-2]))
  def spread(x, last) = reshape(x + zeros(leaves((sides[:-1], last))), count, n, last)
  let x = (
    f((a, reshape(b, sides))) if len(sides) == 2 else
    reshape(vmap(f)((spread(a, n), spread(b, columns))), sides))
  return x[..., 0] if rank(given) == 1 else x
}

# Triangular systems

def _within_block(lower: tensor[n, n], b: tensor[n, k], diagonal: tensor[n]) {
  var x = b
  for i in range(n) { x[i] = (x[i] - lower[i, :i] @ x[:i]) / diagonal[i] }
  return x
}

# Only what lies below the diagonal of `lower` is read.
def _substituted(lower: tensor[n, n], b: tensor[n, k], diagonal: tensor[n]) {
  var x = b
  for first in range(0, n, _BLOCK) {
    let end = first + minimum(_BLOCK, n - first)
    let rest = x[first:end] - lower[first:end, :first] @ x[:first]
    x[first:end] = _within_block(lower[first:end, first:end], rest, diagonal[first:end])
  }
  return x
}

def _below(lower, b) = _substituted(lower, b, _diagonal(lower))
def _above(upper, b) = _below(upper[::-1, ::-1], b[::-1])[::-1]

def solve_triangular(a, b, lower = true) {
  def solved(system) {
    assert all(_diagonal(system[0]) != 0), "the matrix is singular"
    return _below(system[0], system[1]) if lower else _above(system[0], system[1])
  }
  def backward(upstream, x, system) {
    let turned = transpose(system[0])
    let slope = _above(turned, upstream) if lower else _below(turned, upstream)
    let whole = -slope @ transpose(x)
    return tril(whole) if lower else triu(whole), slope
  }
  return _each_system(custom_grad(solved, backward), a, b)
}

# Cholesky. It makes the transposed factor, whose rows lie along memory.

def _cholesky(a: tensor[n, n]) {
  var upper = zeros(n, n)
  for first in range(0, n, _BLOCK) {
    let end = first + minimum(_BLOCK, n - first)
    let own = (a[first:end, first:] + transpose(a[first:, first:end])) / 2
    var panel = own - transpose(upper[:first, first:end]) @ upper[:first, first:]
    for i in range(len(panel)) {
      let row = panel[i] - panel[:i, i] @ panel[:i]
      assert row[i] > 0, "the matrix is not positive definite"
      panel[i] = row * row[i] ** -0.5
    }
    upper[first:end, first:] = triu(panel)
  }
  return transpose(upper)
}

def _cholesky_backward(upstream, lower, a) {
  let inner, upper = transpose(lower) @ tril(upstream), transpose(lower)
  let halved = tril(inner) - eye(len(a)) * inner / 2
  return _symmetric(_above(upper, transpose(_above(upper, halved))))
}

def cholesky(a) = _each(custom_grad(_cholesky, _cholesky_backward), _square(a))

# LU, with the largest pivot in each column. Gives both factors in one matrix, the order of its
# rows, and the sign of that order.

def _lu(a: tensor[n, n]) {
  var both, order, parity = a, arange(n), 1.0
  for first in range(0, n, _BLOCK) {
    let end = first + minimum(_BLOCK, n - first)
    var panel = transpose(both[first:, first:end] - both[first:, :first] @ both[:first, first:end])
    let places = arange(size(panel, 1))
    for i in range(len(panel)) {
      panel[i] -= where(places >= i, panel[i, :i] @ panel[:i], 0)
      let pivot = argmax(where(places >= i, abs(panel[i]), -1))
      let here, there = first + i, first + pivot
      panel[:, i], panel[:, pivot] = panel[:, pivot], panel[:, i]
      both[here], both[there] = both[there], both[here]
      order[here], order[there] = order[there], order[here]
      parity *= where(pivot == i, 1, -1)
      panel[i] *= where(places > i and panel[i, i] != 0, 1 / panel[i, i], 1)
      panel[:, i] -= where(arange(len(panel)) > i, panel[:, :i] @ panel[:i, i], 0)
    }
    both[first:, first:end] = transpose(panel)
    let rest = both[first:end, end:] - both[first:end, :first] @ both[:first, end:]
    both[first:end, end:] = _within_block(both[first:end, first:end], rest, ones(len(panel)))
  }
  return both, order, parity
}

def _solved(a: tensor[n, n], b: tensor[n, k]) {
  let both, order, _ = _lu(a)
  # A pivot that is only the rounding error of the terms that cancelled in it counts as zero.
  let cancelled = sum(abs(tril(both, -1) * transpose(both)), axis = 1)
  assert not any(abs(_diagonal(both)) <= 4 * _epsilon() * cancelled), "the matrix is singular"
  return _above(both, _substituted(both, b[order], ones(n)))
}

def solve(a, b) {
  def backward(upstream, x, system) {
    let slope = _solved(transpose(system[0]), upstream)
    return -slope @ transpose(x), slope
  }
  return _each_system(custom_grad(system => _solved(system[0], system[1]), backward), a, b)
}

def slogdet(a) {
  def forward(x) {
    let both, _, parity = _lu(x)
    let pivots = _diagonal(both)
    let flips = where(sum(pivots < 0) % 2 == 0, parity, -parity)
    return where(any(pivots == 0), 0, flips), sum(log(abs(pivots)))
  }
  def backward(upstream, result, x) = upstream[1] * _solved(transpose(x), eye(len(x)))
  return _each(custom_grad(forward, backward), _square(a))
}

# Reflections. A mirror v has length sqrt(2), or is 0, and takes a row x to x - (x @ v) * v.

# The mirror that clears x past entry i, and leaves those before it.
def _mirror(x: tensor[n], i) {
  let tail = where(arange(n) >= i, x, 0)
  let v = where(arange(n) == i, tail + where(x[i] < 0, -1, 1) * norm(tail), tail)
  return where(any(arange(n) > i and x != 0), _quotient(v, norm(v)) * 2 ** 0.5, 0)
}

# The rows, reflected in each of the mirrors in turn.
def _reflected(rows, mirrors) {
  let amounts = _within_block(mirrors @ transpose(mirrors), eye(len(mirrors)), ones(len(mirrors)))
  return rows - rows @ transpose(mirrors) @ transpose(amounts) @ mirrors
}

# The same for any number of mirrors, from the last to the first.
def _unreflected(rows, mirrors: tensor[k, n]) {
  var x = rows
  for first in range(0, k, _BLOCK) {
    x = _reflected(x, mirrors[::-1][first : first + minimum(_BLOCK, k - first)])
  }
  return x
}

def _qr(a: tensor[m, n]) {
  let k = minimum(m, n)
  var columns, mirrors = transpose(a), zeros(k, m)
  for first in range(0, k, _BLOCK) {
    let end = first + minimum(_BLOCK, k - first)
    var panel = columns[first:end, first:]
    for i in range(len(panel)) {
      let v = _mirror(panel[i], i)
      mirrors[first + i, first:] = v
      panel[i:] -= (panel[i:] @ v)[:, none] * v[none, :]
    }
    columns[first:end, first:] = panel
    columns[end:, first:] = _reflected(columns[end:, first:], mirrors[first:end, first:])
  }
  let start = tensor(arange(k)[:, none] == arange(m)[none, :])
  return transpose(_unreflected(start, mirrors)), triu(transpose(columns[:, :k]))
}

# The columns of a wide matrix past the first k only pass through q.
def _qr_backward(upstream, result, a: tensor[m, n]) {
  let q, r = result
  let k, of_r = size(q, 1), triu(upstream[1])
  let of_q = upstream[0] + a[:, k:] @ transpose(of_r[:, k:])
  let inner = r[:, :k] @ transpose(of_r[:, :k]) - transpose(of_q) @ q
  let mixed = of_q + q @ (tril(inner) + transpose(tril(inner, -1)))
  return concat((transpose(_above(r[:, :k], transpose(mixed))), q @ of_r[:, k:]), axis = 1)
}

def qr(a) = _each(custom_grad(_qr, _qr_backward), a)

# Eigenvalues. Reflections leave three diagonals, which rotations then bring down to one.

def _tridiagonal(a: tensor[n, n]) {
  var rest, mirrors, beside = a, zeros(n, n), zeros(n)
  for i in range(n - 1) {
    let row = rest[i, i + 1:]
    let v = _mirror(row, 0)
    let pushed = rest[i + 1:, i + 1:] @ v
    let w = pushed - (pushed @ v) / 2 * v
    beside[i], mirrors[i, i + 1:] = row[0] - (row @ v) * v[0], v
    rest[i + 1:, i + 1:] -= v[:, none] * w[none, :] + w[:, none] * v[none, :]
  }
  return _diagonal(rest), beside, _unreflected(eye(n), mirrors)
}

# The implicit QL method, with Wilkinson's shift. Gives the vectors as rows.
def _eigen(a: tensor[n, n]) {
  assert all(isfinite(a)), "the matrix holds a NaN or an infinity"
  var middle, beside, rows = _tridiagonal(a / _unit(a))
  var top, sweeps = 0, 0
  while top < n {
    let end = min(where(arange(n) >= top and abs(beside) <= _epsilon() / 2, arange(n), n - 1))
    if end == top {
      top += 1
      continue
    }
    sweeps += 1
    assert sweeps <= 60 * n, "the eigenvalues do not converge"
    let gap = (middle[top + 1] - middle[top]) / (2 * beside[top])
    let shift = middle[top] - beside[top] / (gap + where(gap < 0, -1, 1) * sqrt(gap * gap + 1))
    var sine, cosine, moved, aim = 1.0, 1.0, 0.0, middle[end] - shift
    for i in range(end - 1, top - 1, -1) {
      let bulge, carried = sine * beside[i], cosine * beside[i]
      let length, lower = sqrt(bulge * bulge + aim * aim), middle[i + 1] - moved
      sine, cosine = _quotient(bulge, length), _quotient(aim, length) + (length == 0)
      let turn = (middle[i] - lower) * sine + 2 * cosine * carried
      moved, aim = sine * turn, cosine * turn - carried
      beside[i + 1], middle[i + 1] = length, lower + moved
      rows[i], rows[i + 1] = cosine * rows[i] - sine * rows[i + 1], sine * rows[i] + cosine * rows[i + 1]
    }
    middle[top] -= moved
    beside[top], beside[end] = aim, 0
  }
  return sort(middle) * _unit(a), rows[argsort(middle)]
}

# Vectors whose values are equal can turn among themselves, and how a result then changes does not
# follow from `along`, which is their gradient in their own basis.
def _require_apart(values, along, name) {
  let places, tiny = arange(len(values)), 32 * _epsilon()
  let tied = abs(values[:, none] - values[none, :]) <= tiny * _largest(abs(values))
  let matters = abs(along) > tiny * _largest(abs(along)) and places[:, none] != places[none, :]
  assert not any(tied and matters), "{name} has no gradient through the vectors of a repeated value"
}

def eigh(a) {
  def forward(x) {
    let values, rows = _eigen(x)
    return values, transpose(rows)
  }
  def backward(upstream, result, x) {
    let values, vectors = result
    let along = transpose(vectors) @ upstream[1]
    _require_apart(values, along, "eigh")
    let turning = _quotient(along, values[none, :] - values[:, none])
    return vectors @ (turning + eye(len(x)) * upstream[0]) @ transpose(vectors)
  }
  return _each(custom_grad(forward, backward), _symmetric(_square(a)))
}

# Singular values. The eigenvectors of a @ transpose(a) make its rows nearly orthogonal, to half the
# digits at worst. Jacobi's rotations of pairs of rows then supply the rest.

def _orthogonal(given: tensor[m, k], n) {
  def is_done(rows) {
    let products = rows[:, :n] @ transpose(rows[:, :n])
    let lengths = sqrt(_diagonal(products))
    let allowed = 16 * _epsilon() * _largest(lengths) * maximum(lengths[:, none], lengths[none, :])
    return all(abs(triu(products, 1)) <= allowed)
  }
  let half = (m + 1) // 2
  # As in a tournament: one row stays, the others move round, and each meets every other.
  let places = arange(2 * half)
  let next = where(places == 0, 0, places % maximum(2 * half - 1, 1) + 1)
  var rows = pad(given, 0, 2 * half - m, 0)
  for _ in range(30) {
    if is_done(rows) { break }
    for _ in range(2 * half - 1) {
      let a, b = rows[:half], rows[half:][::-1]
      def dots(x, y) = sum(x[:, :n] * y[:, :n], axis = 1, keep = true)
      let gap, shared = (dots(b, b) - dots(a, a)) / 2, dots(a, b)
      let slope = _quotient(shared, gap + where(gap < 0, -1, 1) * sqrt(gap * gap + shared * shared))
      let cosine = (1 + slope * slope) ** -0.5
      rows = concat((cosine * (a - slope * b), (cosine * (b + slope * a))[::-1]))[next]
    }
  }
  return rows[:m]
}

def _wide_svd(a: tensor[m, n]) {
  let scaled = a / _unit(a)
  let _, start = _eigen(scaled @ transpose(scaled))
  let turned = _orthogonal(concat((start @ scaled, start), axis = 1), n)
  let sorted = turned[argsort(-norm(turned[:, :n], axis = 1))]
  # This also supplies directions for the singular values that are 0.
  let q, r = _qr(transpose(sorted[:, :n]))
  let lengths = _diagonal(r)[:m]
  let right = transpose(q[:, :m]) * where(lengths < 0, -1, 1)[:, none]
  return transpose(sorted[:, n:]), sort(abs(lengths))[::-1] * _unit(a), right
}

def _svd(a: tensor[m, n]) {
  let k = minimum(m, n)
  if m <= n {
    let u, s, right = _wide_svd(a)
    return u[:, :k], s[:k], right[:k]
  }
  let v, s, left = _wide_svd(transpose(a))
  return transpose(left[:k]), s[:k], transpose(v[:, :k])
}

def _svd_backward(upstream, result, a) {
  let (of_u, of_s, of_right), (u, s, right) = upstream, result
  let along_u, along_v = transpose(u) @ of_u, right @ transpose(of_right)
  _require_apart(s, abs(along_u) + abs(along_v), "svd")
  let skew = (along_u - transpose(along_u)) * s + s[:, none] * (along_v - transpose(along_v))
  let inner = _quotient(skew, (s * s)[none, :] - (s * s)[:, none]) + eye(len(s)) * of_s
  let beyond_u, beyond_v = of_u - u @ along_u, of_right - transpose(along_v) @ right
  return (u @ inner + _quotient(beyond_u, s)) @ right + u @ _quotient(beyond_v, s[:, none])
}

def svd(a) = _each(custom_grad(_svd, _svd_backward), a)
