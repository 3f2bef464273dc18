# From a recording to timed words, with a model from `whisper.open`. The decoding is that of Radford
# et al., 2022, section 4.5, without beams.
import nn
import audio
import whisper
import _deflate
import _whisper_rules

let _FRAME = whisper.HOP * 1000 // whisper.RATE  # In milliseconds.
let _NO_SCORES = (temperature = 0.0, avg_logprob = 0.0, no_speech_prob = 1.0)

def _positions(model) = size(model.decoder.embed_positions.weight, 0)

# The vocabulary has text tokens, then special ones, then timestamps, which are two frames apart.
def _end(model) = model.rules.eos_token_id
def _timestamp_0(model) = model.rules.no_timestamps_token_id + 1

# The ids at which `wanted` is true, in order.
def _chosen(ids, wanted) = ids[argsort(not wanted)[:sum(wanted)]]

# Apply Whisper's timestamp rules: each segment lies between two timestamps, which never decrease.
def _with_timestamp_rules(model, logits, tokens, count) {
  let vocabulary, timestamp_0 = arange(len(logits)), _timestamp_0(model)
  let is_time = vocabulary >= timestamp_0
  let latest = max(where(arange(len(tokens)) < count, tokens, 0))
  let after_time = count > 0 and tokens[maximum(count - 1, 0)] >= timestamp_0
  let closes = after_time and count > 1 and tokens[maximum(count - 2, 0)] < timestamp_0
  let last_initial = timestamp_0 + get(model.rules, "max_initial_timestamp_index", 50)
  let masked = (
    model.suppressed
    or (is_time and (vocabulary < latest + int(not closes) or (after_time and not closes)))
    or (closes and vocabulary < _end(model))
    or (count == 0 and (not is_time or vocabulary > last_initial)))
  let left = where(masked, -inf, logits)
  let probs = nn.softmax(left)
  let is_due = sum(where(is_time, probs, 0)) > max(where(is_time, 0, probs))
  return where(is_due and not is_time, -inf, left)
}

def _is_word(model, tokens, count) = tokens < _end(model) and arange(len(tokens)) < count

def _is_repetitive(model, tokens, count) {
  let words = bytes(decode(model.tokenizer, _chosen(tokens, _is_word(model, tokens, count))))
  let trimmed = words[minimum(1, len(words)):]
  return len(trimmed) > 2.4 * _deflate.compressed_size(trimmed)
}

# The likeliest language of a window.
def _detected_language(model, encoded) {
  if model.opening == none { return -1 }
  let start, languages = model.rules.decoder_start_token_id, stack(leaves(model.rules.lang_to_id))
  let features, _ = whisper.read(model, encoded, whisper.new_cache(model), start, 0)
  return languages[argmax(whisper.logits(model, features)[languages])]
}

# Decode a window once, after the tokens of `context`. Gives the `tokens`, their `count`, their mean
# log probability, and the probability that there is no speech.
def _decoded(model, encoded, context, opening, temperature) {
  let rules, positions = model.rules, _positions(model)
  let most = minimum(positions // 2, get(rules, "max_new_tokens",
                                         get(rules, "max_length", positions)))
  let no_speech = rules.no_timestamps_token_id - 1
  let start = len(context) + int(len(context) > 0)
  let first = start + len(opening)
  var ids = full(int(get(rules, "prev_sot_token_id", no_speech - 1)), positions + 1)
  ids[start - len(context) : start], ids[start:first] = context, opening

  var cache, tokens = whisper.new_cache(model), int(zeros(positions))
  var count, total, no_speech_prob = 0, 0.0, 0.0
  for position in range(minimum(positions, first - 1 + most)) {
    let features, longer = whisper.read(model, encoded, cache, ids[position], position)
    cache = longer
    if position != start and position < first - 1 { continue }
    let logits = whisper.logits(model, features)
    if position == start { no_speech_prob = nn.softmax(logits)[no_speech] }
    if position < first - 1 { continue }
    let allowed = _with_timestamp_rules(model, logits, tokens, count)
    let token = nn.sample(allowed, temperature)
    total += nn.log_softmax(allowed)[token]
    if token == _end(model) { break }
    tokens[count], ids[position + 1] = token, token
    count += 1
  }
  return (tokens = tokens, count = count, avg_logprob = total / (count + 1),
          no_speech_prob = no_speech_prob)
}

# Decode with temperature fallback: text that is unlikely or repetitive is sampled again, hotter.
# Unlikely text is dropped if the model also predicts no speech.
def _decoded_with_fallback(model, encoded, context, opening) {
  var tokens, count, scores, is_speech = int(zeros(_positions(model))), 0, _NO_SCORES, false
  for step in range(6) {
    let tried = _decoded(model, encoded, context, opening, step / 5)
    scores = (temperature = step / 5, avg_logprob = tried.avg_logprob,
              no_speech_prob = tried.no_speech_prob)
    let is_unsure = tried.avg_logprob < get(model.rules, "logprob_threshold", -1.0)
    tokens, count = tried.tokens, tried.count
    is_speech = tried.no_speech_prob <= get(model.rules, "no_speech_threshold", 0.6)
    if is_unsure and not is_speech {
      count = 0
      break
    }
    if not is_unsure and not _is_repetitive(model, tokens, count) { break }
  }
  return tokens, count, scores, is_speech
}

# How many tokens to keep, and how many frames they cover. An unfinished last segment is left for
# the next window, so that no word is cut in two.
def _whole_segments(model, tokens, count, length) {
  let place = arange(len(tokens))
  let is_time = tokens >= _timestamp_0(model) and place < count
  let pair = max(where(is_time and pad(is_time[:-1], 1, 0), place, 0))
  if pair == 0 or (is_time[maximum(count - 1, 0)] and pair < count - 1) { return count, length }
  return pair, 2 * (tokens[pair - 1] - _timestamp_0(model))
}

# What is needed of the samples, by frame: the spectrogram, and the loudest sample.
def listen(model, samples: tensor[n, channels], rate, name = "the recording") {
  assert n > 0, "{name} holds no sound"
  assert all(isfinite(samples)), "{name} holds samples that are not numbers"
  var mono = zeros((n * whisper.RATE + rate - 1) // rate)
  if rate == whisper.RATE {
    mono = audio.mono(samples)
  } else {
    mono = audio.resample(audio.mono(samples), rate, whisper.RATE)
  }
  let frames = len(mono) // whisper.HOP
  return (mel = whisper.log_mel(model, pad(mono, 0, 2 * whisper.HOP)),
          peaks = max(abs(reshape(mono[:frames * whisper.HOP], frames, whisper.HOP)), axis = 1))
}

# The state before the first window, with `done` frames behind it. An empty `language` or `task`
# stands for the model's own.
def start(model, language = "", task = "") {
  let spoken = _whisper_rules.language(model, language)
  return (done = 0, language = spoken, is_settled = spoken >= 0,
          task = _whisper_rules.task(model, task),
          history = int(zeros(_positions(model) // 2 - 1)), remembered = 0)
}

# Decode the next window of what `listen` gave. Gives a record whose `count` is that of its segments.
def advance(model, recording, var state) {
  let first, length = state.done, minimum(model.frames, len(recording.peaks) - state.done)
  var tokens, kept, covered, scores = int(zeros(_positions(model))), 0, length, _NO_SCORES
  if max(recording.peaks[first : first + length]) > 3e-4 {  # In dead silence, it makes words up.
    var padded = zeros(model.frames, size(recording.mel, 1))
    padded[:length] = recording.mel[first : first + length]
    let encoded = whisper.hear(model, padded)
    let language = state.language if state.is_settled else _detected_language(model, encoded)
    let whole = stack((model.rules.decoder_start_token_id, language, state.task))
    let room = len(state.history)  # The context is the last `remembered` tokens of the history.
    let said, count, found, is_speech = _decoded_with_fallback(
      model, encoded, state.history[room - state.remembered:],
      whole[:1] if model.opening == none else whole)
    tokens, scores = said, found
    kept, covered = _whole_segments(model, tokens, count, length)
    if any(_is_word(model, tokens, kept)) {
      let remembers = get(model.rules, "condition_on_prev_tokens", true) and found.temperature < 0.5
      state.language, state.is_settled = language, state.is_settled or is_speech
      state.history = concat((state.history, tokens))[kept : kept + room]
      state.remembered = minimum(state.remembered + kept, room) if remembers else 0
    }
  }
  state.done += covered

  # A segment is a run of words between timestamps. One that was left open ends with the window.
  let is_word = _is_word(model, tokens, kept)
  let opened = cumsum(int(is_word and not pad(is_word[:-1], 1, 0)))
  let times = where(arange(len(tokens)) < kept, 2 * (tokens - _timestamp_0(model)), length)
  return (tokens = tokens, segments = where(is_word, opened - 1, -1), count = opened[-1],
          times = _FRAME * (first + times), seek = first, scores = scores)
}

# Segment `i` of a window: its `start` and `end` in milliseconds, its `text` with any space that
# comes before it, and that text `trimmed`.
def segment(model, window, i) {
  let is_own = window.segments == i
  let first, count = argmax(is_own), sum(is_own)
  let words = decode(model.tokenizer, window.tokens[first : first + count])
  # Encoding replaces what is not UTF-8, as a character that the model left unfinished.
  def mended(trim) = decode(model.tokenizer, encode(model.tokenizer, words, wrap = false,
                                                    trim = trim))
  let start = window.times[first - 1]
  return (start = start, end = maximum(start, window.times[first + count]), text = mended(false),
          trimmed = mended(true))
}

# The code of the language, such as "de". It is empty if none was given and nothing has been said.
def language(model, state) {
  if model.opening == none { return "en" }
  let name = bytes(decode(model.tokenizer, state.language))  # As in "<|de|>".
  return text(name[minimum(2, len(name)) : maximum(len(name) - 2, 0)])
}
