# What `mgc export` asks of a decoder: its settings, and what it predicts.
import decoder
import nn
import _files
import _rope

# All that its arithmetic depends on besides its weights, under the names of config.json. An export
# must have the same.
def settings(model) {
  def each(name, default) = stack((int(get(x, name, default)) for x in model.layers))
  def rope(x) = (frequencies = x.frequencies, long = get(x, "long_frequencies", 0.0),
                 scale = get(x, "rope_scale", 1.0), short_context = get(x, "short_context", 0))
  return (
    rms_norm_eps = model.eps, max_position_embeddings = model.positions,
    head_dim = 2 * len(model.far.frequencies) if has(model, "far") else model.head_dim,
    sliding_window = each("window", 0), layer_types = each("is_local", false),
    no_rope_layers = each("skips_rope", false), num_kv_shared_layers = each("shares", -1),
    rope_parameters = rope(get(model, "far", model)),
    rope_local_base_freq = get(model, "near.frequencies", 0.0),
    num_experts_per_tok = get(model, "chosen", 0), norm_topk_prob = get(model, "normalised", true),
    query_pre_attn_scalar = get(model, "scale", 0.0), swiglu_limit = get(model, "limit", 0.0),
    swiglu_alpha = get(model, "alpha", 0.0), attn_logit_softcapping = get(model, "score_cap", 0.0),
    final_logit_softcapping = get(model, "logit_cap", 0.0),
    linear_key_head_dim = get(model, "key_dim", 0))
}

# What a folder's frequencies were made from, for its global layers and for any local ones.
def ropes(model, source) {
  let whole = _files.config(source)
  let files = (source = source, config = get(whole, "text_config", whole), family = model.family,
               is_gguf = false, head_dim = model.head_dim, positions = model.positions)
  return _rope.settings(files), _rope.local_settings(files)
}

# Reads the first `known` of the ids, and draws the rest. Gives them all, and the log probabilities
# of what follows each.
def continued(model, given: int[length], known) {
  var cache, ids = decoder.new_cache(model, length, "f32"), given
  var predictions = zeros(length, size(model.embed, 0))
  var start, end = int(0), known
  while start < length {
    let features, longer = decoder.read(model, cache, ids[start:end], start)
    cache = longer
    predictions[start:end] = nn.log_softmax(decoder.logits(model, features))
    if end < length { ids[end] = nn.sample(predictions[end - 1]) }
    start, end = end, end + 1
  }
  return ids, predictions
}

# The mean KL divergence of the model's predictions from `p`, which `continued` gave for the ids.
def divergence(model, ids: int[length], p) {
  let features, _ = decoder.read(model, decoder.new_cache(model, length, "f32"), ids, 0)
  return sum(exp(p) * (p - nn.log_softmax(decoder.logits(model, features)))) / length
}
