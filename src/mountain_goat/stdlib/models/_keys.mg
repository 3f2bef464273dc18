# Checking the keys of a model's files. One that is not known might change the result, so it is
# refused by name.
import _files

# Keys of transformers' generation settings that do not affect which tokens are chosen.
let GENERATION_IGNORED = (
  "bos_token_id", "pad_token_id", "use_cache", "cache_implementation", "attn_implementation",
  "output_attentions", "output_hidden_states", "output_scores", "output_logits",
  "return_dict_in_generate", "return_legacy_cache", "remove_invalid_values", "renormalize_logits",
  "disable_compile", "trust_remote_code", "chat_format", "is_assistant", "num_assistant_tokens",
  "num_assistant_tokens_schedule", "assistant_confidence_threshold", "assistant_lookbehind",
  "target_lookbehind", "early_stopping", "length_penalty", "diversity_penalty", "low_memory",
  "decoder_start_token_id", "compile_config", "max_cache_len", "prefill_chunk_size",
  "continuous_batching_config", "prompt_lookup_num_tokens", "max_matching_ngram_size", "use_mtp")

# Those that do, each with the value that turns it off.
let GENERATION_OFF = (
  do_sample = false, temperature = 1, repetition_penalty = 1, num_beams = 1, num_beam_groups = 1,
  num_return_sequences = 1, penalty_alpha = 0, guidance_scale = 1, typical_p = 1,
  epsilon_cutoff = 0, eta_cutoff = 0, no_repeat_ngram_size = 0, encoder_no_repeat_ngram_size = 0,
  encoder_repetition_penalty = 1, presence_penalty = 0, frequency_penalty = 0, min_length = 0,
  min_new_tokens = 0, token_healing = false)

# Those that `chat` applies.
let SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty",
                "max_length", "max_new_tokens", "eos_token_id", "suppress_tokens")

def _is_harmless(name, values, known, off) {
  if len(values) == 0 or starts_with(name, "_") or ends_with(name, "_version") { return true }
  if _files.is_among(name, known) { return true }
  for table in off {
    if has(table, name) { return len(values) == 1 and values[0] == table[name] }
  }
  return false
}

# Refuse each key of the record `given` unless it is empty, private, a version, among the tuples of
# `known` names, or has the value that one of the records in `off` gives it.
def check(source, file, given, known, off = ()) {
  let names = leaves(known)
  for name in fields(given) {
    _files.require(_is_harmless(name, leaves(() if given[name] == none else given[name]), names,
                                off), source,
                   "its {file} sets {name}, which is not supported")
  }
}
