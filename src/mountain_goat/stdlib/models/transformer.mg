# The parts that decoders share: attention over a KV cache, feed-forward layers and experts, short
# convolutions, and reading a long text in chunks. Each family's page puts them together.
#
# On a CPU, a token gets the same bits however a text is cut into chunks. That is because the count
# of tokens is always a `?`, so that one piece of code serves them all; because a product treats a
# row alike among any number of others; and because attention cuts the keys at fixed positions.
import nn
import paging
import _kv_cache

let CHUNK, kv_cache, can_resume = _kv_cache.CHUNK, _kv_cache.new, _kv_cache.can_resume

# Wherever a def here takes the `start` of its tokens, it may instead be given several sequences,
# with a cache to match. To serve, they are a `batch` that paging.mg describes. To train, they are
# `packed`: whole, and one after another.
def packed(positions) = (positions = positions, context = max(positions, initial = 0) + 1)
def _is_batch(start) = has(start, "tables")
def is_packed(start) = has(start, "positions") and not _is_batch(start)
def positions(start, time) = start.positions if has(start, "positions") else start + arange(time)
def context(cache, start) = start.context if has(start, "context") else size(cache.keys, 1)

# Send `x` through `block(x, layer, var cache, i)` for each layer. One that has no cache of its own
# reads that of the layer which it `shares`. A model in training has `adapt(layer, i)`, which gives
# a layer its adapters; if it `recomputes`, only each layer's input is kept for the gradient.
def through(block, model, x, var cache) {
  def apply(y, layer, var own, i) {
    if not has(model, "adapt") { return block(y, layer, var own, i) }
    def whole(input, before) {
      var after = before
      return block(input, model.adapt(layer, i), var after, i), after
    }
    let output, after = (checkpoint(whole) if model.recomputes else whole)(y, own)
    own = after
    return output
  }
  var y = x
  for i, layer in enumerate(model.layers[:len(cache)]) { y = apply(y, layer, var cache[i], i) }
  for i, layer in enumerate(model.layers[len(cache):]) {
    y = apply(y, layer, var cache[layer.shares], len(cache) + i)
  }
  return y
}

# A low-rank adapter may lie beside a layer's weight, which stays as it is.
def linear(x, layer) {
  if not has(layer, "adapter") { return nn.linear(x, layer) }
  let down, up = layer.adapter.down, layer.adapter.scale * layer.adapter.up
  return x @ transpose(down) @ transpose(up) + nn.linear(x, layer)
}

# RoPE. Queries and keys rotate by angles that grow with position, so that their product tells
# distance. Gives the def that rotates them. Features beyond the frequencies' stay as they are.
# The settings have `frequencies`, and perhaps `interleaved` and a `rope_scale`.
def rope(settings, positions) {
  let n, angles = len(settings.frequencies), positions[:, none] * settings.frequencies[none, :]
  let interleaved, scale = get(settings, "interleaved", false), get(settings, "rope_scale", 1.0)
  def rotated(x) {
    let first = scale * nn.rotary(x[..., :2 * n], angles, interleaved)
    return first if size(x, -1) == 2 * n else concat((first, x[..., 2 * n:]), axis = -1)
  }
  return rotated
}

# The layer has `query`, `key`, `value` and `output`. It may also have a `window`, `sinks`, a
# `query_norm`, `key_norm` and `value_norm` for each head, and `is_gated` queries, each followed by
# its gate. With no `value`, its `key` serves for both. With neither, another layer fills the cache.
def attend(x: tensor[time, width], layer, var cache, start, rope, eps, scale = none, cap = none) {
  let kv_heads, head_dim = size(cache.keys, -3), size(cache.keys, -1)

  # A group of query heads shares one head of keys: [kv_heads, group, time, head_dim].
  def heads(projection, parts = 1) {
    let group = size(projection.weight, 0) // (kv_heads * parts * head_dim)
    let y = reshape(linear(x, projection), time, kv_heads, group, parts * head_dim)
    return permute(y, 1, 2, 0, 3)
  }
  def normed(y, gain) = nn.rms_norm(y, layer[gain], eps) if has(layer, gain) else y

  let at = (_kv_cache.slide(var cache, layer.window, start, time) if has(cache, "first")
            else 0 if is_packed(start) else start)
  def store(var all, y) {
    if _is_batch(start) {
      paging.store(var all, y, start)
    } else if is_packed(start) {
      all = y
    } else {
      all[:, at : at + time] = y
    }
  }
  if has(layer, "key") {
    let keys = heads(layer.key)
    let values = heads(layer.value) if has(layer, "value") else keys
    store(var cache.keys, rope(normed(keys, "key_norm"))[:, 0])
    store(var cache.values, normed(values, "value_norm")[:, 0])
  }

  let queries = heads(layer.query, 2 if has(layer, "is_gated") else 1)
  let q, window = rope(normed(queries[..., :head_dim], "query_norm")), get(layer, "window", none)
  let sinks = reshape(layer.sinks, kv_heads, -1, 1, 1) if has(layer, "sinks") else none
  def weighed(out, log_total) = out if sinks == none else out * sigmoid(log_total - sinks)
  let rule = (scale = head_dim ** -0.5 if scale == none else scale, cap = cap)
  let by_blocks = not (on_gpu() or is_packed(start))
  let reach = (window if not is_packed(start)
               else minimum(start.positions + 1, time if window == none else window)[:, none])
  var attended = (
    weighed(...paging.attend(q, cache, start, window, rule)) if _is_batch(start)
    else weighed(..._kv_cache.attend(q, cache, at, window, rule)) if by_blocks
    else nn.attention(q, cache.keys[:, none], cache.values[:, none], start = at, scale = scale,
                      cap = cap, window = reach, sinks = sinks))
  if has(layer, "is_gated") { attended *= sigmoid(queries[..., head_dim:]) }
  let joined = reshape(permute(attended, 2, 0, 1, 3), time, size(layer.output.weight, 1))
  return linear(joined, layer.output)
}

def swiglu(gate, up) = nn.silu(gate) * up

# One set of features, the `gate`, decides how much of another gets through.
def feed(x, layer, gated = swiglu) {
  return linear(gated(linear(x, layer.gate), linear(x, layer.up)), layer.down)
}

# The `router` scores the experts. Gives each token's best `chosen`, as their shares and their ids.
def route(x, router, chosen, normalised = true) {
  let shares, ids = top_k(nn.softmax(linear(x, router)), chosen)
  return shares / sum(shares, axis = -1, keep = true) if normalised else shares, ids
}

# Each token goes through its experts. They are as `feed` wants a layer, with a first axis that
# counts them, and may have the gate and the up joined in one `gate_up`.
def consult(x: tensor[time, width], experts, shares, ids, gated = swiglu) {
  def through(y, all) {
    let product = y @ transpose(all.weight[ids])  # [time, chosen, 1, outputs]
    return product + all.bias[ids][:, :, none] if has(all, "bias") else product
  }
  let rows = x[:, none, none]
  let gate, up = (split(through(rows, experts.gate_up), 2) if has(experts, "gate_up")
                  else (through(rows, experts.gate), through(rows, experts.up)))
  return sum(through(gated(gate, up), experts.down)[:, :, 0] * shares[:, :, none], axis = 1)
}

# A mixture of experts, for a layer that has a `router` and `experts`.
def mixture(x, layer, chosen, normalised = true, gated = swiglu) {
  return consult(x, layer.experts, ...route(x, layer.router, chosen, normalised), gated)
}

# A recurrent layer's state sums up all that it has read, so it can only go on, or start again.
def advance(var cache, start, time) {
  if kind(start) != "record" {
    assert start == 0 or start == cache.count,
      "this cache is at position {cache.count}, and cannot go to {start}; read again from 0"
    cache.count = start + time
  }
}

# Room for a recurrent state of these sizes. The first of the two stays zero, to start from.
def new_state(sizes) = zeros(2, ...sizes)

# A recurrence: `f(inputs, state)` takes a row of each input for each token, and gives a row of
# outputs for each, and the new state. If they are packed, `f` must itself keep sequences apart.
def carry(f, inputs, var state, start) {
  if _is_batch(start) { return paging.carry(f, inputs, var state, start) }
  if is_packed(start) { return f(inputs, state[0])[0] }
  let outputs, after = f(inputs, state[int(start != 0)])
  state[1] = after
  return outputs
}

# Each feature is a weighted sum of its own last few values. `recent` holds those before `x`.
def causal_conv(x, taps, var recent, start) {
  def convolved(y, before) {
    let all, time = concat((before, y)), len(y)
    def term(i) {
      let product = all[i : i + time] * taps[i]
      if not is_packed(start) { return product }
      return where(start.positions[:, none] + i >= len(before), product, 0)
    }
    return fold((total, i) => total + term(i), 0.0, range(len(taps))), all[time:]
  }
  return carry(convolved, x, var recent, start)
}

def _any_tokens(tokens: int[?]) = tokens

# A score for each token of the vocabulary, for each row of `features`.
def scores(model, features) {
  if not has(model, "unembed") {
    refuse("this model gives no logits: it has no lm_head, and its embeddings are not tied")
  }
  let unembed = model.unembed
  def by_rows(rows: tensor[?, width], w: tensor[n, width]) = rows @ transpose(w)
  if on_gpu() { return features @ transpose(unembed) }
  let rows = by_rows(reshape(features, -1, size(features, -1)), unembed)
  return reshape(rows, ...shape(features)[:-1], size(unembed, 0))
}

# A cache that slides has room for only a chunk at a time.
def _read(forward, model, cache, tokens: int[time], start) {
  def any_has(name) = fold((so_far, layer) => so_far or has(layer, name), false, cache)
  var longer = cache
  def read_all(var cache, part, at) {
    let ids = part if on_gpu() or is_packed(at) else _any_tokens(part)
    return reshape(forward(model, var cache, ids, at), len(part), size(model.embed, 1))
  }
  if known_true(time <= CHUNK) or not any_has("first") {
    return read_all(var longer, tokens, start), longer
  }
  var features = zeros(time, size(model.embed, 1))
  for first in range(0, time, CHUNK) {
    let end = first + minimum(CHUNK, time - first)
    features[first:end] = read_all(var longer, tokens[first:end], start + first)
  }
  return features, longer
}

# Read any number of tokens but none into the cache, and give the last one's features.
def _last_features(forward, model, var cache, tokens: int[time], start) {
  var last = zeros(size(model.embed, 1))
  def in_chunks(var cache, var last, ids: int[n]) {
    for first in range(0, n, CHUNK) {
      let count = minimum(CHUNK, n - first)
      last = forward(model, var cache, ids[first : first + count], start + first)[count - 1]
    }
  }
  if not on_gpu() {
    in_chunks(var cache, var last, _any_tokens(tokens))
  } else if time == 1 {  # With its sizes known, a lone token is one graph.
    last = forward(model, var cache, tokens[:1], start)[0]
  } else {
    in_chunks(var cache, var last, tokens)
  }
  assert all(isfinite(last)),
    "the model's numbers are no longer finite; f16 ends at 65504, so try cache=f32 or weights=f32"
  return last
}

# The defs that every family has, from its own `forward(model, var cache, tokens, start)`, which
# gives a row of features for each token, and its `logits`. llama.mg describes them.
def interface(forward, logits) {
  def read(model, cache, tokens, start) = _read(forward, model, cache, tokens, start)
  def step(model, var cache, tokens, start) {
    return logits(model, _last_features(forward, model, var cache, tokens, start))
  }
  def read_long(model, cache, tokens, start) {
    var longer = cache
    return step(model, var longer, tokens, start), longer
  }
  return read, step, read_long
}
