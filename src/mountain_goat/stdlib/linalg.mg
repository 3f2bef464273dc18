# Linear algebra, on matrices or batches of them.
#
# Most routines go through a matrix in blocks of rows. One product brings a block up to date with
# all before it, and only the little that is left goes a row at a time.

let _BLOCK = 32

def _epsilon() = 1.1920929e-7 if tensor(1) + 1e-10 == 1 else 2.220446e-16
def _diagonal(a: tensor[..., m, n]) = a[..., arange(minimum(m, n)), arange(minimum(m, n))]
def _symmetric(a) = (a + transpose(a)) / 2
def _safe_divide(a, b) = where(b == 0, 0, a / where(b == 0, 1, b))
def _largest(x) = max(x, initial = -inf)
def _scale(x) = where(any(x != 0), stop_grad(_largest(abs(x))), 1)

# `f` on each matrix of a batch.
def _batched(f, a: tensor[..., m, n]) {
  if rank(a) == 2 { return f(a) }
  let batch = shape(a)[:-2]
  let results = vmap(f)(reshape(a, size(zeros(batch)), m, n))
  return map(x => reshape(x, ...batch, ...shape(x)[1:]), results)
}

def _square(a: tensor[..., m, n]) {
  require(m == n, "this needs a square matrix, not one of {m} by {n}")
  return reshape(a, ...shape(a)[:-1], m)
}

# `f` on each square matrix and its right-hand side, with the batches broadcast.
def _batched_solve(f, matrices, given: tensor[...]) {
  let a, b = _square(matrices), given[:, none] if rank(given) == 1 else given
  let sides = shape(a @ b)
  let n, columns, count = sides[-2], sides[-1], size(zeros(sides[:-2]))
  def spread(x, last) = reshape(x + zeros(...sides[:-1], last), count, n, last)
  let x = (
    f((a, reshape(b, sides))) if len(sides) == 2 else
    reshape(vmap(f)((spread(a, n), spread(b, columns))), sides))
  return x[..., 0] if rank(given) == 1 else x
}

# Triangular systems

def _substitute_rows(lower: tensor[n, n], b: tensor[n, k], diagonal: tensor[n]) {
  var x = b
  for i in range(n) { x[i] = (x[i] - lower[i, :i] @ x[:i]) / diagonal[i] }
  return x
}

# Only what lies below the diagonal of `lower` is read.
def _forward_substitute(lower: tensor[n, n], b: tensor[n, k], diagonal: tensor[n]) {
  var x = b
  for first in range(0, n, _BLOCK) {
    let end = first + minimum(_BLOCK, n - first)
    let rest = x[first:end] - lower[first:end, :first] @ x[:first]
    x[first:end] = _substitute_rows(lower[first:end, first:end], rest, diagonal[first:end])
  }
  return x
}

def _solve_lower(lower, b) = _forward_substitute(lower, b, _diagonal(lower))
def _solve_upper(upper, b) = _solve_lower(upper[::-1, ::-1], b[::-1])[::-1]

def solve_triangular(a, b, lower = true) {
  def solved(system) {
    assert all(_diagonal(system[0]) != 0), "the matrix is singular"
    return _solve_lower(system[0], system[1]) if lower else _solve_upper(system[0], system[1])
  }
  def backward(upstream, x, system) {
    let turned = transpose(system[0])
    let slope = _solve_upper(turned, upstream) if lower else _solve_lower(turned, upstream)
    let whole = -slope @ transpose(x)
    return tril(whole) if lower else triu(whole), slope
  }
  return _batched_solve(custom_grad(solved, backward), a, b)
}

# Cholesky. It works on the transposed factor, so that each step reads contiguous rows.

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
  return _symmetric(_solve_upper(upper, transpose(_solve_upper(upper, halved))))
}

def cholesky(a) = _batched(custom_grad(_cholesky, _cholesky_backward), _square(a))

# LU, with partial pivoting. Gives both factors in one matrix, the order of its
# rows, and the sign of that order.

def _lu(a: tensor[n, n]) {
  var lu, order, parity = a, arange(n), 1.0
  for first in range(0, n, _BLOCK) {
    let end = first + minimum(_BLOCK, n - first)
    var panel = transpose(lu[first:, first:end] - lu[first:, :first] @ lu[:first, first:end])
    let places = arange(size(panel, 1))
    for i in range(len(panel)) {
      panel[i] -= where(places >= i, panel[i, :i] @ panel[:i], 0)
      let pivot = argmax(where(places >= i, abs(panel[i]), -1))
      let here, there = first + i, first + pivot
      panel[:, i], panel[:, pivot] = panel[:, pivot], panel[:, i]
      lu[here], lu[there] = lu[there], lu[here]
      order[here], order[there] = order[there], order[here]
      parity *= where(pivot == i, 1, -1)
      panel[i] *= where(places > i and panel[i, i] != 0, 1 / panel[i, i], 1)
      panel[:, i] -= where(arange(len(panel)) > i, panel[:, :i] @ panel[:i, i], 0)
    }
    lu[first:, first:end] = transpose(panel)
    let rest = lu[first:end, end:] - lu[first:end, :first] @ lu[:first, end:]
    lu[first:end, end:] = _substitute_rows(lu[first:end, first:end], rest, ones(len(panel)))
  }
  return lu, order, parity
}

def _lu_solve(a: tensor[n, n], b: tensor[n, k]) {
  let lu, order, _ = _lu(a)
  # A pivot that is only the rounding error of the terms that cancelled in it counts as zero.
  let cancelled = sum(abs(tril(lu, -1) * transpose(lu)), axis = 1)
  assert not any(abs(_diagonal(lu)) <= 4 * _epsilon() * cancelled), "the matrix is singular"
  return _solve_upper(lu, _forward_substitute(lu, b[order], ones(n)))
}

def solve(a, b) {
  def backward(upstream, x, system) {
    let slope = _lu_solve(transpose(system[0]), upstream)
    return -slope @ transpose(x), slope
  }
  return _batched_solve(custom_grad(system => _lu_solve(system[0], system[1]), backward), a, b)
}

def slogdet(a) {
  def forward(x) {
    let lu, _, parity = _lu(x)
    let pivots = _diagonal(lu)
    let flips = where(sum(pivots < 0) % 2 == 0, parity, -parity)
    return where(any(pivots == 0), 0, flips), sum(log(abs(pivots)))
  }
  def backward(upstream, result, x) = upstream[1] * _lu_solve(transpose(x), eye(len(x)))
  return _batched(custom_grad(forward, backward), _square(a))
}

# Householder reflections. A reflector v has length sqrt(2), or is 0, and takes a row x to
# x - (x @ v) * v.

# The reflector that zeros x past entry i, and leaves those before it.
def _householder(x: tensor[n], i) {
  let tail = where(arange(n) >= i, x, 0)
  let v = where(arange(n) == i, tail + where(x[i] < 0, -1, 1) * norm(tail), tail)
  return where(any(arange(n) > i and x != 0), _safe_divide(v, norm(v)) * 2 ** 0.5, 0)
}

# The rows, reflected in each of the reflectors in turn.
def _reflect(rows, reflectors) {
  let k = len(reflectors)
  let amounts = _substitute_rows(reflectors @ transpose(reflectors), eye(k), ones(k))
  return rows - rows @ transpose(reflectors) @ transpose(amounts) @ reflectors
}

# The same for any number of reflectors, from the last to the first.
def _reflect_backwards(rows, reflectors: tensor[k, n]) {
  var x = rows
  for first in range(0, k, _BLOCK) {
    x = _reflect(x, reflectors[::-1][first : first + minimum(_BLOCK, k - first)])
  }
  return x
}

def _qr(a: tensor[m, n]) {
  let k = minimum(m, n)
  var columns, reflectors = transpose(a), zeros(k, m)
  for first in range(0, k, _BLOCK) {
    let end = first + minimum(_BLOCK, k - first)
    var panel = columns[first:end, first:]
    for i in range(len(panel)) {
      let v = _householder(panel[i], i)
      reflectors[first + i, first:] = v
      panel[i:] -= (panel[i:] @ v)[:, none] * v[none, :]
    }
    columns[first:end, first:] = panel
    columns[end:, first:] = _reflect(columns[end:, first:], reflectors[first:end, first:])
  }
  let start = tensor(arange(k)[:, none] == arange(m)[none, :])
  return transpose(_reflect_backwards(start, reflectors)), triu(transpose(columns[:, :k]))
}

# The columns of a wide matrix past the first k only pass through q.
def _qr_backward(upstream, result, a: tensor[m, n]) {
  let q, r = result
  let k, grad_r = size(q, 1), triu(upstream[1])
  let grad_q = upstream[0] + a[:, k:] @ transpose(grad_r[:, k:])
  let inner = r[:, :k] @ transpose(grad_r[:, :k]) - transpose(grad_q) @ q
  let mixed = grad_q + q @ (tril(inner) + transpose(tril(inner, -1)))
  return concat((transpose(_solve_upper(r[:, :k], transpose(mixed))), q @ grad_r[:, k:]), axis = 1)
}

def qr(a) = _batched(custom_grad(_qr, _qr_backward), a)

# Eigenvalues. Householder reflections make the matrix tridiagonal. If its eigenvalues lie apart, they
# and their vectors are all found side by side. Otherwise Givens rotations make it diagonal.

def _tridiagonal(a: tensor[n, n]) {
  var rest, reflectors, off_diagonal = a, zeros(n, n), zeros(n)
  for i in range(n - 1) {
    let row = rest[i, i + 1:]
    let v = _householder(row, 0)
    let pushed = rest[i + 1:, i + 1:] @ v
    let w = pushed - (pushed @ v) / 2 * v
    off_diagonal[i], reflectors[i, i + 1:] = row[0] - (row @ v) * v[0], v
    rest[i + 1:, i + 1:] -= v[:, none] * w[none, :] + w[:, none] * v[none, :]
  }
  return _diagonal(rest), off_diagonal, _reflect_backwards(eye(n), reflectors)
}

# Bisection. As many eigenvalues lie below a shift as elimination then meets negative pivots (Sturm).
def _bisected(diagonal: tensor[n], squares: tensor[n]) {
  var width = _largest(abs(diagonal)) + 2 * sqrt(_largest(squares))
  var middles = zeros(n)
  for _ in range(int(1 - log2(tensor(_epsilon())))) {
    var pivots, below = ones(n), zeros(n)
    for i in range(n) {
      pivots = diagonal[i] - middles - squares[i] / pivots
      below += pivots < 0
    }
    width /= 2
    middles += where(below > arange(n), -width, width)
  }
  return middles
}

# The values; a column for each, by a twisted factorisation (Dhillon and Parlett, 2004); and whether
# those proved to be accurate and independent.
def _side_by_side(diagonal: tensor[n], off_diagonal: tensor[n]) {
  let before, places = roll(off_diagonal, 1), arange(n)[:, none]
  let values = _bisected(diagonal, maximum(before * before, _epsilon() ** 4))
  let shifted = diagonal[:, none] - values[none, :]
  def down_the_rows(f, given) {
    var all, row = zeros(n, n), ones(n)
    for i in range(n) {
      row = f(row, given[i], i)
      all[i] = row
    }
    return all
  }
  def pivots(rows, beside) = down_the_rows((last, row, i) => row - beside[i] ** 2 / last, rows)
  def products(rows) = down_the_rows((last, row, _) => last * row, rows)
  let down, up = pivots(shifted, before), pivots(shifted[::-1], off_diagonal[::-1])[::-1]
  let misses = abs(down + up - shifted)
  let twist = argmin(misses, axis = 0)[none, :]
  let columns = (products(where(places < twist, -off_diagonal[:, none] / down, 1)[::-1])[::-1]
                 * products(where(places > twist, -before[:, none] / up, 1)))
  let lengths = sqrt(sum(columns * columns, axis = 0))

  # Newton and Schulz's iteration takes out what little they have of each other.
  var vectors, overlap, error = columns / lengths, zeros(n, n), 0.0
  for _ in range(3) {
    overlap = transpose(vectors) @ vectors - eye(n)
    error = sqrt(sum(overlap * overlap))
    if not (error < 0.01) { break }
    vectors -= vectors @ overlap / 2
    if error * error <= _epsilon() { break }
  }
  let is_accurate = all(min(misses, axis = 0) / lengths <= 16 * _epsilon() * _largest(abs(values)))
  return values, vectors, is_accurate and error * error <= _epsilon()
}

# The implicit QL method, with Wilkinson's shift. It rotates the `given` rows into the vectors.
def _rotated(first_diagonal: tensor[n], first_off_diagonal, given) {
  var diagonal, off_diagonal, rows = first_diagonal, first_off_diagonal, given
  var top, sweeps = 0, 0
  while top < n {
    let end = min(where(arange(n) >= top and abs(off_diagonal) <= _epsilon() / 2, arange(n), n - 1))
    if end == top {
      top += 1
      continue
    }
    sweeps += 1
    assert sweeps <= 60 * n, "the eigenvalues do not converge"
    let gap = (diagonal[top + 1] - diagonal[top]) / (2 * off_diagonal[top])
    let shift = diagonal[top] - off_diagonal[top] / (gap + where(gap < 0, -1, 1) * sqrt(gap * gap + 1))
    var sine, cosine, moved, aim = 1.0, 1.0, 0.0, diagonal[end] - shift
    for i in range(end - 1, top - 1, -1) {
      let bulge, carried = sine * off_diagonal[i], cosine * off_diagonal[i]
      let length, lower = sqrt(bulge * bulge + aim * aim), diagonal[i + 1] - moved
      sine, cosine = _safe_divide(bulge, length), _safe_divide(aim, length) + (length == 0)
      let turn = (diagonal[i] - lower) * sine + 2 * cosine * carried
      moved, aim = sine * turn, cosine * turn - carried
      off_diagonal[i + 1], diagonal[i + 1] = length, lower + moved
      rows[i], rows[i + 1] = cosine * rows[i] - sine * rows[i + 1], sine * rows[i] + cosine * rows[i + 1]
    }
    diagonal[top] -= moved
    off_diagonal[top], off_diagonal[end] = aim, 0
  }
  return sort(diagonal), rows[argsort(diagonal)]
}

# Gives the vectors as rows.
def _eigen(a: tensor[n, n]) {
  assert all(isfinite(a)), "the matrix holds a NaN or an infinity"
  let diagonal, off_diagonal, rows = _tridiagonal(a / _scale(a))
  if n >= 32 and sum(abs(off_diagonal) <= _epsilon()) == 1 {  # Only the last: it is all one block.
    let values, vectors, succeeded = _side_by_side(diagonal, off_diagonal)
    if succeeded { return values * _scale(a), transpose(vectors) @ rows }
  }
  let values, vectors = _rotated(diagonal, off_diagonal, rows)
  return values * _scale(a), vectors
}

# The `largest` of n values that are wanted.
def _wanted(largest, n) {
  if largest == none { return n }
  require(largest >= 0 and largest <= n, "there are {n} values, so largest cannot be {largest}")
  return largest
}

# The vectors of the values from `first` to `end`, unchanged. Those of a repeated value are not
# unique, so a gradient that reaches them is an error. Even one of 0 is: it can stand for the 0 / 0
# of a function of the matrix, such as the logarithm of I.
def _if_distinct(vectors, values, first, end, name) {
  def backward(upstream, result, given) {
    let all_values = given[1]
    let gaps = abs(all_values[..., first:end, none] - all_values[..., none, :])
    let scale = max(abs(all_values), axis = -1, initial = 0)[..., none, none]
    assert all(sum(gaps <= 32 * _epsilon() * scale, axis = -1) <= 1),
      "{name} has no gradient through the vectors of a repeated value; largest = k leaves some out"
    return upstream, 0 * all_values
  }
  return custom_grad(given => given[0], backward)((vectors, values))
}

def eigh(a, largest = none) {
  def forward(x) {
    let values, rows = _eigen(x)
    return values, transpose(rows)
  }
  def backward(upstream, result, x) {
    let values, vectors = result
    let along = transpose(vectors) @ upstream[1]
    let turning = _safe_divide(along, values[none, :] - values[:, none])
    return vectors @ (turning + eye(len(x)) * upstream[0]) @ transpose(vectors)
  }
  let values, vectors = _batched(custom_grad(forward, backward), _symmetric(_square(a)))
  let n = shape(values)[-1]
  let first = n - _wanted(largest, n)
  return values[..., first:], _if_distinct(vectors[..., first:], values, first, n, "eigh")
}

# Singular values. The eigenvectors of a @ transpose(a) make its rows nearly orthogonal, to half the
# digits at worst. Jacobi's rotations of pairs of rows then supply the rest.

def _jacobi(given: tensor[m, k], n) {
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
      let slope = _safe_divide(shared, gap + where(gap < 0, -1, 1) * sqrt(gap * gap + shared * shared))
      let cosine = (1 + slope * slope) ** -0.5
      rows = concat((cosine * (a - slope * b), (cosine * (b + slope * a))[::-1]))[next]
    }
  }
  return rows[:m]
}

def _wide_svd(a: tensor[m, n]) {
  let scaled = a / _scale(a)
  let _, start = _eigen(scaled @ transpose(scaled))
  let turned = _jacobi(concat((start @ scaled, start), axis = 1), n)
  let sorted = turned[argsort(-norm(turned[:, :n], axis = 1))]
  # This also supplies directions for the singular values that are 0.
  let q, r = _qr(transpose(sorted[:, :n]))
  let lengths = _diagonal(r)[:m]
  let right = transpose(q[:, :m]) * where(lengths < 0, -1, 1)[:, none]
  return transpose(sorted[:, n:]), sort(abs(lengths))[::-1] * _scale(a), right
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
  let (grad_u, grad_s, grad_right), (u, s, right) = upstream, result
  let along_u, along_v = transpose(u) @ grad_u, right @ transpose(grad_right)
  let skew = (along_u - transpose(along_u)) * s + s[:, none] * (along_v - transpose(along_v))
  let inner = _safe_divide(skew, (s * s)[none, :] - (s * s)[:, none]) + eye(len(s)) * grad_s
  let beyond_u, beyond_v = grad_u - u @ along_u, grad_right - transpose(along_v) @ right
  return (u @ inner + _safe_divide(beyond_u, s)) @ right + u @ _safe_divide(beyond_v, s[:, none])
}

def svd(a, largest = none) {
  let u, s, right = _batched(custom_grad(_svd, _svd_backward), a)
  let k = _wanted(largest, shape(s)[-1])
  def checked(vectors) = _if_distinct(vectors, s, 0, k, "svd")
  return checked(u[..., :k]), s[..., :k], checked(right[..., :k, :])
}
