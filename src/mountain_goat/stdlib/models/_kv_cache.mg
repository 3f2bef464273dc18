# The KV cache of one sequence, which slides if the layer has a window; and attention over it.
import flash
import paging

let CHUNK = 256          # Tokens that are read together. More would only take more memory.
let _KEYS = paging.PAGE  # Keys that attention takes together.

# A token's keys and values never change, so a layer keeps them: [kv_heads, room, head_dim] of each.
# One with a `window` needs only the latest, and notes the position of the `first` that it holds.
# With no `format` it is for training: it is filled just once, so it neither rounds nor slides.
def new(layer, head_dim, context, format) {
  def empty(room) {
    let blank = zeros(size(layer.key.weight, 0) // head_dim, room, head_dim)
    let none_yet = blank if format == none else narrow(blank, format)
    return (keys = none_yet, values = none_yet)
  }
  if format == none or not has(layer, "window") { return empty(context) }
  return (...empty(minimum(context, layer.window + CHUNK + _KEYS)), first = 0)
}

# Make room for `time` tokens from `start` on, and give where in the cache they go.
def slide(var cache, window, start, time) {
  if start == 0 { cache.first = 0 }
  let oldest = maximum(start + 1 - window, 0) // _KEYS * _KEYS
  assert oldest >= cache.first,
    "this cache has slid past position {start}, and cannot go back; read again from 0"
  if start + time - cache.first > size(cache.keys, 1) {
    let dropped, kept = oldest - cache.first, start - oldest
    cache.keys[:, :kept] = cache.keys[:, dropped : dropped + kept]
    cache.values[:, :kept] = cache.values[:, dropped : dropped + kept]
    cache.first = oldest
  }
  return start - cache.first
}

# Causal attention for queries from position `at` of the cache on. All those of a group are rows of
# one matrix, so that its keys and values are read just once.
def attend(q: tensor[kv_heads, group, time, head_dim], cache, at, window, rule) {
  let rows = time * group
  def as_rows(y) = reshape(permute(y, 0, 2, 1, 3), size(y, 0), rows, size(y, -1))
  def as_heads(y) = permute(reshape(y, kv_heads, time, group, size(y, -1)), 0, 2, 1, 3)
  let high = as_rows(broadcast_to((at + 1 + arange(time))[:, none], 1, group, time, 1))
  let out, log_total = flash.attend(
    (q = as_rows(q), k = cache.keys, v = cache.values, bias = none),
    (low = none if window == none else high - window, high = high, mask = none),
    rule, reads_all = true, height = len(zeros(rows)[:minimum(rows, 96)]), width = _KEYS,
    parts = paging.parts(kv_heads))
  return as_heads(out), as_heads(log_total)
}

# Whether reading can go on from this position, which the cache has reached or passed.
def can_resume(cache, position) {
  def can(x) {
    if has(x, "count") { return position == x.count }
    if not has(x, "first") { return true }
    return x.first == 0 or position - x.first >= size(x.keys, 1) - CHUNK - _KEYS - 1
  }
  return fold((so_far, x) => so_far and can(x), true, cache)
}
