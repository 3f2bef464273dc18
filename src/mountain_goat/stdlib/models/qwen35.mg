# Qwen3.5. Three layers in four are gated delta nets (Yang and others, 2025). In place of a KV cache
# that grows, each of their heads has one matrix, which maps keys to values and is corrected by
# each token.
import nn
import transformer
import _decoders
import _files
import _rope

let FAMILIES = ("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text")
let _KEYS = (
  "linear_conv_kernel_dim", "linear_key_head_dim", "linear_value_head_dim", "linear_num_key_heads",
  "linear_num_value_heads", "shared_expert_intermediate_size", "full_attention_interval",
  "attn_output_gate",
  "mlp_only_layers", "mamba_ssm_dtype", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings")

def _delta_layer(x) = (
  mix_in = _decoders.linear(x.in_proj_qkv), output_gate = _decoders.linear(x.in_proj_z),
  output = _decoders.linear(x.out_proj),
  exact = (taps = _decoders.taps(x.conv1d.weight), rate = _decoders.linear(x.in_proj_b),
           decay = (weight = x.in_proj_a.weight, bias = x.dt_bias), log_decay = x.A_log,
           norm = x.norm.weight))

def _shared_expert(x) = (
  gate = _decoders.linear(x.shared_expert.gate_proj),
  up = _decoders.linear(x.shared_expert.up_proj),
  down = _decoders.linear(x.shared_expert.down_proj), share = x.shared_expert_gate.weight[0])

# Gives a record as llama.mg's. A layer has a `key` if it attends.
def open(source, weights = "stored") {
  let files = _decoders.open(source, FAMILIES, _KEYS,
                             (head_dim = 256, partial_rotary_factor = 0.25))
  _decoders.require_activation(files, "silu")
  # The files hold each gain less 1.
  def attention(x) {
    let parts = _decoders.attention(files, x, has_norms = true, is_gated = true)
    return (...parts, query_norm = parts.query_norm + 1, key_norm = parts.key_norm + 1)
  }
  def layer(x) = (
    ...(_decoders.norms(x) + 1), ..._decoders.feed(files, x),
    ...(_delta_layer(x.linear_attn) if has(x, "linear_attn") else attention(x)),
    ...((shared = _shared_expert(x.mlp)) if has(x.mlp, "shared_expert") else ()))
  return (..._decoders.finished(files, (layer(x) for x in files.layers), weights),
          ..._rope.read(files),
          final_norm = files.final_norm + 1, chosen = files.chosen,
          key_dim = get(files.config, "linear_key_head_dim", 128))
}

def _delta_cache(layer, key_dim) = (
  recent = zeros_like(layer.exact.taps[1:]), count = 0,
  memory = zeros(len(layer.exact.log_decay), key_dim, len(layer.exact.norm)))

def new_cache(model, context, format = "f16") = (
  transformer.kv_cache(layer, model.head_dim, context, format) if has(layer, "key")
  else _delta_cache(layer, model.key_dim)
  for layer in model.layers)

# One head. Its memory fades, and then moves towards giving this value for this key.
def _delta_rule(memory, queries, keys, values: tensor[time, value_dim], fades, rates) {
  var state, recalled = memory, zeros(time, value_dim)
  for t in range(time) {
    let correction = rates[t] * (values[t] - fades[t] * (keys[t] @ state))
    state = fades[t] * state + keys[t][:, none] * correction[none, :]
    recalled[t] = queries[t] @ state
  }
  return recalled, state
}

def _delta(x: tensor[time, width], layer, var cache, start, eps) {
  transformer.advance(var cache, start, time)
  let memory, w = cache.memory, layer.exact
  let heads, key_dim, value_dim = shape(memory)
  let mixed = nn.silu(transformer.causal_conv(transformer.linear(x, layer.mix_in), w.taps,
                                              var cache.recent))
  let key_heads = (size(mixed, 1) - heads * value_dim) // (2 * key_dim)
  let q, k, v = split(mixed, (key_heads * key_dim, key_heads * key_dim, heads * value_dim))
  def unit(y) {
    let rows = reshape(y, time, key_heads, key_dim)
    return rows / sqrt(sum(rows * rows, axis = -1, keep = true) + 1e-6)
  }
  let queries, keys, values = unit(q) * key_dim ** -0.5, unit(k), reshape(v, time, heads, value_dim)
  let fades = exp(-exp(w.log_decay) * nn.softplus(nn.linear(x, w.decay)))
  let rates, group = sigmoid(nn.linear(x, w.rate)), heads // key_heads

  def head(h) = _delta_rule(memory[h], queries[:, h // group], keys[:, h // group], values[:, h],
                            fades[:, h], rates[:, h])
  let recalled, updated = tabulate(head, heads)
  cache.memory = updated
  let normed = reshape(nn.rms_norm(permute(recalled, 1, 0, 2), w.norm, eps), time,
                       heads * value_dim)
  return transformer.linear(normed * nn.silu(transformer.linear(x, layer.output_gate)),
                            layer.output)
}

def _feed(x, layer, chosen) {
  if not has(layer, "router") { return transformer.feed(x, layer) }
  let shared = sigmoid(x @ layer.shared.share)[:, none] * transformer.feed(x, layer.shared)
  return transformer.mixture(x, layer, chosen) + shared
}

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)
  let rope = transformer.rope(model, start + arange(time))

  var x = model.embed[tokens]
  for i, layer in enumerate(model.layers) {
    let y = norm(x, layer.attention_norm)
    x += (transformer.attend(y, layer, var cache[i], start, rope, model.eps) if has(layer, "key")
          else _delta(y, layer, var cache[i], start, model.eps))
    x += _feed(norm(x, layer.feed_norm), layer, model.chosen)
  }
  return norm(x, model.final_norm)
}

def logits(model, features) = features @ transpose(model.unembed)

let read, step, read_long = transformer.interface(_forward, logits)
