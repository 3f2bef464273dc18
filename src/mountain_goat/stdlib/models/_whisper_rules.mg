# What a Whisper model's files say about decoding. Each setting is applied, or refused by name.
import _files
import _languages

# Settings that would change the words, each with the value at which it does nothing.
let _DECODING = (
  ("num_beams", 1), ("do_sample", false), ("temperature", 1), ("repetition_penalty", 1),
  ("encoder_repetition_penalty", 1), ("no_repeat_ngram_size", 0), ("min_length", 0),
  ("encoder_no_repeat_ngram_size", 0), ("min_new_tokens", 0), ("guidance_scale", 1),
  ("penalty_alpha", 0), ("token_healing", false), ("bad_words_ids", none), ("sequence_bias", none),
  ("force_words_ids", none), ("forced_bos_token_id", none), ("forced_eos_token_id", none),
  ("exponential_decay_length_penalty", none), ("stop_strings", none), ("max_time", none),
  ("watermarking_config", none), ("dola_layers", none), ("compression_ratio_threshold", none),
  ("prompt_condition_type", "first-segment"))
let _HEARING = (
  ("sampling_rate", 16000), ("hop_length", 160), ("n_fft", 400), ("do_normalize", false),
  ("dither", 0), ("padding_value", 0), ("padding_side", "right"))

def _require_plain(source, file, settings) {
  let given = _files.settings(source, file)
  for name, plain in settings {
    let values = leaves(_files.field(given, name, ()))
    if len(values) > 0 {
      _files.require(len(values) == 1 and values[0] == plain, source,
                     "its {file} sets {name}, which is not supported")
    }
  }
}

# The token of a language that is given as "de", "<|de|>" or "german", or else -1.
def language_token(rules, language) {
  let known = _files.field(rules, "lang_to_id", none)
  var token = -1
  for name, code in _languages.CODES {
    if has(known, "<|{code}|>") {
      if language == name or language == code or language == "<|{code}|>" {
        token = known["<|{code}|>"]
      }
    }
  }
  return token
}

# The token that older files put at this place after the start, or else -1.
def _forced(pairs, place) {
  for pair in pairs {
    if pair[0] == place and pair[1] != none { return pair[1] }
  }
  return -1
}

# The fields of generation_config.json, and the tokens of the `language` and the `task` that they
# choose. A language of -1 is to be detected.
def read(source, config) {
  let rules, field = _files.settings(source, "generation_config.json"), _files.field
  _files.require(has(rules, "no_timestamps_token_id"), source,
                 "it has no generation_config.json that names its special tokens")
  _require_plain(source, "generation_config.json", _DECODING)
  _require_plain(source, "preprocessor_config.json", _HEARING)
  if not field(rules, "is_multilingual", has(rules, "lang_to_id")) { return rules, none }

  let language, task = field(rules, "language", ""), field(rules, "task", "")
  if language == "" and task == "" {
    let forced = field(rules, "forced_decoder_ids", field(config, "forced_decoder_ids", ()))
    for pair in forced {
      _files.require(pair[0] <= 3, source, "its forced_decoder_ids go beyond the language and task")
    }
    let chosen = _forced(forced, 2)
    return rules, (language = _forced(forced, 1),
                   task = rules.task_to_id.transcribe if chosen < 0 else chosen)
  }
  let name = "transcribe" if task == "" else task
  _files.require(has(rules.task_to_id, name), source,
                 "its generation_config.json sets the unknown task '{task}'")
  return rules, (language = language_token(rules, language), task = rules.task_to_id[name])
}
