# Optimisers. Weights and gradients are trees of one structure, and each step gives new weights and a
# new state.

def _zeros(x) = zeros(shape(x))

# Int and bool tensors among the weights, such as ids and masks, are not trained. A single int is
# updated all the same, since it was probably meant as a real, and assigning it then says so.
def _unless_fixed(old, new) = old if rank(old) > 0 and kind(old) != "real" else new

def sgd_state(w) = (velocity = map(_zeros, w))

def sgd(w, slope, state, rate, momentum = 0.0) {
  let velocity = momentum * state.velocity + slope
  return map(_unless_fixed, w, w - rate * velocity), (velocity = velocity)
}

def adamw_state(w) = (step = 0, mean = map(_zeros, w), square = map(_zeros, w))

# Adam with decoupled weight decay (Loshchilov and Hutter). `decay` is a number or a tree of them.
def adamw(w, slope, state, rate, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, decay = 0.0) {
  let step = state.step + 1
  let mean = beta1 * state.mean + (1 - beta1) * slope
  let square = beta2 * state.square + (1 - beta2) * (slope * slope)
  let stride = rate / (1 - beta1 ** step)
  let spread = sqrt(square) * (1 - beta2 ** step) ** -0.5 + eps
  let moved = w * (1 - rate * decay) - stride * mean / spread
  return map(_unless_fixed, w, moved), (step = step, mean = mean, square = square)
}

# A matrix with the same singular vectors, and singular values near 1: five steps of Newton and
# Schulz's iteration, with the coefficients of Keller Jordan's Muon.
def _orthogonal(matrix) {
  var x = matrix / (sqrt(sum(matrix * matrix)) + 1e-7)
  for _ in range(5) {
    let gram = x @ transpose(x)
    x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.775 * gram) @ x
  }
  return x
}

# One leaf's direction, at the size that AdamW's would have (Liu and others, 2025). As a matrix, the
# longer of its first and last axes makes one side, and all the rest the other.
def _muon_direction(x) {
  let first, last = size(x, 0), size(x, -1)
  let rows = first if known_true(first >= last) or rank(x) == 2 else size(x) // last
  let matrix = reshape(x, rows, -1)
  let is_tall = known_true(rows > size(matrix, 1))
  let even = transpose(_orthogonal(transpose(matrix))) if is_tall else _orthogonal(matrix)
  return reshape(even * (0.2 * sqrt(tensor(maximum(rows, size(matrix, 1))))), shape(x))
}

def muon_state(w) = adamw_state(w)

# Muon: Nesterov's momentum, made orthogonal. Vectors, and the leaves for which `adam` is true, such
# as embeddings, take AdamW's step instead.
def muon(w, slope, state, rate, momentum = 0.95, decay = 0.0, adam = false, beta2 = 0.99) {
  let plain, next = adamw(w, slope, state, rate, momentum, beta2, decay = decay)
  def moved(weight, by_adam, gradient, mean, shrinking, is_adam) {
    if rank(weight) < 2 or kind(weight) != "real" or is_adam { return by_adam }
    let ahead = momentum * mean + (1 - momentum) * gradient
    return weight * (1 - rate * shrinking) - rate * _muon_direction(ahead)
  }
  return map(moved, w, plain, slope, next.mean, decay, adam), next
}

def _norm(tree) = sqrt(sum(stack((sum(leaf * leaf) for leaf in leaves(tree)))))
def _largest(x) = max(abs(tensor(x))) if size(x) > 0 else 0.0

# Scale the slope down, if need be, until the norm of all its leaves together is `limit`.
def clip(slope, limit) {
  assert limit >= 0, "a limit on the norm cannot be negative, but is {limit}"
  var unit, norm = 1.0, _norm(slope)
  if not (1e-15 < norm and norm < inf) {  # The squares may have overflowed, or vanished.
    unit = maximum(max(stack(leaves(map(_largest, slope)))), 1e-37)
    norm = _norm(slope / unit)
  }
  return slope * where(norm <= limit / unit, 1.0, limit / norm / unit)
}

# A straight rise from 0 to `peak` at step `warmup`, then half a cosine down to `low` at `steps`.
def cosine(step, steps, peak, low = 0.0, warmup = 0) {
  let progress = minimum((step - warmup) / maximum(steps - warmup, 1), 1)
  let falling = low + (peak - low) * (1 + cos(pi * progress)) / 2
  return where(step < warmup, peak * step / maximum(warmup, 1), falling)
}
