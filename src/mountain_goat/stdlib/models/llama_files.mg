# From the files that Llama models are published in, to the one record that llama.mg describes.
# Whatever would need other arithmetic is refused while compiling.

def _or(record, name, otherwise) {
  if not has(record, name) { return otherwise }
  return otherwise if record[name] == none else record[name]
}

def _require(holds, source, complaint) {
  if not holds { refuse("cannot run {source}: {complaint}") }
}

def _is_gguf(source) = ends_with(source, ".gguf")

# One of the files of a folder, or else of a model on the hub.
def _file(source, name) = "{source}/{name}" if found(source) else "hf://{source}/{name}"

def _check_family(source, family) {
  _require(family == "llama" or family == "qwen2", source,
           "its architecture is {family}, where llama and qwen2 are known")
}

def _frequencies(theta, part) = theta ** (-2 * arange(part // 2) / part)

# Llama 3 slows the long waves, leaves the short ones, and blends those between.
def _stretched(frequencies, rope) {
  let turns = frequencies * rope.original_max_position_embeddings / (2 * pi)
  let ramp = (turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor)
  let kept = minimum(maximum(ramp, 0), 1)
  return frequencies * (kept + (1 - kept) / rope.factor)
}

def _in_format(tensors, weights) = tensors if weights == "stored" else narrow(tensors, weights)

def _from_folder(source, weights) {
  let config = load(_file(source, "config.json"))
  _check_family(source, _or(config, "model_type", "unnamed"))
  let activation = _or(config, "hidden_act", "silu")
  _require(activation == "silu", source, "its activation is {activation}, not silu")
  _require(not _or(config, "use_sliding_window", false), source, "it attends in a sliding window")
  _require(_or(config, "quantization_config", none) == none, source, "it is quantised; try a .gguf")
  let rope = _or(config, "rope_scaling", _or(config, "rope_parameters", config))
  let scaling = _or(rope, "rope_type", _or(rope, "type", "default"))
  _require(scaling == "default" or scaling == "llama3", source, "its rope scaling is {scaling}")
  _require(_or(rope, "partial_rotary_factor", _or(config, "partial_rotary_factor", 1)) == 1, source,
           "it turns only a part of each head")

  let single = _file(source, "model.safetensors")
  let w = _in_format(load(single if found(single) else "{single}.index.json"), weights)
  _require(len(w.model.layers) == config.num_hidden_layers, source,
           "it has {len(w.model.layers)} layers, but its config says {config.num_hidden_layers}")
  let part = _or(config, "head_dim", config.hidden_size // config.num_attention_heads)
  let plain = _frequencies(_or(rope, "rope_theta", _or(config, "rope_theta", 1e4)), part)
  let is_tied = _or(config, "tie_word_embeddings", false) and not has(w, "lm_head")
  def layer(x) = (
    attention_norm = x.input_layernorm.weight, feed_norm = x.post_attention_layernorm.weight,
    query = x.self_attn.q_proj, key = x.self_attn.k_proj, value = x.self_attn.v_proj,
    output = x.self_attn.o_proj, gate = x.mlp.gate_proj, up = x.mlp.up_proj, down = x.mlp.down_proj)
  return (
    embed = w.model.embed_tokens.weight,
    unembed = w.model.embed_tokens.weight if is_tied else w.lm_head.weight,
    layers = (layer(x) for x in w.model.layers),
    final_norm = w.model.norm.weight,
    frequencies = _stretched(plain, rope) if scaling == "llama3" else plain,
    interleaved = false,
    eps = _or(config, "rms_norm_eps", 1e-6),
    positions = _or(config, "max_position_embeddings", 2048))
}

def _from_gguf(source, weights) {
  let header = metadata(source)
  let family = _or(_or(header, "general", none), "architecture", "unnamed")
  _check_family(source, family)
  let config = header[family]
  let rope = _or(config, "rope", none)
  let scaling = _or(_or(rope, "scaling", none), "type", "none")
  _require(scaling == "none", source, "its rope scaling is {scaling}")
  let stretch = _or(_or(rope, "scaling", none), "factor", _or(rope, "scale_linear", 1))
  _require(stretch == 1 or stretch == 0, source, "its rope scaling is linear")
  _require(_or(config, "expert_count", 0) == 0, source, "it is a mixture of experts")

  let w = _in_format(load(source), weights)
  _require(len(w.blk) == config.block_count, source,
           "it has {len(w.blk)} layers, but its header says {config.block_count}")
  let part = size(w.blk[0].attn_q.weight, 0) // config.attention.head_count
  _require(_or(rope, "dimension_count", part) == part, source, "it turns only a part of each head")
  let plain = _frequencies(_or(rope, "freq_base", 1e4), part)
  def layer(x) = (
    attention_norm = x.attn_norm.weight, feed_norm = x.ffn_norm.weight,
    query = x.attn_q, key = x.attn_k, value = x.attn_v,
    output = x.attn_output, gate = x.ffn_gate, up = x.ffn_up, down = x.ffn_down)
  return (
    embed = w.token_embd.weight,
    unembed = _or(w, "output", w.token_embd).weight,
    layers = (layer(x) for x in w.blk),
    final_norm = w.output_norm.weight,
    frequencies = plain / w.rope_freqs.weight if has(w, "rope_freqs") else plain,
    interleaved = family == "llama",  # Its rows are reordered in a .gguf. Qwen2's are not.
    eps = config.attention.layer_norm_rms_epsilon,
    positions = config.context_length)
}

def model(source, weights) {
  return _from_gguf(source, weights) if _is_gguf(source) else _from_folder(source, weights)
}

# What a conversation needs: the `tokenizer`, the chat `template`, and the ids that `end` an answer.
def language(source) {
  if _is_gguf(source) {
    let ids = metadata(source).tokenizer.ggml
    let ends = (_or(ids, name, -1) for name in ("eos_token_id", "eot_token_id", "eom_token_id"))
    return (tokenizer = tokenizer(source), template = chat_template(source), ends = ends)
  }
  def first_of(name, other) = _file(source, name if found(_file(source, name)) else other)
  let settings = load(first_of("generation_config.json", "config.json"))
  return (
    tokenizer = tokenizer(_file(source, "tokenizer.json")),
    template = chat_template(first_of("chat_template.jinja", "tokenizer_config.json")),
    ends = leaves(_or(settings, "eos_token_id", -1)))
}
