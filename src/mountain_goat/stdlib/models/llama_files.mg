# From the files that Llama models are published in, to the one record that llama.mg describes.
# Whatever would need other arithmetic is refused while compiling.
import _files
import _keys

let _require = _files.require

# Keys of config.json that are applied or checked below, and those that do not affect inference.
let _APPLIED = (
  "model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
  "num_key_value_heads", "head_dim", "hidden_act", "rms_norm_eps", "max_position_embeddings",
  "tie_word_embeddings", "attention_bias", "mlp_bias", "rope_theta", "rope_scaling",
  "rope_parameters", "sliding_window", "use_sliding_window", "max_window_layers", "layer_types")
let _IGNORED = (
  "architectures", "vocab_size", "dtype", "torch_dtype", "initializer_range", "attention_dropout",
  "hidden_dropout", "pretraining_tp", "gradient_checkpointing", "max_sequence_length", "seq_length",
  "model_max_length", "tokenizer_class", "unk_token_id", "sep_token_id", "id2label", "label2id",
  "return_dict", "torchscript", "use_bfloat16", "tf_legacy_loss", "chunk_size_feed_forward",
  "is_decoder", "model_name", "is_llama_config", "transformers.js_config", "unsloth_fixed")

# Features of other families, each with the value that turns it off.
let _OFF = (
  is_causal = true, is_encoder_decoder = false, add_cross_attention = false, alibi = false,
  tie_encoder_decoder = false, rope_interleaved = false, rope_traditional = false,
  use_mrope = false, partial_rotary_factor = 1, embedding_multiplier = 1, residual_multiplier = 1,
  logits_scaling = 1, logit_scale = 1, scale_emb = 1, bias = false)
let _ROPE = ("rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor",
             "original_max_position_embeddings")

def _is_gguf(source) = ends_with(source, ".gguf")

def _check_family(source, family) {
  _require(family == "llama" or family == "qwen2", source,
           "its architecture is {family}, where llama and qwen2 are known")
}

def _frequencies(theta, head_dim) = theta ** (-2 * arange(head_dim // 2) / head_dim)

# Llama 3's RoPE scaling divides the low frequencies, keeps the high ones, and blends those between.
def _llama3_scaled(frequencies, rope) {
  let periods = frequencies * rope.original_max_position_embeddings / (2 * pi)
  let ramp = (periods - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor)
  let kept = minimum(maximum(ramp, 0), 1)
  return frequencies * (kept + (1 - kept) / rope.factor)
}

def _linear(x) = (weight = x.weight, bias = x.bias) if has(x, "bias") else (weight = x.weight)

# Refuse unused tensors and unexpected shapes, since either means another architecture.
def _checked(network, source, unused, width, heads, kv_heads, inner) {
  _require(unused == 0, source, "it has tensors that are no part of a Llama")
  _require(heads % kv_heads == 0, source, "its {heads} heads cannot share {kv_heads} of keys")
  def expect(name, x, rows, columns) {
    _require(size(x, 0) == rows and size(x, 1) == columns, source,
             "its {name} matrix is {size(x, 0)}x{size(x, 1)}, but its config says {rows}x{columns}")
  }
  let head_dim = 2 * size(network.frequencies, 0)
  expect("embedding", network.embed, size(network.unembed, 0), width)
  for x in network.layers {
    expect("query", x.query.weight, heads * head_dim, width)
    expect("key", x.key.weight, kv_heads * head_dim, width)
    expect("value", x.value.weight, kv_heads * head_dim, width)
    expect("gate", x.gate.weight, inner, width)
  }
  return network
}

def _config(source) {
  let config = _files.config(source)
  _check_family(source, get(config, "model_type", "unnamed"))
  return config
}

def _header(source) {
  _require(found(source), source, "there is no such file")
  let header = metadata(source)
  _require(get(header, "split.count", 1) <= 1, source, "it is one part of several")
  _check_family(source, get(header, "general.architecture", "unnamed"))
  return header
}

def _from_folder(source, weights) {
  let config = _config(source)
  let activation = get(config, "hidden_act", "silu")
  _require(activation == "silu", source, "its activation is {activation}, not silu")
  _require(not get(config, "use_sliding_window", false), source, "it attends in a sliding window")
  let positions = get(config, "max_position_embeddings", 2048)
  _require(config.model_type == "qwen2" or get(config, "sliding_window", positions) >= positions,
           source, "it attends in a sliding window")
  for kind in get(config, "layer_types", ("full_attention",)) {
    _require(kind == "full_attention", source, "its layer_types include {kind}")
  }
  _require(not found(_files.path(source, "adapter_config.json")), source,
           "its adapter_config.json asks for an adapter; merge that into the weights")
  _require(get(config, "quantization_config", none) == none, source, "it is quantised; try a .gguf")
  _keys.check(source, "config.json", config,
              (_APPLIED, _IGNORED, _keys.SAMPLING, _keys.GENERATION_IGNORED),
              (_OFF, _keys.GENERATION_OFF))
  let rope = get(config, "rope_scaling", get(config, "rope_parameters", none))
  let scaling = get(rope, "rope_type", get(rope, "type", "default"))
  _require(scaling == "default" or scaling == "llama3", source, "its rope scaling is {scaling}")
  _keys.check(source, "config.json", rope, _ROPE, (_OFF,))

  let w = _files.stored_as(_files.tensors(source), weights)
  _require(has(w, "model"), source, "its tensors are not named as a Llama's are")
  _require(len(w.model.layers) == config.num_hidden_layers, source,
           "it has {len(w.model.layers)} layers, but its config says {config.num_hidden_layers}")
  _require(has(w, "lm_head") or get(config, "tie_word_embeddings", false), source,
           "it has no lm_head, yet its embeddings are not tied")
  let heads = config.num_attention_heads
  let head_dim = get(config, "head_dim", config.hidden_size // heads)
  let plain = _frequencies(get(rope, "rope_theta", get(config, "rope_theta", 1e4)), head_dim)
  def layer(x) = (
    attention_norm = x.input_layernorm.weight, feed_norm = x.post_attention_layernorm.weight,
    query = _linear(x.self_attn.q_proj), key = _linear(x.self_attn.k_proj),
    value = _linear(x.self_attn.v_proj), output = _linear(x.self_attn.o_proj),
    gate = _linear(x.mlp.gate_proj), up = _linear(x.mlp.up_proj), down = _linear(x.mlp.down_proj))
  let network = (
    embed = w.model.embed_tokens.weight,
    unembed = get(w, "lm_head", w.model.embed_tokens).weight,
    layers = (layer(x) for x in w.model.layers),
    final_norm = w.model.norm.weight,
    frequencies = _llama3_scaled(plain, rope) if scaling == "llama3" else plain,
    interleaved = false,
    eps = get(config, "rms_norm_eps", 1e-6),
    positions = positions)
  let first = network.layers[0]
  for key, linear in (("attention_bias", first.output), ("mlp_bias", first.gate)) {
    let is_biased = has(linear, "bias")
    _require(config.model_type == "qwen2" or get(config, key, is_biased) == is_biased, source,
             "its tensors disagree with its {key}")
  }
  # Old files keep a copy of the frequencies in each layer.
  let copies = len(w.model.layers) * int(has(w.model.layers[0].self_attn, "rotary_emb"))
  let used = len(leaves(network.layers)) + 2 + int(has(w, "lm_head")) + copies
  return _checked(network, source, len(leaves(w)) - used, config.hidden_size, heads,
                  get(config, "num_key_value_heads", heads), config.intermediate_size)
}

def _check_header_keys(source, config) {
  def check(given, known, off = ()) { _keys.check(source, "header", given, known, (off,)) }
  check(config, ("block_count", "context_length", "embedding_length", "feed_forward_length",
                 "vocab_size", "expert_count", "expert_used_count", "attention", "rope"),
        (logit_scale = 0, embedding_scale = 0, residual_scale = 0, attn_logit_softcapping = 0,
         final_logit_softcapping = 0, use_parallel_residual = false))
  check(config.attention, ("head_count", "head_count_kv", "key_length", "value_length",
                           "layer_norm_rms_epsilon", "sliding_window"),
        (causal = true, scale = 0, clamp_kqv = 0, max_alibi_bias = 0))
  let rope = get(config, "rope", none)
  check(rope, ("freq_base", "dimension_count", "scale_linear", "scaling"))
  check(get(rope, "scaling", none), ("type", "factor", "original_context_length", "finetuned"),
        (attn_factor = 1))
}

def _from_gguf(source, weights) {
  let header = _header(source)
  let family = header.general.architecture
  let config = header[family]
  let rope = get(config, "rope", none)
  let scaling = get(rope, "scaling", none)
  let kind = get(scaling, "type", "none")
  _require(kind == "none", source, "its rope scaling is {kind}")
  let factor = get(scaling, "factor", get(rope, "scale_linear", 1))
  _require(factor == 1 or factor == 0, source, "its rope is scaled by a factor")
  _require(get(config, "expert_count", 0) == 0, source, "it is a mixture of experts")
  let window = get(config.attention, "sliding_window", 0)
  _require(window == 0 or window >= config.context_length, source, "it attends in a sliding window")
  _check_header_keys(source, config)

  let w = _files.stored_as(load(source), weights)
  let depth = len(w.blk) if has(w, "blk") else 0
  _require(depth == config.block_count, source,
           "it has {depth} layers, but its config says {config.block_count}")
  let heads = config.attention.head_count
  let head_dim = get(config.attention, "key_length", config.embedding_length // heads)
  _require(get(rope, "dimension_count", head_dim) == head_dim, source,
           "its rope covers only a part of each head")
  let plain = _frequencies(get(rope, "freq_base", 1e4), head_dim)
  def layer(x) = (
    attention_norm = x.attn_norm.weight, feed_norm = x.ffn_norm.weight,
    query = _linear(x.attn_q), key = _linear(x.attn_k), value = _linear(x.attn_v),
    output = _linear(x.attn_output),
    gate = _linear(x.ffn_gate), up = _linear(x.ffn_up), down = _linear(x.ffn_down))
  let network = (
    embed = w.token_embd.weight,
    unembed = get(w, "output", w.token_embd).weight,
    layers = (layer(x) for x in w.blk),
    final_norm = w.output_norm.weight,
    frequencies = plain / w.rope_freqs.weight if has(w, "rope_freqs") else plain,
    interleaved = family == "llama",  # Its rows are reordered in a .gguf. Qwen2's are not.
    eps = config.attention.layer_norm_rms_epsilon,
    positions = config.context_length)
  let used = len(leaves(network.layers)) + 2 + int(has(w, "output")) + int(has(w, "rope_freqs"))
  return _checked(network, source, len(leaves(w)) - used, config.embedding_length, heads,
                  get(config.attention, "head_count_kv", heads), config.feed_forward_length)
}

def model(source, weights) {
  return _from_gguf(source, weights) if _is_gguf(source) else _from_folder(source, weights)
}

# Add the token that closes a turn to the `listed` end tokens, since files may leave it out. It must
# be in angle brackets or special, which it is if its spelling, as plain text, gives other ids.
def _language(tok, template, listed) {
  let closing = concat((encode(tok, template.after_answer, 64, wrap = false), int([-1])))[0]
  let typed = encode(tok, "{decode(tok, closing)}", 64, wrap = false, truncate = true)
  let spelling = concat((int([0]), bytes(decode(tok, closing)), int([0])))
  let is_tag = all(stack((spelling[1], spelling[-2])) == int([60, 62]))  # In angle brackets.
  let ends = stack(leaves((listed, where(any(typed == closing) and not is_tag, -1, closing))))
  return (tokenizer = tok, template = template, ends = ends)
}

# What a conversation needs: the `tokenizer`, the chat `template`, and the ids that `end` an answer.
def language(source) {
  let base = "it has no chat template, as is usual for a base model; try an Instruct one"
  if _is_gguf(source) {
    let given = get(_header(source), "tokenizer", none)
    _require(has(given, "chat_template"), source, base)
    let names = ("eos_token_id", "eot_token_id", "eom_token_id")
    let tok = tokenizer(source)
    return _language(tok, chat_template(source), (get(given.ggml, name, -1) for name in names))
  }
  let config = _config(source)
  let path = _files.either(source, "chat_template.jinja", "tokenizer_config.json")
  if ends_with(path, ".json") { _require(has(load(path), "chat_template"), source, base) }
  let settings = load(_files.either(source, "generation_config.json", "config.json"))
  return _language(_files.load_tokenizer(source), chat_template(path),
                   get(settings, "eos_token_id", get(config, "eos_token_id", -1)))
}
