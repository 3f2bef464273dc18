# Convolution by 3 x 3 filters in 4/9 of the multiplications: Winograd's F(2 x 2, 3 x 3), as Lavin and
# Gray (2016) use it. A tile of 2 x 2 results comes from 4 x 4 pixels. Pixels and filters are changed
# to a basis in which convolving is 16 matrix products, and the sums are changed back. Each change
# only adds and halves, and a result still depends on its own window alone.
#
#   x         [batch, inputs, height, width]
#   filters   [outputs, inputs, 3, 3]
#
# The channels go last while it works, so that each change of basis is along whole vectors.

let _TILES = 64  # About so many tiles make a block, which stays in a core's cache.

# The changes of basis along one axis, and the transposes of the last two, for the gradient.
def _from_pixels(d) = (d(0) - d(2), d(1) + d(2), d(2) - d(1), d(1) - d(3))
def _from_filter(g) = (g(0), (g(0) + g(2) + g(1)) * 0.5, (g(0) + g(2) - g(1)) * 0.5, g(2))
def _to_results(m) = (m(0) + m(1) + m(2), m(1) - m(2) - m(3))
def _to_filter(u) = (u(0) + (u(1) + u(2)) * 0.5, (u(1) - u(2)) * 0.5, (u(1) + u(2)) * 0.5 + u(3))
def _from_results(y) = (y(0), y(0) + y(1), y(0) - y(1), -y(1))

def _changed(change, x) {
  let down = stack(change(i => x[i]))
  return stack(change(j => down[:, j]), axis = 1)
}

# From [images, 2 * rows + 2, 2 * columns + 2, inputs] to [4, 4, tiles, inputs].
def _tiles(pixels) {
  let rows, columns = size(pixels, 1) // 2 - 1, size(pixels, 2) // 2 - 1
  let down = stack(_from_pixels(i => pixels[:, i : i + 2 * rows - 1 : 2]))
  let both = stack(_from_pixels(j => down[:, :, :, j : j + 2 * columns - 1 : 2]), axis = 1)
  return reshape(both, 4, 4, -1, size(pixels, 3))
}

# With the channels last, and zeros all round, up to `height` and `width`.
def _framed(x, padding, height, width) {
  var whole = zeros(size(x, 0), height, width, size(x, 1))
  whole[:, padding[0] : padding[0] + size(x, 2), padding[1] : padding[1] + size(x, 3)] = permute(
    x, 0, 2, 3, 1)
  return whole
}

def _divisor(n, most) {
  return fold((best, d) => d if known_true(d <= most and n % d == 0) else best, 1, range(2, 33))
}

def convolve(filters, x, padding) {
  let batch, outputs, inputs = size(x, 0), size(filters, 0), size(filters, 1)
  let height, width = (size(x, 2 + i) + 2 * padding[i] - 2 for i in range(2))
  let rows, columns = (height + 1) // 2, (width + 1) // 2
  let taps = narrow(transpose(reshape(filters, outputs * inputs, 9)), "f32")
  let u = transpose(reshape(_changed(_from_filter, reshape(taps, 3, 3, -1)), 4, 4, outputs, inputs))
  let high, count = _divisor(rows, _TILES // columns), _divisor(batch, _TILES // (rows * columns))
  let pixels = _framed(x, padding, 2 * rows + 2, 2 * columns + 2)
  def block(i, j) {
    let own = pixels[i * count : (i + 1) * count, 2 * high * j : 2 * high * (j + 1) + 2]
    let sums = reshape(_tiles(own) @ u, 4, 4, count * high, columns, outputs)
    let down = stack(_to_results(i => sums[i]), axis = 2)
    return reshape(stack(_to_results(j => down[j]), axis = 3), count, 2 * high, 2 * columns, outputs)
  }
  let blocks = permute(tabulate(block, batch // count, rows // high), 0, 2, 1, 3, 4, 5)
  let whole = reshape(blocks, batch, 2 * rows, 2 * columns, outputs)
  return permute(whole[:, :height, :width], 0, 3, 1, 2)
}
