# From the files that Llama's relatives are published in, to the one record that llama.mg describes.
import _decoders
import _files
import _rope

let FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3moe", "phi3", "smollm3")

# Their own keys in config.json, and in a .gguf's header.
let _KEYS = ("use_sliding_window", "max_window_layers", "no_rope_layers", "no_rope_layer_interval",
             "norm_topk_prob", "decoder_sparse_step", "mlp_only_layers", "resid_pdrop",
             "embd_pdrop", "rope_pattern", "auto_map", "full_attn_mod", "interpolate_factor",
             "lm_head_bias")

# What transformers takes for a key that config.json leaves out, where that is not as for Llama.
let _QWEN = (max_position_embeddings = 32768, sliding_window = 4096)
let _DEFAULTS = (
  mistral = (max_position_embeddings = 131072, sliding_window = 4096), qwen2 = _QWEN,
  qwen3 = (..._QWEN, head_dim = 128), qwen3_moe = (..._QWEN, num_experts_per_tok = 8),
  phi3 = (max_position_embeddings = 4096, original_max_position_embeddings = 4096,
          rms_norm_eps = 1e-5),
  smollm3 = (max_position_embeddings = 32768, tie_word_embeddings = true))

# Tokens that end an answer without closing a turn. A .gguf seldom lists them, since llama.cpp knows
# them by their spelling.
let _ENDS = ("<|endoftext|>", "<|end_of_text|>", "<eos>", "<|eom_id|>", "<|call|>",
             "<|tool_response>")

def _is(files, families) = _files.is_among(files.family, families)

# A window counts only where the family's own code heeds it. Gives it, and which layers have it.
def _windows(files) {
  let config, is_optional = files.config, _is(files, ("qwen2", "qwen3", "qwen3_moe", "smollm3"))
  let is_on = get(config, "use_sliding_window", false) if is_optional else true
  let window = _decoders.window(files)
  let is_known = files.family == "phi3" or (not files.is_gguf and files.family != "llama")
  _files.require(window == none or is_known, files.source,
                 "it asks for a sliding window, which a {files.family} cannot have here")
  if has(config, "layer_types") {
    let slides = _decoders.are_sliding(files)
    _files.require(is_on or not _files.is_among(true, slides), files.source,
                   "its layer_types include sliding_attention, but use_sliding_window is off")
    let is_alike = is_on and window != none and _is(files, ("phi3", "qwen3_moe"))
    _files.require(not (is_alike and _files.is_among(false, slides)), files.source,
                   "its layer_types include full_attention, but a {files.family} slides in all")
    return window, slides
  }
  _files.require(not is_on or files.family != "smollm3", files.source,
                 "it asks for a sliding window, but has no layer_types")
  let first = get(config, "max_window_layers", 28) if _is(files, ("qwen2", "qwen3")) else 0
  return window, (is_on and i >= first for i in range(files.depth))
}

# SmolLM3 leaves RoPE out of every fourth layer.
def _rotates(files) {
  let config, layers = files.config, range(files.depth)
  if files.family != "smollm3" { return (true for _ in layers) }
  let usual = ((i + 1) % get(config, "no_rope_layer_interval", 4) != 0 for i in layers)
  let given = get(config, "no_rope_layers", get(config, "attention.rope_pattern", usual))
  return (int(given[i]) != 0 for i in layers)
}

def model(source, weights) {
  let files = _decoders.open(source, FAMILIES, _KEYS, get(_DEFAULTS, _decoders.family(source), ()))
  let config, (window, slides) = files.config, _windows(files)
  let rope = _rope.scaled(files, _rope.settings(files), files.family == "phi3", may_be_long = true)
  _decoders.require_activation(files, "silu")
  _files.require(get(config, "expert_count", files.chosen) == 0 or _is(files,
                                                                       ("qwen3_moe", "qwen3moe")),
                 source, "it is a mixture of experts, which a {files.family} cannot be here")
  let has_norms = starts_with(files.family, "qwen3")
  def layer(x, slides, rotates) = (
    ..._decoders.norms(x), ..._decoders.attention(files, x, has_norms), ..._decoders.feed(files, x),
    ...((window = window) if slides and window != none else ()),
    ...((skips_rope = true) if not rotates else ()))
  let layers = (layer(...each) for each in zip(files.layers, slides, _rotates(files)))
  let has_windows = fold((so_far, x) => so_far or has(x, "window"), false, layers)
  _files.require(not (has_windows and has(rope, "long_frequencies")), source,
                 "it has both a sliding window and LongRoPE")
  let is_normalised = get(config, "norm_topk_prob", files.is_gguf)
  return (..._decoders.finished(files, layers, weights), ...rope,
          ...((normalised = is_normalised) if files.chosen > 0 else ()),
          # A .gguf reorders the rows of these two, so that RoPE rotates neighbours.
          interleaved = files.is_gguf and (files.family == "llama" or files.family == "smollm3"))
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
# The template is its constant pieces or, if `whole`, what `encode_chat` takes.
def language(source, whole = false) {
  let base = "it has no chat template, as is usual for a base model; try an Instruct one"
  if _decoders.is_gguf(source) {
    let given = get(_decoders.header(source), "tokenizer", none)
    _files.require(whole or has(given, "chat_template"), source, base)
    let names = ("eos_token_id", "eot_token_id", "eom_token_id")
    let tok, template = tokenizer(source), chat_template(source, whole)
    def lone(ids) = where(len(ids) == 1, sum(ids), -1)
    return _language(tok, template, ((get(given.ggml, name, -1) for name in names),
                                     (lone(encode(tok, x, 64, wrap = false)) for x in _ENDS)))
  }
  let config = _files.config(source)
  let path = _files.either(source, "chat_template.jinja", "tokenizer_config.json")
  if ends_with(path, ".json") and not whole {
    _files.require(has(load(path), "chat_template"), source, base)
  }
  let settings = load(_files.either(source, "generation_config.json", "config.json"))
  return _language(_files.load_tokenizer(source), chat_template(path, whole),
                   get(settings, "eos_token_id", get(config, "eos_token_id", -1)))
}
