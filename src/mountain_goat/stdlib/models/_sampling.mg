# Choosing the next token, and what a model's files say about how to.
import _files
import _keys

# The last three only tune samplers that must be off.
let _GGUF_KNOWN = ("temp", "top_k", "top_p", "min_p", "penalty_repeat", "penalty_last_n",
                   "xtc_threshold", "mirostat_tau", "mirostat_eta")

def _settings(given, temperature, penalty, last_n, length, suppressed) = (
  temperature = tensor(temperature), top_k = maximum(int(get(given, "top_k", 40)), 0),
  top_p = tensor(get(given, "top_p", 0.9)), min_p = tensor(get(given, "min_p", 0)),
  repeat_penalty = tensor(penalty), repeat_last_n = last_n, length = length,
  suppressed = leaves(suppressed))

# The sampling settings in the model's files, and ours for those that they leave out.
def defaults(source) {
  if ends_with(source, ".gguf") {
    let given = get(metadata(source).general, "sampling", none)
    _keys.check(source, "header", given, _GGUF_KNOWN, ((mirostat = 0, xtc_probability = 0),))
    let last_n = get(given, "penalty_last_n", 64 if has(given, "penalty_repeat") else -1)
    return _settings(given, get(given, "temp", 0.6), get(given, "penalty_repeat", 1), last_n, 1024,
                     get(metadata(source), "tokenizer.ggml.suppress_tokens", ()))
  }
  let own = _files.settings(source, "generation_config.json")
  _keys.check(source, "generation_config.json", own, (_keys.SAMPLING, _keys.GENERATION_IGNORED),
              (_keys.GENERATION_OFF,))
  let given = _files.config(source) if own == none else own
  # Old files spell out the 20 that transformers uses when nobody has chosen.
  let most = get(given, "max_length", 20)
  let length = get(given, "max_new_tokens", 1024 if most == 20 else most)
  let temperature = get(given, "temperature", 0.6) if get(given, "do_sample", true) else 0
  return _settings(given, temperature, get(given, "repetition_penalty", 1), -1, length,
                   get(given, "suppress_tokens", ()))
}

# Rules out some tokens, such as those that stand for pictures.
def without(logits, ids) {
  if len(ids) == 0 { return logits }
  return where(any(arange(len(logits))[:, none] == stack(ids), axis = -1), -inf, logits)
}

# The repetition penalty. It lowers the logit of each `used` token once, however often it occurs.
def penalised(logits, used, penalty) {
  if penalty == 1 { return logits }
  let is_used = add_at(zeros_like(logits), used, ones(len(used))) > 0
  return where(is_used, where(logits < 0, logits * penalty, logits / penalty), logits)
}
