# Choosing the next token, and what a model's files say about how to.
import nn
import _files
import _keys

let _or = _files.field

# What transformers and llama.cpp also heed, each with the value at which it changes nothing.
let _FOLDER_KEYS = (
  ("num_beams", 1), ("num_beam_groups", 1), ("num_return_sequences", 1), ("penalty_alpha", 0),
  ("dola_layers", none), ("guidance_scale", 1), ("typical_p", 1), ("top_h", none),
  ("epsilon_cutoff", 0), ("eta_cutoff", 0), ("no_repeat_ngram_size", 0),
  ("encoder_no_repeat_ngram_size", 0), ("encoder_repetition_penalty", 1), ("presence_penalty", 0),
  ("frequency_penalty", 0), ("min_length", 0), ("min_new_tokens", 0), ("max_time", none),
  ("exponential_decay_length_penalty", none), ("forced_bos_token_id", none),
  ("forced_eos_token_id", none), ("token_healing", false), ("watermarking_config", none))
let _FOLDER_LISTS = (
  "stop_strings", "bad_words_ids", "force_words_ids", "constraints", "sequence_bias",
  "suppress_tokens", "begin_suppress_tokens")
let _GGUF_KEYS = (("mirostat", 0), ("xtc_probability", 0), ("sequence", none))

def _usual(given, temperature, penalty, last_n, length) = (
  temperature = tensor(temperature), top_k = maximum(int(_or(given, "top_k", 40)), 0),
  top_p = tensor(_or(given, "top_p", 0.9)), min_p = tensor(_or(given, "min_p", 0)),
  repeat_penalty = tensor(penalty), repeat_last_n = last_n, length = length)

# The settings that the model's makers chose, and ours where they chose none.
def usual(source) {
  if ends_with(source, ".gguf") {
    let given = _or(metadata(source).general, "sampling", none)
    _keys.refuse_set(source, given, _GGUF_KEYS)
    let last_n = _or(given, "penalty_last_n", 64 if has(given, "penalty_repeat") else -1)
    return _usual(given, _or(given, "temp", 0.6), _or(given, "penalty_repeat", 1), last_n, 1024)
  }
  let given = load(_files.either(source, "generation_config.json", "config.json"))
  _keys.refuse_set(source, given, _FOLDER_KEYS)
  for name in _FOLDER_LISTS {
    if _or(given, name, none) != none {
      _files.require(len(leaves(given[name])) == 0, source,
                     "it sets {name}, which is not supported")
    }
  }
  # Old files spell out the 20 that transformers uses when nobody has chosen.
  let most = _or(given, "max_length", 20)
  let length = _or(given, "max_new_tokens", 1024 if most == 20 else most)
  let temperature = _or(given, "temperature", 0.6) if _or(given, "do_sample", true) else 0
  return _usual(given, temperature, _or(given, "repetition_penalty", 1), -1, length)
}

# The score of each token that has been `used` is lowered once, however often it was.
def penalised(scores, used, penalty) {
  if penalty == 1 { return scores }
  let is_used = add_at(zeros_like(scores), used, ones(len(used))) > 0
  return where(is_used, where(scores < 0, scores * penalty, scores / penalty), scores)
}

# `min_p` comes after `top_p`. If it rules out what was drawn then it is the tighter limit, and
# a second draw under it alone gives every token its right chance.
def draw(scores, temperature, top_k, top_p, min_p) {
  var allowed, share, token = scores, top_p, int(0)
  def is_rare(score) = exp((score - max(scores)) / temperature) < min_p
  while true {
    token = nn.sample(allowed, temperature, top_k, share)
    if min_p == 0 { break }
    if not is_rare(scores[token]) { break }
    allowed, share = where(is_rare(scores), -inf, scores), 1
  }
  return token
}
