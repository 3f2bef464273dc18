# Built-ins that are composed from others. They need no import, and are read only if one is used.

def _shape(x) = (size(x, axis) for axis in range(rank(x)))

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
  let shape = _shape(x[..., :k])
  let rows = reshape(x, size(sum(x, axis = -1)), n)
  var ids = int(zeros(size(rows, 0), shape[-1]))
  if _is_real(x) and k * 128 <= n {
    let near = _candidates(rows, k)
    ids = _pick(near, _largest(_pick(rows, near), k))
  } else {
    ids = _largest(rows, k)
  }
  return reshape(_pick(rows, ids), shape), reshape(ids, shape)
}

def pad(x, before, after, axis = -1, value = 0) {
  assert before >= 0 and after >= 0, "pad cannot add {before} before and {after} after"
  def margin(count) {
    let sizes = (count if i == axis or i == axis + rank(x) else size(x, i) for i in range(rank(x)))
    return full(value != 0 if _is_bool(x) else value, sizes)
  }
  if _surely(before == 0 and after == 0) { return x[...] }
  return concat((margin(before), x[...], margin(after)), axis = axis)
}
