# Reading a decoder's folder or .gguf: what all families have in common. Whatever would need other
# arithmetic is refused while compiling.
import _files
import _keys

# Keys of config.json that are applied or checked here, and those that do not affect inference.
let _APPLIED = (
  "model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
  "num_key_value_heads", "head_dim", "hidden_act", "rms_norm_eps", "max_position_embeddings",
  "tie_word_embeddings", "attention_bias", "mlp_bias", "rope_theta", "rope_scaling",
  "rope_parameters", "partial_rotary_factor", "original_max_position_embeddings", "sliding_window",
  "layer_types", "num_experts", "num_local_experts", "num_experts_per_tok", "moe_intermediate_size")
let _IGNORED = (
  "architectures", "vocab_size", "dtype", "torch_dtype", "initializer_range", "attention_dropout",
  "hidden_dropout", "pretraining_tp", "gradient_checkpointing", "max_sequence_length", "seq_length",
  "model_max_length", "tokenizer_class", "unk_token_id", "sep_token_id", "id2label", "label2id",
  "return_dict", "torchscript", "use_bfloat16", "tf_legacy_loss", "chunk_size_feed_forward",
  "is_decoder", "model_name", "is_llama_config", "transformers.js_config", "unsloth_fixed",
  "problem_type", "finetuning_task", "task_specific_params", "num_labels", "name_or_path",
  "output_router_logits", "router_aux_loss_coef")

# Features of other families, each with the value that turns it off.
let _OFF = (
  is_causal = true, is_encoder_decoder = false, add_cross_attention = false, alibi = false,
  tie_encoder_decoder = false, rope_interleaved = false, rope_traditional = false,
  use_mrope = false, embedding_multiplier = 1, residual_multiplier = 1,
  logits_scaling = 1, logit_scale = 1, scale_emb = 1, bias = false)

# The first of these parts that a tree has, or none.
def optional(x, paths) {
  return fold((found, path) => get(x, path, none) if found == none else found, none, paths)
}

def is_gguf(source) = ends_with(source, ".gguf")

def header(source) {
  _files.require(found(source), source, "there is no such file")
  return metadata(source)
}

# As its files name it. Of a model that also sees pictures, only the text part is run.
def family(source) {
  if is_gguf(source) { return get(header(source), "general.architecture", "unnamed") }
  let _ = _files.holds(source, "config.json")  # A mistyped name is reported by this file.
  _files.require(not _files.holds(source, "adapter_config.json"), source,
                 "it has an adapter_config.json; give it as adapter=, and its base as model=")
  return get(_files.config(source), "model_type", "unnamed")
}

def _from_folder(source, keys, defaults) {
  def require(holds, complaint) { _files.require(holds, source, complaint) }
  let whole = _files.config(source)
  let given = get(whole, "text_config", whole)
  let method = get(whole, "quantization_config.quant_method", "an unnamed method")
  require(get(whole, "quantization_config", none) == none,
          "it is quantised by {method}; try a .gguf of it, which runs as it is stored")
  _keys.check(source, "config.json", given,
              (_APPLIED, _IGNORED, keys, _keys.SAMPLING, _keys.GENERATION_IGNORED),
              (_OFF, _keys.GENERATION_OFF))
  let config, all = (...defaults, ...given), _files.tensors(source)
  let w = optional((...all, bare = all), ("language_model.model", "model.language_model",
                                          "language_model", "model", "bare"))
  require(has(w, "layers") and has(w, "embed_tokens"),
          "its tensors are not named as a decoder's are")
  # A bare base model, as embedders are saved, needs no head.
  let is_tied = get(config, "tie_word_embeddings", get(whole, "tie_word_embeddings", false))
  let head = optional(all, ("lm_head", "language_model.lm_head"))
  require(head != none or is_tied or not has(all, "model"),
          "it has no lm_head, yet its embeddings are not tied")
  let ours = len(leaves(w)) if has(whole, "text_config") else len(leaves(all)) - int(head != none)
  let heads = config.num_attention_heads
  return (
    config = config, layers = w.layers, embed = w.embed_tokens.weight, tensors = w,
    unembed = get(head, "weight", w.embed_tokens.weight if is_tied else none),
    final_norm = get(w, "norm", get(w, "embedding_norm", none)).weight,
    others = ours - len(leaves(w.layers)) - 2, depth = config.num_hidden_layers,
    width = config.hidden_size, heads = heads, kv_heads = get(config, "num_key_value_heads", heads),
    head_dim = get(config, "head_dim", config.hidden_size // heads),
    eps = get(config, "norm_eps", get(config, "rms_norm_eps", 1e-6)),
    positions = get(config, "max_position_embeddings", 2048),
    inner = get(config, "intermediate_size", none),
    chosen = get(config, "num_experts_per_tok", get(config, "top_k_experts", 0)))
}

def _from_gguf(source, keys) {
  let config, w = header(source)[family(source)], load(source)
  def check(given, known, off = ()) { _keys.check(source, "header", given, (known, keys), (off,)) }
  _files.require(not has(get(header(source), "prism", none), "hadamard"), source,
                 "its weights are folded with a Hadamard transform (prism.hadamard)")
  check(config, ("block_count", "context_length", "embedding_length", "feed_forward_length",
                 "vocab_size", "expert_count", "expert_used_count", "expert_feed_forward_length",
                 "attention", "rope", "pooling_type"),
        (logit_scale = 0, embedding_scale = 0, residual_scale = 0, attn_logit_softcapping = 0,
         final_logit_softcapping = 0, use_parallel_residual = false))
  check(config.attention, ("head_count", "head_count_kv", "key_length", "value_length",
                           "layer_norm_rms_epsilon", "sliding_window"),
        (causal = true, scale = 0, clamp_kqv = 0, max_alibi_bias = 0))
  let heads = config.attention.head_count
  let rope = ("rope_freqs", "rope_factors_long", "rope_factors_short")
  let claimed = fold((n, name) => n + int(has(w, name)), 2, ("output", ...rope))
  # Any last layers that guess further tokens are no part of the model itself.
  let blocks, depth = get(w, "blk", ()), config.block_count - get(config, "nextn_predict_layers", 0)
  return (
    layers = blocks[:depth] if len(blocks) == config.block_count else blocks, depth = depth,
    config = config, embed = w.token_embd.weight, tensors = w,
    unembed = get(w, "output", w.token_embd).weight,
    final_norm = get(w, "output_norm", get(w, "token_embd_norm", none)).weight,
    others = len(leaves(w)) - len(leaves(blocks)) - claimed, width = config.embedding_length,
    # There may be a count for each layer, which is 0 in those that do not attend.
    heads = heads, kv_heads = fold(maximum, 0, leaves(get(config.attention, "head_count_kv",
                                                          heads))),
    head_dim = get(config.attention, "key_length", config.embedding_length // heads),
    eps = config.attention.layer_norm_rms_epsilon, positions = config.context_length,
    inner = get(config, "feed_forward_length", none), chosen = get(config, "expert_used_count", 0))
}

# The settings that all families have under one set of names, with the `config` or header and the
# `layers` as the files have them. `keys` are the family's own, and `defaults` are for config.json.
def open(source, families, keys, defaults = ()) {
  let name = family(source)
  _files.require(_files.is_among(name, families), source,
                 "its architecture is {name}, which this module does not run; try decoder")
  let files = _from_gguf(source, keys) if is_gguf(source) else _from_folder(source, keys, defaults)
  _files.require(len(files.layers) == files.depth, source,
                 "it has {len(files.layers)} layers, but its config says {files.depth}")
  _files.require(files.heads % files.kv_heads == 0, source,
                 "its {files.heads} heads cannot share {files.kv_heads} of keys")
  return (...files, source = source, family = name, is_gguf = is_gguf(source))
}

def require_activation(files, wanted, key = "hidden_act") {
  let given = get(files.config, key, wanted)
  _files.require(given == wanted, files.source, "its activation is {given}, not {wanted}")
}

# None if there is no window, or if it spans all positions.
def window(files, default = none) {
  let config = files.config
  let usual = get(config, "attention.sliding_window", default)
  let given = config.sliding_window if has(config, "sliding_window") else usual
  if given == none { return none }
  return given if 0 < given and given < files.positions else none
}

# For each layer, whether it attends in a window. Without `layer_types`, each `period`th does not.
def are_sliding(files, period = 1) {
  let pattern = get(files.config, "attention.sliding_window_pattern", period)
  if kind(pattern) == "tuple" { return pattern }
  if get(files.config, "layer_types", none) == none {
    return ((i + 1) % pattern != 0 for i in range(files.depth))
  }
  let types = files.config.layer_types
  _files.require(len(types) == files.depth, files.source,
                 "its layer_types are not one for each layer")
  for type in types {
    _files.require(type == "full_attention" or type == "sliding_attention", files.source,
                   "its layer_types include {type}")
  }
  return (type == "sliding_attention" for type in types)
}

def part(x, paths) {
  if optional(x, paths) == none { refuse("cannot run this model: a layer lacks its {paths[0]}") }
  return optional(x, paths)
}

def linear(x) = (weight = x.weight, bias = x.bias) if has(x, "bias") else (weight = x.weight)

# A convolution of each feature by itself, as [length, width].
def taps(weight) = transpose(reshape(weight, size(weight, 0), -1))

# One linear layer as several, with so many outputs each.
def rows_of(x, sizes) = (
  unflatten(x, parts) for parts in zip(...(split(y, sizes, 0) for y in leaves(x))))

def _expect(files, name, x, rows) {
  let shown = "{size(x, 0)}x{size(x, 1)}"
  _files.require(size(x, 0) == rows and size(x, 1) == files.width, files.source,
                 "its {name} matrix is {shown}, but its config says {rows}x{files.width}")
}

def _expect_bias(files, key, layer) {
  let is_biased = has(layer, "bias")
  _files.require(files.family == "qwen2" or get(files.config, key, is_biased) == is_biased,
                 files.source, "its tensors disagree with its {key}")
}

def norms(x) = (
  attention_norm = part(x, ("input_layernorm", "operator_norm", "attn_norm")).weight,
  feed_norm = part(x, ("pre_feedforward_layernorm", "ffn_norm", "post_attention_layernorm",
                       "post_attention_norm")).weight)

# A layer's attention, as `transformer.attend` wants it, with those of its three projections that
# are `wanted`. Phi keeps the three in one.
def attention(files, x, has_norms, is_gated = false, wanted = ("q", "k", "v")) {
  let q, kv = files.heads * files.head_dim * (1 + int(is_gated)), files.kv_heads * files.head_dim
  let joint = optional(x, ("self_attn.qkv_proj", "attn_qkv"))
  def projection(n, name, i) {
    let y = (linear(part(x, ("self_attn.{n}_proj", "attn_{n}"))) if joint == none
             else rows_of(linear(joint), (q, kv, kv))[i])
    _expect(files, name, y.weight, (q, kv, kv)[i])
    return y
  }
  let output = linear(part(x, ("self_attn.o_proj", "self_attn.out_proj", "attn_output")))
  _expect_bias(files, "attention_bias", output)
  def gain(n) = part(x, ("self_attn.{n}_norm", "self_attn.{n}_layernorm", "attn_{n}_norm")).weight
  let has_key, has_value = (_files.is_among(n, wanted) for n in ("k", "v"))
  return (
    query = projection("q", "query", 0), ...((key = projection("k", "key", 1)) if has_key else ()),
    ...((value = projection("v", "value", 2)) if has_value else ()), output = output,
    ...((query_norm = gain("q")) if has_norms else ()),
    ...((key_norm = gain("k")) if has_norms and has_key else ()),
    ...((is_gated = true) if is_gated else ()))
}

# Files may have the experts one by one or stacked, and then perhaps with the gate and up joined.
def experts(x) {
  let given = optional(x, ("mlp.experts", "experts"))
  def all(name) {
    if has(x, "ffn_{name}_exps") { return linear(x["ffn_{name}_exps"]) }
    if kind(given) == "tuple" { return stack((linear(each["{name}_proj"]) for each in given)) }
    return (weight = part(given, ("{name}_proj",)))
  }
  if has(x, "ffn_gate_up_exps") or has(given, "gate_up_proj") {
    return (gate_up = all("gate_up"), down = all("down"))
  }
  return (gate = all("gate"), up = all("up"), down = all("down"))
}

# As `transformer.feed` wants it, `inner` wide unless that is none. Phi joins the gate and the up.
def dense(files, x, inner = none) {
  let gate = optional(x, ("mlp.gate_proj", "feed_forward.w1", "ffn_gate"))
  let up = linear(part(x, ("mlp.up_proj", "feed_forward.w3", "mlp.gate_up_proj", "ffn_up")))
  let down = linear(part(x, ("mlp.down_proj", "feed_forward.w2", "ffn_down")))
  let both = rows_of(up, 2) if gate == none else (linear(gate), up)
  _expect(files, "gate", both[0].weight, size(down.weight, 1) if inner == none else inner)
  _expect_bias(files, "mlp_bias", down)
  return (gate = both[0], up = both[1], down = down)
}

# As `transformer.feed` wants it, or as `transformer.mixture` does.
def feed(files, x) {
  let router = optional(x, ("mlp.gate", "ffn_gate_inp"))
  if router == none { return dense(files, x, files.inner) }
  return (router = linear(router), experts = experts(x))
}

def _elements(x) = fold((n, leaf) => n + size(leaf) * int(rank(leaf) > 0), 0, leaves(x))

# The model's record, once the family has made its `layers` and any `more` fields. Tensors that they
# left out would mean some other arithmetic, unless they are among a layer's `unused`. The few small
# ones that steer, such as a router, keep their precision.
def finished(files, layers, weights, more = (), unused = (x, made) => ()) {
  def require(holds) {
    _files.require(holds, files.source, "it has tensors that are no part of a {files.family}")
  }
  require(files.others == len(leaves(more)))
  # Old files keep a copy of RoPE's frequencies in each layer.
  for made, x in zip(layers, files.layers) {
    let spare = (get(x, "self_attn.rotary_emb", ()), unused(x, made))
    require(_elements(made) + _elements(spare) == _elements(x))
    _files.require(files.chosen > 0 or not has(made, "router"), files.source,
                   "it does not say how many experts a token goes through")
  }
  _expect(files, "embedding", files.embed, size(get(files, "unembed", files.embed), 0))
  let head = () if files.unembed == none else (unembed = files.unembed)
  let narrowed = _files.stored_as((embed = files.embed, ...head, ...more, layers = layers), weights)
  def steering(x) = (...((router = x.router) if has(x, "router") else ()),
                     ...((exact = x.exact) if has(x, "exact") else ()))
  return (...narrowed, layers = ((...x, ...steering(y)) for x, y in zip(narrowed.layers, layers)),
          final_norm = files.final_norm, family = files.family, head_dim = files.head_dim,
          eps = files.eps, positions = files.positions,
          ...((chosen = files.chosen) if files.chosen > 0 else ()))
}
