# From the files that Gemma is published in, to the record that gemma.mg describes.
import _decoders
import _files
import _keys
import _rope

let _FOURTH = ("gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text")
let FAMILIES = ("gemma2", "gemma3", "gemma3_text", ..._FOURTH)

# Their own keys in config.json, and in a .gguf's header.
let _KEYS = ("hidden_activation", "final_logit_softcapping", "sliding_window_pattern",
             "use_bidirectional_attention")
let _KEYS_OF_3 = ("query_pre_attn_scalar", "attn_logit_softcapping", "rope_local_base_freq",
                  "sliding_window_size")
let _KEYS_OF_4 = (
  "global_head_dim", "num_global_key_value_heads", "per_layer_config", "attention_k_eq_v",
  "num_kv_shared_layers", "use_double_wide_mlp", "enable_moe_block", "top_k_experts",
  "expert_intermediate_size", "hidden_size_per_layer_input", "vocab_size_per_layer_input",
  "key_length_swa", "value_length_swa", "shared_kv_layers", "embedding_length_per_layer_input")

let _DEFAULTS = (
  hidden_size = 2304, intermediate_size = 9216, num_hidden_layers = 26, num_attention_heads = 8,
  num_key_value_heads = 4, head_dim = 256, query_pre_attn_scalar = 256, sliding_window = 4096,
  tie_word_embeddings = true, max_position_embeddings = 131072)
let _DEFAULTS_OF_2 = (max_position_embeddings = 8192, attn_logit_softcapping = 50,
                      final_logit_softcapping = 30)
let _DEFAULTS_OF_4 = (
  num_hidden_layers = 30, sliding_window = 512, hidden_size_per_layer_input = 256)
let _DEFAULTS_OF_UNIFIED = (
  sliding_window = 1024, max_position_embeddings = 262144, hidden_size_per_layer_input = 0)

def _open(source, keys, defaults) {
  let files = _decoders.open(source, FAMILIES, (_KEYS, keys), (..._DEFAULTS, ...defaults))
  _decoders.require_activation(files, "gelu_pytorch_tanh", "hidden_activation")
  let both_ways = get(files.config, "use_bidirectional_attention", false)
  _files.require(both_ways == "vision" if kind(both_ways) == "string" else not both_ways, source,
                 "its attention is not causal")
  return files
}

def _weight(x, paths) = _decoders.part(x, paths).weight

def _norms(x) = (
  ..._decoders.norms(x),
  attended_norm = _weight(x, ("post_attention_layernorm", "post_attention_norm")),
  fed_norm = _weight(x, ("post_feedforward_layernorm", "post_ffw_norm")))

def _reach(files, slides) {
  let window = _decoders.window(files, _DEFAULTS.sliding_window)
  return (is_local = slides, ...((window = window) if slides and window != none else ()))
}

def _near(files) = _rope.scaled(files, _rope.local_settings(files))

def _second_or_third(source, weights, is_second) {
  let files = _open(source, _KEYS_OF_3, _DEFAULTS_OF_2 if is_second else ())
  let config = files.config
  def gain(x) = x if files.is_gguf else x + 1  # A folder holds each gain less 1.
  def layer(x, slides) {
    let attention = _decoders.attention(files, x, not is_second)
    let of_heads = (() if is_second
                    else (query_norm = attention.query_norm, key_norm = attention.key_norm))
    return (...attention, ..._decoders.dense(files, x, files.inner),
            ...gain((..._norms(x), ...of_heads)), ..._reach(files, slides))
  }
  # A Gemma 3 .gguf that gives no window has no local layers.
  let is_global = files.is_gguf and get(config, "attention.sliding_window", 0) == 0
  let period = 2 if is_second else 1 if is_global else get(config, "sliding_window_pattern", 6)
  let layers = (layer(...each) for each in zip(files.layers, _decoders.are_sliding(files, period)))
  let far = _rope.scaled(files, _rope.settings(files))
  # A .gguf does not say. The models of 27B go by their width, and the rest by a head's size.
  let is_largest = files.depth == (46 if is_second else 62)
  let scalar = get(config, "query_pre_attn_scalar",
                   files.width // files.heads if is_largest else files.head_dim)
  let caps = (..._DEFAULTS_OF_2, ...config) if is_second else config  # Early .ggufs lack them.
  # transformers caps the logits of a Gemma 3 only if it does not also see.
  let sees = files.family == "gemma3" and not files.is_gguf
  return (..._decoders.finished(files, layers, weights), final_norm = gain(files.final_norm),
          near = far if is_second else _near(files), far = far, scale = scalar ** -0.5,
          score_cap = get(caps, "attn_logit_softcapping", none) if is_second else none,
          logit_cap = none if sees else get(caps, "final_logit_softcapping", none))
}

# Gemma 4's heads differ between layers, and its tensors say how.
def _with_heads_of(files, x) {
  let head_dim = len(_weight(x, ("self_attn.q_norm", "attn_q_norm")))
  let key = _decoders.optional(x, ("self_attn.k_proj", "attn_k"))
  return (...files, head_dim = head_dim,
          kv_heads = files.kv_heads if key == none else len(key.weight) // head_dim)
}

def _experts(files, x) = (
  router = _decoders.linear(_decoders.part(x, ("router.proj", "ffn_gate_inp"))),
  router_norm = _decoders.part(x, ("router.scale", "ffn_gate_inp.scale")) * files.width ** -0.5,
  experts = _decoders.experts(x),
  expert_scales = _decoders.part(x, ("router.per_expert_scale", "ffn_down_exps.scale")),
  experts_norm = _weight(x, ("pre_feedforward_layernorm_2", "pre_ffw_norm_2")),
  dense_norm = _weight(x, ("post_feedforward_layernorm_1", "post_ffw_norm_1")),
  mixed_norm = _weight(x, ("post_feedforward_layernorm_2", "post_ffw_norm_2")))

def _embedding_gate(x) = (
  gate = (weight = _weight(x, ("per_layer_input_gate", "inp_gate"))),
  output = (weight = _weight(x, ("per_layer_projection", "proj"))),
  norm = _weight(x, ("post_per_layer_input_norm", "post_norm")))

def _per_layer(w) = (
  embed = _weight(w, ("embed_tokens_per_layer", "per_layer_token_embd")),
  projection = (weight = _weight(w, ("per_layer_model_projection", "per_layer_model_proj"))),
  norm = _weight(w, ("per_layer_projection_norm", "per_layer_proj_norm")))

# Published files have these even in the layers that share another's cache.
def _unused(x, made) {
  let names = ("self_attn.k_proj", "self_attn.v_proj", "self_attn.k_norm", "attn_k", "attn_v",
               "attn_k_norm")
  return () if has(made, "key") else (get(x, name, ()) for name in names)
}

def _fourth(source, weights, is_unified) {
  let files = _open(source, _KEYS_OF_4,
                    (..._DEFAULTS_OF_4, ...(_DEFAULTS_OF_UNIFIED if is_unified else ())))
  let config, overrides = files.config, get(files.config, "per_layer_config", none)
  for name in fields(overrides) {
    _keys.check(source, "per_layer_config", overrides[name], ("head_dim", "num_key_value_heads"))
  }
  let slides = (..._decoders.are_sliding(files, 6)[:-1], false)  # The last layer is always global.
  let own = files.depth - get(config, "num_kv_shared_layers",
                              get(config, "attention.shared_kv_layers", 0))
  def last_own(is_local) = fold((last, i) => i if slides[i] == is_local else last, -1, range(own))
  let has_embeddings = get(config, "hidden_size_per_layer_input",
                           get(config, "embedding_length_per_layer_input", 0)) > 0
  def layer(x, i) {
    _files.require(last_own(slides[i]) >= 0, source, "its layer {i} has no cache to share")
    let has_no_value = (not has(x, "attn_v") and has(x, "attn_k") if files.is_gguf
                        else get(config, "attention_k_eq_v", false) and not slides[i])
    let wanted = ("q",) if i >= own else ("q", "k") if has_no_value else ("q", "k", "v")
    return (
      ..._decoders.attention(_with_heads_of(files, x), x, has_norms = true, wanted = wanted),
      ...((value_norm = 1.0) if i < own else (shares = last_own(slides[i]))),
      ..._decoders.dense(files, x), ..._norms(x), ..._reach(files, slides[i]),
      ...(_experts(files, x) if get(config, "enable_moe_block", has(x, "ffn_gate_inp")) else ()),
      ...((embedding = _embedding_gate(x)) if has_embeddings else ()),
      scale = _decoders.part(x, ("layer_scalar", "layer_output_scale.weight")))
  }
  let layers = (layer(x, i) for i, x in enumerate(files.layers))
  let more = (per_layer = _per_layer(files.tensors)) if has_embeddings else ()
  let near, far = (_with_heads_of(files, files.layers[last_own(x)]) for x in (true, false))
  return (..._decoders.finished(files, layers, weights, more, _unused), near = _near(near),
          far = _rope.scaled(far, _rope.settings(far)), scale = 1.0, score_cap = none,
          logit_cap = get(config, "final_logit_softcapping", none))
}

def model(source, weights) {
  let family = _decoders.family(source)
  if not _files.is_among(family, _FOURTH) {
    return _second_or_third(source, weights, family == "gemma2")
  }
  return _fourth(source, weights, starts_with(family, "gemma4_unified"))
}
