# RoPE's frequencies, and the ways in which models stretch them to reach a longer context.
import _files
import _keys

let _WAYS = ("default", "proportional", "linear", "llama3", "yarn", "longrope")
let _KEYS = (
  "rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", "attention_factor",
  "original_max_position_embeddings", "low_freq_factor", "high_freq_factor", "beta_fast",
  "beta_slow", "truncate", "short_factor", "long_factor",
  "mrope_section", "mrope_interleaved")  # These two change nothing for text alone.

# What transformers takes for a config that has none, by how the family's name starts.
let _DEFAULTS = (
  smollm3 = (theta = 2e6), lfm2 = (theta = 1e6), gemma3 = (theta = 1e6),
  gemma4 = (theta = 1e6,
            rope = (full_attention = (rope_type = "proportional", partial_rotary_factor = 0.25))),
  gpt = (theta = 15e4, rope = (rope_type = "yarn", factor = 32, truncate = false,
                               original_max_position_embeddings = 4096)))

def _ramp(x, low, high) = minimum(maximum((x - low) / (high - low), 0), 1)

# Llama 3 divides the low frequencies, keeps the high ones, and blends those between.
def _llama3(frequencies, rope) {
  let turns = frequencies * rope.original_max_position_embeddings / (2 * pi)
  let kept = _ramp(turns, rope.low_freq_factor, rope.high_freq_factor)
  return frequencies * (kept + (1 - kept) / rope.factor)
}

# YaRN (Peng and others, 2023) does likewise, but blends by each frequency's place.
def _yarn(frequencies: tensor[n], rope, factor) {
  def place(turns) {
    let wavelength = rope.original_max_position_embeddings / turns
    return n * log(wavelength / (2 * pi)) / log(tensor(rope.rope_theta))
  }
  let fast, slow = place(get(rope, "beta_fast", 32)), place(get(rope, "beta_slow", 1))
  let truncates = get(rope, "truncate", true)
  let low = maximum(floor(fast) if truncates else fast, 0)
  let high = minimum(-floor(-slow) if truncates else slow, 2 * n - 1)
  let divided = _ramp(arange(n), low, where(high == low, high + 0.001, high))
  return frequencies * (1 - divided + divided / factor)
}

# A .gguf's settings, under the names of config.json.
def _from_header(files, theta) {
  def check(given, known, off = ()) { _keys.check(files.source, "header", given, known, (off,)) }
  let rope, w = get(files.config, "rope", none), files.tensors
  let scaling, is_long = get(rope, "scaling", none), has(w, "rope_factors_long")
  check(rope, ("freq_base", "freq_base_swa", "dimension_count", "dimension_count_swa",
               "dimension_sections", "scale_linear", "scaling"))
  check(scaling, ("type", "factor", "original_context_length", "finetuned", "yarn_beta_fast",
                  "yarn_beta_slow", "yarn_truncate", ...(("attn_factor",) if is_long else ())),
        (attn_factor = 1))
  let factor = get(scaling, "factor", get(rope, "scale_linear", 0))
  let way = get(scaling, "type", "none" if factor == 0 else "linear")
  _files.require(factor != 0 or way == "none" or is_long, files.source,
                 "its rope scaling is {way}, but has no factor")
  return (
    rope_type = "longrope" if is_long else "default" if way == "none" else way,
    rope_theta = get(rope, "freq_base", theta), factor = none if factor == 0 else factor,
    dimensions = get(rope, "dimension_count", files.head_dim),
    original_max_position_embeddings = get(scaling, "original_context_length", files.positions),
    beta_fast = get(scaling, "yarn_beta_fast", none),
    beta_slow = get(scaling, "yarn_beta_slow", none),
    truncate = get(scaling, "yarn_truncate", none),
    attention_factor = get(scaling, "attn_factor", none) if is_long else none,
    divisors = get(w, "rope_freqs.weight", none),
    short_factor = get(w, "rope_factors_short.weight", none),
    long_factor = get(w, "rope_factors_long.weight", none))
}

def _from_config(files, given, theta) {
  _keys.check(files.source, "config.json", given, _KEYS)
  def either(name, default) = get(given, name, get(files.config, name, default))
  let original = "original_max_position_embeddings"
  let way = get(given, "rope_type", get(given, "type", "default"))
  # Phi's first configs have these two names for LongRoPE.
  let is_long = files.family == "phi3" and (way == "su" or way == "yarn")
  return (
    ...given, rope_type = "longrope" if is_long else way,
    rope_theta = get(given, "rope_theta", theta),
    dimensions = int(files.head_dim * either("partial_rotary_factor", 1)),
    original_max_position_embeddings = get(files.config, original,
                                           get(given, original, files.positions)))
}

# The `frequencies`, and perhaps a `rope_scale` for what they rotate. LongRoPE also has
# `long_frequencies`, for a context of more than `short_context` tokens.
def scaled(files, rope, may_be_partial = false, may_be_long = false) {
  let way = rope.rope_type
  _files.require(_files.is_among(way, _WAYS) and (may_be_long or way != "longrope"), files.source,
                 "its rope scaling is {way}")
  _files.require(way == "proportional" or rope.dimensions % 2 == 0, files.source,
                 "its partial_rotary_factor leaves an odd number of features")
  let count = (files.head_dim if way == "proportional" else rope.dimensions) // 2
  _files.require(may_be_partial or 2 * count == files.head_dim, files.source,
                 "its rope covers only a part of each head")
  let original = rope.original_max_position_embeddings
  let plain = rope.rope_theta ** (-arange(count) / count) / get(rope, "divisors", 1)
  let factor = tensor(get(rope, "factor", files.positions / original))
  def scale(usual) = get(rope, "attention_factor", where(factor > 1, usual, 1.0))
  def vector(x) = tensor(stack(x)) if kind(x) == "tuple" else x
  if way == "default" { return (frequencies = plain) }
  if way == "proportional" {  # Only the highest frequencies of a whole head are kept.
    let is_kept = arange(count) < rope.dimensions // 2
    return (frequencies = where(is_kept, plain / get(rope, "factor", 1), 0))
  }
  if way == "linear" { return (frequencies = plain / factor) }
  if way == "llama3" { return (frequencies = _llama3(plain, rope)) }
  if way == "yarn" {
    return (frequencies = _yarn(plain, rope, factor), rope_scale = scale(0.1 * log(factor) + 1))
  }
  return (frequencies = plain / vector(rope.short_factor), short_context = original,
          long_frequencies = plain / vector(rope.long_factor),
          rope_scale = scale(sqrt(1 + log(factor) / log(tensor(original)))))
}

# Since Gemma 3, `rope_parameters` has a part for each kind of layer. These are a global one's.
def settings(files) {
  def own(found, name) = _DEFAULTS[name] if starts_with(files.family, name) else found
  let config, usual = files.config, fold(own, (theta = 1e4), fields(_DEFAULTS))
  if files.is_gguf { return _from_header(files, usual.theta) }
  let theta, scaling = get(config, "rope_theta", usual.theta), get(config, "rope_scaling", ())
  let given = get(config, "rope_parameters", get(usual, "rope", ()))
  if not (starts_with(files.family, "gemma3") or starts_with(files.family, "gemma4")) {
    return _from_config(files, scaling if len(scaling) > 0 else given, theta)
  }
  _keys.check(files.source, "rope_parameters", given, ("full_attention", "sliding_attention"))
  return _from_config(files, (...get(given, "full_attention", ()), ...scaling), theta)
}

# Those of Gemma's local layers, which `rope_theta` and `rope_scaling` leave alone.
def local_settings(files) {
  let config = files.config
  if files.is_gguf {
    return (rope_type = "default", rope_theta = get(config, "rope.freq_base_swa", 1e4),
            dimensions = get(config, "rope.dimension_count_swa", files.head_dim),
            original_max_position_embeddings = files.positions)
  }
  return _from_config(files, get(config, "rope_parameters.sliding_attention", ()),
                      get(config, "rope_local_base_freq", 1e4))
}
