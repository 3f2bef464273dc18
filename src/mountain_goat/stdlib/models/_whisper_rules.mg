# What a Whisper model's files say about decoding. Each setting is applied, or refused by name.
import _files
import _keys
import _languages

# Keys of config.json that are applied, that the tensors' shapes tell, or that serve only training,
# other heads and the times of single words. generation_config.json overrules the last two.
let CONFIG = (
  "encoder_attention_heads", "decoder_attention_heads", "encoder_layers", "decoder_layers",
  "forced_decoder_ids", "d_model", "encoder_ffn_dim", "decoder_ffn_dim", "num_mel_bins",
  "max_source_positions", "max_target_positions", "init_std", "apply_spec_augment",
  "mask_time_prob", "mask_time_length", "mask_time_min_masks", "mask_feature_prob",
  "mask_feature_length", "mask_feature_min_masks", "classifier_proj_size", "use_weighted_layer_sum",
  "median_filter_width", "suppress_tokens", "begin_suppress_tokens")

# Keys of generation_config.json that `transcribe` applies, or that greedy decoding with timestamps
# makes no use of.
let _GENERATION = (
  "language", "task", "forced_decoder_ids", "is_multilingual", "lang_to_id", "task_to_id",
  "decoder_start_token_id", "eos_token_id", "no_timestamps_token_id", "prev_sot_token_id",
  "logprob_threshold", "no_speech_threshold", "condition_on_prev_tokens", "suppress_tokens",
  "max_initial_timestamp_index", "max_length", "max_new_tokens", "begin_suppress_tokens",
  "alignment_heads", "return_timestamps", "use_scan", "top_k", "top_p")

# Keys of preprocessor_config.json that follow from the weights, and those that must be Whisper's.
let _DERIVED = ("chunk_length", "feature_size", "mel_filters", "n_samples", "nb_max_frames",
                "feature_extractor_type", "processor_class", "return_attention_mask")
let _FEATURES = (sampling_rate = 16000, hop_length = 160, n_fft = 400, do_normalize = false,
                 dither = 0, padding_value = 0, padding_side = "right")

# The token of a language that is given as "de", "<|de|>" or "german", or else -1.
def _language_token(rules, language) {
  let known = get(rules, "lang_to_id", none)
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

# The one of these tokens that `forced_decoder_ids` has, or else the `default`.
def _forced(pairs, tokens, default) {
  for _, token in pairs { if _files.is_among(token, leaves(tokens)) { return token } }
  return default
}

# The fields of generation_config.json, and the tokens of the `language` and the `task` that they
# choose. A language of -1 is to be detected.
def read(source, config) {
  let given = _files.settings(source, "generation_config.json")
  _files.require(has(given, "no_timestamps_token_id"), source,
                 "it has no generation_config.json that names its special tokens")
  def require(holds, x) { _files.require(holds, source, "its generation_config.json sets {x}") }
  let ends = leaves(given.eos_token_id)
  require(len(ends) == 1, "other than one eos_token_id")
  let rules = (...given, eos_token_id = ends[0])
  for token in get(rules, "begin_suppress_tokens", ()) {  # The first token is always a timestamp.
    require(token <= rules.no_timestamps_token_id, "a timestamp in begin_suppress_tokens")
  }
  _keys.check(source, "generation_config.json", rules, (_GENERATION, _keys.GENERATION_IGNORED),
              (_keys.GENERATION_OFF, (prompt_condition_type = "first-segment")))
  let preprocessor = "preprocessor_config.json"
  _keys.check(source, preprocessor, _files.settings(source, preprocessor), _DERIVED, (_FEATURES,))

  let language, task = get(rules, "language", ""), get(rules, "task", "")
  let own = get(rules, "forced_decoder_ids", get(config, "forced_decoder_ids", ()))
  let forced = own if language == "" and task == "" else ()
  def require_forced_among(known) {
    for _, token in forced {
      require(token == none or _files.is_among(token, leaves((known, rules.no_timestamps_token_id))),
              "forced_decoder_ids beyond the model's language and task")
    }
  }
  if not get(rules, "is_multilingual", has(rules, "lang_to_id")) {
    require_forced_among(())
    return rules, none
  }
  require_forced_among((rules.lang_to_id, rules.task_to_id))
  if language == "" and task == "" {
    return rules, (language = _forced(forced, rules.lang_to_id, -1),
                   task = _forced(forced, rules.task_to_id, rules.task_to_id.transcribe))
  }
  let name = "transcribe" if task == "" else task
  require(has(rules.task_to_id, name), "the unknown task '{task}'")
  return rules, (language = _language_token(rules, language), task = rules.task_to_id[name])
}

# Which of so many tokens are never chosen.
def suppressed(rules, count) {
  let vocabulary, listed = arange(count), stack(leaves((-1, get(rules, "suppress_tokens", ()))))
  let is_special = vocabulary > rules.eos_token_id and vocabulary <= rules.no_timestamps_token_id
  return is_special or any(vocabulary[:, none] == listed[none, :], axis = 1)
}

# The token of the language that the user names, or else of the model's own, or else -1.
def language(model, name) {
  let is_english, own = model.opening == none, get(model.rules, "language", "")
  var token = -1
  if not is_english {
    token = model.opening.language if name == "" else _language_token(model.rules, name)
    assert token >= 0 or name != "" or own == "",
      "the model's generation_config.json sets the unknown language '{own}'; give language=..."
  }
  assert name == "" or token >= 0 or (name == "en" and is_english),
    "this model has no language '{name}'; give a code such as en, or none to detect it"
  return token
}

# Likewise for the task. A model that knows only English has no token for it.
def task(model, name) {
  assert name == "" or name == "transcribe" or name == "translate",
    "task must be transcribe or translate, not '{name}'"
  let known = none if model.opening == none else model.rules.task_to_id
  assert name != "translate" or has(known, "translate"), "this model cannot translate"
  if name == "translate" { return get(known, "translate", -1) }
  return get(model.opening, "task", -1) if name == "" else get(known, "transcribe", -1)
}
