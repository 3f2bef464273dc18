# Qwen3.5. Three layers in four are gated delta nets (Yang and others, 2025). In place of a KV cache
# that grows, each of their heads has one matrix, which maps keys to values and is corrected by
# each token.
import nn
import transformer
import _qwen35_files

# Gives a record as llama.mg's. A layer has a `key` if it attends. Otherwise it has these:
#
#   mix_in          [2 * key_heads * key_dim + heads * value_dim, width]: queries, keys and values
#   exact.taps      [length, as many], their convolution
#   exact.rate      [heads, width], how far a token corrects the memory
#   exact.step      [heads, width], how much time passes with it
#   exact.decay     [heads], the log of what is left of the memory after a unit of that time
#   exact.norm      [value_dim]
#   output_gate     [heads * value_dim, width]
#   output          [width, heads * value_dim]
#
# A mixture of experts also has a `shared` one, which every token goes through.
def open(source, weights = "stored") = _qwen35_files.model(source, weights)

def _delta_cache(layer, key_dim) = (
  recent = transformer.new_state(shape(layer.exact.taps[1:])), count = 0,
  memory = transformer.new_state((len(layer.exact.decay), key_dim, len(layer.exact.norm))))

def new_cache(model, context, format = "f16") = (
  transformer.kv_cache(layer, model.head_dim, context, format) if has(layer, "key")
  else _delta_cache(layer, model.key_dim)
  for layer in model.layers)

# One head. Its memory fades, and then moves towards giving this value for this key.
def _delta_rule(memory, queries, keys, values: tensor[time, value_dim], fades, rates) {
  var state, recalled = memory, zeros(time, value_dim)
  for t in range(time) {
    let faded = fades[t] * (stack((keys[t], queries[t])) @ state)  # One pass serves both.
    let correction = rates[t] * (values[t] - faded[0])
    state = fades[t] * state + keys[t][:, none] * correction[none, :]
    recalled[t] = faded[1] + (queries[t] @ keys[t]) * correction
  }
  return recalled, state
}

def _delta(model, x: tensor[time, width], layer, var cache, start) {
  transformer.advance(var cache, start, time)
  let w, (heads, key_dim, value_dim) = layer.exact, shape(cache.memory)[-3:]
  let mixed = nn.silu(transformer.causal_conv(transformer.linear(x, layer.mix_in), w.taps,
                                              var cache.recent, start))
  let key_heads = (size(mixed, 1) - heads * value_dim) // (2 * key_dim)
  let q, k, v = split(mixed, (key_heads * key_dim, key_heads * key_dim, heads * value_dim))
  def unit(y) {
    let rows = reshape(y, time, key_heads, key_dim)
    return rows / sqrt(sum(rows * rows, axis = -1, keep = true) + 1e-6)
  }
  let queries, keys, values = unit(q) * key_dim ** -0.5, unit(k), reshape(v, time, heads, value_dim)
  var fades = exp(w.decay * nn.softplus(transformer.linear(x, w.step)))
  if transformer.is_packed(start) { fades = where(start.positions[:, none] == 0, 0, fades) }
  let rates = sigmoid(transformer.linear(x, w.rate))

  # The heads that share keys are neighbours, unless a .gguf has dealt them out in turn.
  def recall(inputs, memory) {
    let queries, keys, values, fades, rates = inputs
    def head(h) {
      let shared = h % key_heads if model.is_dealt else h // (heads // key_heads)
      return _delta_rule(memory[h], queries[:, shared], keys[:, shared], values[:, h], fades[:, h],
                         rates[:, h])
    }
    let by_head, updated = tabulate(head, heads)
    return permute(by_head, 1, 0, 2), updated
  }
  let recalled = transformer.carry(recall, (queries, keys, values, fades, rates), var cache.memory, start)
  let normed = reshape(nn.rms_norm(recalled, w.norm, model.eps), time, heads * value_dim)
  return transformer.linear(normed * nn.silu(transformer.linear(x, layer.output_gate)),
                            layer.output)
}

def _feed(model, x, layer) {
  if not has(layer, "router") { return transformer.feed(x, layer) }
  let shared = sigmoid(x @ layer.shared.share)[:, none] * transformer.feed(x, layer.shared)
  return transformer.mixture(x, layer, model.chosen) + shared
}

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)
  let rope = transformer.rope(model, transformer.positions(start, time))

  def block(input, layer, var own, _) {
    let y = norm(input, layer.attention_norm)
    let x = input + (transformer.attend(y, layer, var own, start, rope, model.eps)
                     if has(layer, "key") else _delta(model, y, layer, var own, start))
    return x + _feed(model, norm(x, layer.feed_norm), layer)
  }
  return norm(transformer.through(block, model, model.embed[tokens], var cache), model.final_norm)
}

def logits(model, features) = transformer.scores(model, features)

let read, step, read_long = transformer.interface(_forward, logits)
