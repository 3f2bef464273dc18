# Convolution in blocks, with its gradient. `nn.conv2d` calls `convolve`, at the end of this file.
#
# A convolution is its filters times the windows of an image (im2col). The windows take many times
# the image's memory, so a CPU makes only a block of them at a time, which stays in its cache.
#
#   x         [batch, groups, inputs, height, width]
#   filters   [groups, outputs, inputs, window's height, window's width]
#   how       the window, stride, padding and dilation: each a pair, for the height and the width
import _winograd

let _BLOCK = 49_152           # The most elements in a block of windows.
let _LARGE_FILTERS = 200_000  # So many elements would not stay in the cache from block to block.
let _UNITS = 16               # So many pieces of work are enough to share among threads.
let _TILES = 64               # Winograd's tiles in a block.

def framed(x, padding, blank = 0) {
  let high, wide = padding
  if known_true(high == 0 and wide == 0) { return x }
  let height, width = size(x, -2), size(x, -1)
  var whole = full(tensor(blank), ...shape(x)[:-2], height + 2 * high, width + 2 * wide)
  whole[..., high : high + height, wide : wide + width] = x
  return whole
}

# From [..., height, width] to [..., window's height, window's width, rows, columns].
def patches(x, how) {
  let n = rank(x) - 2
  def slide(y, i) = windows(y, how.window[i], n + i, how.stride[i], how.dilation[i])
  return permute(slide(slide(x, 0), 1), ...(i for i in range(n)), n + 2, n + 3, n, n + 1)
}

def _span(how, i) = (how.window[i] - 1) * how.dilation[i] + 1
def _count(x, how, i) = (size(x, i - 2) + 2 * how.padding[i] - _span(how, i)) // how.stride[i] + 1
def _depth(filters) = size(filters, -3) * size(filters, -2) * size(filters, -1)
def _is_dense(how) = known_true(how.stride[0] == 1 and how.stride[1] == 1)

def _at_once(filters, x, how) {
  let all, leading = patches(framed(x, how.padding), how), shape(x)[:-3]
  let rows, columns, depth = size(all, -2), size(all, -1), _depth(filters)
  let flat = reshape(filters, ...shape(filters)[:-3], depth)
  let sums = flat @ reshape(all, ...leading, depth, rows * columns)
  return reshape(sums, ...leading, size(filters, -4), rows, columns)
}

# The largest divisor of `n` that is at most `most`, among the first few.
def _divisor(n, most) {
  return fold((best, d) => d if known_true(d <= most and n % d == 0) else best, 1, range(2, 33))
}

def _rows_in_a_block(rows, columns, depth) = _divisor(rows, _BLOCK // (depth * columns))

# The windows for `count` rows of the result, from a framed image: [depth, count * columns].
def _block(image, how, first, count) {
  let top = first * how.stride[0]
  let all = patches(image[:, top : top + (count - 1) * how.stride[0] + _span(how, 0)], how)
  return reshape(all, size(all, 0) * size(all, 1) * size(all, 2), count * size(all, 4))
}

def _in_blocks(filters, x, how) {
  let (batch, groups), outputs, depth = shape(x)[:2], size(filters, 1), _depth(filters)
  let rows, columns = _count(x, how, 0), _count(x, how, 1)
  let height = _rows_in_a_block(rows, columns, depth)
  let shares = _divisor(rows // height, _UNITS // maximum(batch * groups, 1))  # Of each image.
  let source, padding = (framed(x, how.padding), (0, 0)) if shares > 1 else (x, how.padding)
  def part(i, g, share) {
    let image, blocks = framed(source[i, g], padding), rows // height // shares
    var sums = zeros(outputs, blocks, height * columns)
    for j in range(blocks) {
      let first = (share * blocks + j) * height
      sums[:, j] = reshape(filters[g], outputs, depth) @ _block(image, how, first, height)
    }
    return sums
  }
  let parts = permute(tabulate(part, batch, groups, shares), 0, 1, 3, 2, 4, 5)
  return reshape(parts, batch, groups, outputs, rows, columns)
}

def _filters_in_blocks(upstream, filters, x, how) {
  let (batch, groups, outputs, rows, columns), depth = shape(upstream), _depth(filters)
  let height = _rows_in_a_block(rows, columns, depth)
  let shares = minimum(maximum(batch, 1), _UNITS // 2)
  def part(share, g) {
    var total = zeros(outputs, depth)
    for i in range(share, batch, shares) {
      let image = framed(x[i, g], how.padding)
      for first in range(0, rows, height) {
        let own = reshape(upstream[i, g, :, first : first + height], outputs, height * columns)
        total += own @ transpose(_block(image, how, first, height))
      }
    }
    return total
  }
  return reshape(sum(tabulate(part, shares, groups), axis = 0), shape(filters))
}

# With one input to a group there is no product to speak of, so the windows are read where they lie.
# Without a stride, the rows can run on into each other as one long row, whose extra sums are dropped.
def _can_run_on(x, how) {
  let has_constant_width = known_true(tensor(size(x, -1) + 2 * how.padding[1]) > 0)
  return _is_dense(how) and has_constant_width
}

def _taps(plane, how, rows, runs_on) {
  let image = framed(plane, how.padding)
  if not runs_on { return patches(image, how) }
  let width = size(image, 1)
  let flat, length = reshape(image, size(image)), rows * width - _span(how, 1) + 1
  let down = windows(flat, length + _span(how, 1) - 1, 0, how.dilation[0] * width)
  return windows(down, length, 1, how.dilation[1])[:, :, none]
}

def _depthwise(filters, x, how) {
  let rows, columns = _count(x, how, 0), _count(x, how, 1)
  let fills_vectors = known_true(columns % 8 == 0 and columns >= 48)
  let runs_on = _can_run_on(x, how) and not fills_vectors
  def plane(i, g, o) {
    let taps = _taps(x[i, g, 0], how, rows, runs_on)
    let sums = sum(taps * filters[g, o, 0][..., none, none], axis = (0, 1))
    return windows(sums[0], columns, 0, columns + _span(how, 1) - 1) if runs_on else sums
  }
  return tabulate(plane, size(x, 0), size(x, 1), size(filters, 1))
}

def _filters_depthwise(upstream, filters, x, how) {
  let runs_on = _can_run_on(x, how)
  def own(g, o) {
    var total = zeros(how.window)
    for i in range(size(x, 0)) {
      let taps, given = _taps(x[i, g, 0], how, size(upstream, 3), runs_on), upstream[i, g, o]
      let weights = (reshape(pad(given, 0, _span(how, 1) - 1), 1, -1)[:, :size(taps, 3)]
                     if runs_on else given)
      total += sum(taps * weights, axis = (2, 3))
    }
    return total
  }
  return reshape(tabulate(own, size(filters, 0), size(filters, 1)), shape(filters))
}

def _is_depthwise(filters) = known_true(size(filters, 2) == 1 and size(filters, 1) <= 2)

# How Winograd's method would cut up the work, or none if it would not repay its changes of basis.
# Those would also magnify the rounding of `mixed`.
def _winograd_cut(filters, x, how) {
  let (groups, outputs, inputs, high, wide), batch = shape(filters), size(x, 0)
  let rows, columns = ((_count(x, how, i) + 1) // 2 for i in range(2))
  let is_plain = groups == 1 and high == 3 and wide == 3 and _span(how, 0) + _span(how, 1) == 6
  let is_large = minimum(outputs, inputs) >= 32 and batch * rows * columns >= 48 and rows > 1
  if not (_is_dense(how) and known_true(is_plain and is_large and operand_bytes() > 2)) { return none }
  let most = maximum(inputs, _TILES)  # Each block reads all the filters.
  return (images = _divisor(batch, most // (rows * columns)), rows = _divisor(rows, most // columns),
          columns = columns)
}

def _forward(given, how) {
  let cut = _winograd_cut(given.filters, given.x, how)
  if cut != none { return _winograd.convolve(given.filters[0], given.x[:, 0], how.padding, cut)[:, none] }
  return (_depthwise if _is_depthwise(given.filters) else _in_blocks)(given.filters, given.x, how)
}

def _filters_gradient(upstream, filters, x, how) {
  let cut = _winograd_cut(filters, x, how)
  if cut == none {
    return (_filters_depthwise if _is_depthwise(filters) else _filters_in_blocks)(upstream, filters, x, how)
  }
  let shares = clip(4 * _LARGE_FILTERS // size(filters), 1, _UNITS // 2)
  return _winograd.filters_gradient(upstream[:, 0], x[:, 0], how.padding, cut, shares)[none]
}

# The transpose of `patches`: adds windows into an image of `sides` (col2im). With a stride, pixels
# are sorted by their remainders meanwhile, so that each addition is along whole vectors.
def _added_up(parts: tensor[inputs, high, wide, rows, columns], sides, how) {
  let down, across = how.stride
  let height, width = ((sides[i] + 2 * how.padding[i]) // how.stride[i] + 1 for i in range(2))
  var total = zeros(down * across * inputs, height, width)
  for tap in range(high * wide) {
    let part = parts[:, tap // wide, tap % wide]
    let i, j = tap // wide * how.dilation[0], tap % wide * how.dilation[1]
    let first, top, left = (i % down * across + j % across) * inputs, i // down, j // across
    total[first : first + inputs, top : top + rows, left : left + columns] += part
  }
  let pixels = permute(reshape(total, down, across, inputs, height, width), 2, 3, 0, 4, 1)
  let image = reshape(pixels, inputs, height * down, width * across)
  let top, left = how.padding
  return image[:, top : top + sides[0], left : left + sides[1]]
}

# Without a stride, an image's gradient is a convolution too, by the filters turned round.
def _image_gradient(upstream, filters, x, how) {
  let padding = (_span(how, i) - 1 - how.padding[i] for i in range(2))
  if _is_dense(how) and known_true(padding[0] >= 0 and padding[1] >= 0) {
    let turned = permute(filters[..., ::-1, ::-1], 0, 2, 1, 3, 4)
    return _forward((filters = narrow(turned, "f32"), x = upstream), (...how, padding = padding))
  }
  let outputs, rows, columns = shape(upstream)[2:]
  def one(i, g) {
    let flat = reshape(filters[g], outputs, _depth(filters))
    let parts = transpose(flat) @ reshape(upstream[i, g], outputs, rows * columns)
    return _added_up(reshape(parts, ...shape(filters)[2:], rows, columns), shape(x)[3:], how)
  }
  return tabulate(one, size(x, 0), size(x, 1))
}

def _backward(upstream, result, given, how) {
  return (filters = _filters_gradient(upstream, given.filters, given.x, how),
          x = _image_gradient(upstream, given.filters, given.x, how))
}

# Gives [batch, groups, outputs, rows, columns].
def convolve(x, filters, how) {
  let overlaps = not known_true(how.window[0] <= how.stride[0] and how.window[1] <= how.stride[1])
  let is_small = known_true(size(filters) <= _LARGE_FILTERS * size(filters, 0) and size(filters) > 0)
  let is_image = known_true(_count(x, how, 0) > 1 and _count(x, how, 1) > 0)
  let has_blocks = overlaps and is_small and (is_image or _is_depthwise(filters))
  if on_gpu() or not (has_blocks or _winograd_cut(filters, x, how) != none) {
    return _at_once(filters, x, how)
  }
  let _ = patches(framed(x, how.padding), how)  # It checks that the window fits.
  return custom_grad(_forward, _backward, exact = true)((filters = filters, x = tensor(x)), how)
}
