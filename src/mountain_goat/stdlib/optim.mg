# Optimisers. Weights and slopes are like trees, and each step gives new weights and a new state.

def _zeros(x) = zeros((size(x, axis) for axis in range(rank(x))))

# Ids and masks among the weights stay as they are. A lone 0 is more likely a slip for 0.0.
def _unless_fixed(old, new) = old if rank(old) > 0 and not _is_real(old) else new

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
