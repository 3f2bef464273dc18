# Convolution by 3 x 3 filters in 4/9 of the multiplications: Winograd's F(2 x 2, 3 x 3), as Lavin and
# Gray (2016) use it. A tile of 2 x 2 results comes from 4 x 4 pixels. Pixels and filters are changed
# to a basis in which convolving is 16 matrix products, and the sums are changed back. Each change
# only adds and halves, and a result still depends on its own window alone.
#
#   x         [batch, inputs, height, width]
#   filters   [outputs, inputs, 3, 3]
#   cut       the `images` in a block, and its `rows` and `columns` of tiles
#
# The channels go last while it works, so that each change of basis is along whole vectors.

# The changes along one axis. The last is the transpose of the one before, for the gradient.
def _from_pixels(d) = (d(0) - d(2), d(1) + d(2), d(2) - d(1), d(1) - d(3))
def _to_results(m) = (m(0) + m(1) + m(2), m(1) - m(2) - m(3))
def _from_results(y) = (y(0), y(0) + y(1), y(0) - y(1), -y(1))

def _filter_basis() {
  let g = [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]]
  return reshape(g[:, none, :, none] * g[none, :, none, :], 16, 9)
}

# From [images, height, width, channels] to [16, tiles, channels].
def _tiles(change, pixels, cut) {
  let down = stack(change(i => pixels[:, i : i + 2 * cut.rows - 1 : 2]))
  let both = stack(change(j => down[:, :, :, j : j + 2 * cut.columns - 1 : 2]), axis = 1)
  return reshape(both, 16, -1, size(pixels, 3))
}

# With the channels last and zeros all round, as a function from a block's place to its pixels.
# Neighbouring tiles share `overlap` of those.
def _blocks_of(x, padding, overlap, cut) {
  let (high, wide), (height, width) = padding, shape(x)[2:]
  let rows = (height + 2 * high + 1) // 2 * 2
  var frame = zeros(size(x, 0), rows, 2 * cut.columns + overlap, size(x, 1))
  frame[:, high : high + height, wide : wide + width] = permute(x, 0, 2, 3, 1)
  let whole = frame
  return (i, j) => whole[cut.images * i : cut.images * (i + 1),
                         2 * cut.rows * j : 2 * cut.rows * (j + 1) + overlap]
}

def _changed(filters: tensor[outputs, inputs, 3, 3]) {
  let flat = _filter_basis() @ transpose(reshape(filters, outputs * inputs, 9))
  return transpose(reshape(flat, 16, outputs, inputs))
}

# From [16, tiles, outputs] to [images, outputs, pixels].
def _results(sums, cut) {
  let m = reshape(sums, 4, 4, -1, cut.columns, size(sums, 2))
  let down = stack(_to_results(i => m[i]), axis = 2)
  return transpose(reshape(stack(_to_results(j => down[j]), axis = 3), cut.images, -1, size(sums, 2)))
}

# Whichever is larger is changed a block at a time, and so never leaves the cache.
def convolve(filters, x, padding, cut) {
  let batch, outputs = size(x, 0), size(filters, 0)
  let height, width = (size(x, 2 + i) + 2 * padding[i] - 2 for i in range(2))
  let rows, all = (height + 1) // 2, (...cut, images = batch, rows = (height + 1) // 2)
  def by_pixels() {
    let u, pixels = _changed(filters), _blocks_of(x, padding, 2, cut)
    def block(i, j) = _results(_tiles(_from_pixels, pixels(i, j), cut) @ u, cut)
    return permute(tabulate(block, batch // cut.images, rows // cut.rows), 0, 2, 3, 1, 4)
  }
  def by_filters() {
    let v = _tiles(_from_pixels, _blocks_of(x, padding, 2, all)(0, 0), all)
    def block(k) = _results(v @ _changed(filters[16 * k : 16 * k + 16]), all)
    return permute(tabulate(block, outputs // 16), 1, 0, 2, 3)
  }
  let has_few_tiles = known_true(batch * rows * cut.columns < outputs and outputs % 16 == 0)
  let whole = reshape((by_filters if has_few_tiles else by_pixels)(), batch, outputs, 2 * rows, -1)
  return whole[..., :height, :width]
}

def filters_gradient(upstream, x, padding, cut, shares) {
  let outputs, inputs = size(upstream, 1), size(x, 1)
  let pixels, slopes = _blocks_of(x, padding, 2, cut), _blocks_of(upstream, (0, 0), 0, cut)
  let down = (size(upstream, 2) + 1) // 2 // cut.rows
  def part(share) {
    var total = zeros(16, outputs, inputs)
    for n in range(share, size(x, 0) // cut.images * down, shares) {
      let i, j = n // down, n % down
      total += (transpose(_tiles(_from_results, slopes(i, j), cut))
                @ _tiles(_from_pixels, pixels(i, j), cut))
    }
    return total
  }
  let sums = reshape(sum(tabulate(part, shares), axis = 0), 16, outputs * inputs)
  return reshape(transpose(transpose(_filter_basis()) @ sums), outputs, inputs, 3, 3)
}
