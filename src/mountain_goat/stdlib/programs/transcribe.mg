# Write down the words that are spoken in a recording, with a Whisper model. The decoding is that
# of Radford et al., 2022, section 4.5, without beams.
precision f32
import nn
import audio
import whisper
import _deflate
import _files
import _whisper_rules

const model = "openai/whisper-tiny"  # A hub name or a folder.
const weights = "stored"             # Or f32, bf16, f16, q8_0 or q4_0.
param file = "speech.wav"
param language = ""  # A code such as en or de. Without one, it is the model's own, or detected.

let network = whisper.open(model, weights)
let rules, window = network.rules, network.frames
let max_positions = size(network.decoder.embed_positions.weight, 0)
let vocabulary = arange(size(network.unembed.weight, 0))

# The vocabulary has text tokens, then special ones, then timestamps, which are two frames apart.
let end, no_timestamps = rules.eos_token_id, rules.no_timestamps_token_id
let no_speech, timestamp_0 = no_timestamps - 1, no_timestamps + 1
let previous = get(rules, "prev_sot_token_id", no_timestamps - 2)
let is_multilingual = network.opening != none

let no_speech_threshold = get(rules, "no_speech_threshold", 0.6)
let logprob_threshold = get(rules, "logprob_threshold", -1.0)
let remembers = get(rules, "condition_on_prev_tokens", true)
let max_length = get(rules, "max_length", max_positions)
let most = minimum(max_positions // 2, get(rules, "max_new_tokens", max_length))

let suppressed = stack(leaves((-1, get(rules, "suppress_tokens", ()))))
let is_special = vocabulary > end and vocabulary < timestamp_0
let suppress_mask = is_special or any(vocabulary[:, none] == suppressed[none, :], axis = 1)

var spoken = -1
if is_multilingual {
  spoken = network.opening.language
  if language != "" { spoken = _whisper_rules.language_token(rules, language) }
  let named = get(rules, "language", "")
  assert spoken >= 0 or language != "" or named == "",
    "the model's generation_config.json sets the unknown language '{named}'; give language=..."
}
assert language == "" or spoken >= 0 or (language == "en" and not is_multilingual),
  "this model has no language '{language}'; give a code such as en, or none to detect it"

assert exists(file), "there is no file {file}; name a recording with file=..."
let sound = load(file)
if not has(sound, "samples") { refuse("file must name a recording") }
assert len(sound.samples) > 0, "{file} holds no sound"
assert all(abs(sound.samples) < inf), "{file} holds samples that are not numbers"
let mono = audio.mono(sound.samples)
var samples = zeros((len(mono) * whisper.RATE + sound.rate - 1) // sound.rate)
if sound.rate == whisper.RATE {
  samples = mono
} else {
  samples = audio.resample(mono, sound.rate, whisper.RATE)
}
let mel = whisper.log_mel(network, pad(samples, 0, 2 * whisper.HOP))
let frames = len(samples) // whisper.HOP

# Apply Whisper's timestamp rules: each segment lies between two timestamps, which never decrease.
def with_timestamp_rules(logits, tokens, count) {
  let is_time = vocabulary >= timestamp_0
  let latest = max(where(arange(max_positions) < count, tokens, 0))
  let after_time = count > 0 and tokens[maximum(count - 1, 0)] >= timestamp_0
  let closes = after_time and count > 1 and tokens[maximum(count - 2, 0)] < timestamp_0
  let last_initial = timestamp_0 + get(rules, "max_initial_timestamp_index", 50)
  let masked = (
    suppress_mask
    or (is_time and (vocabulary < latest + int(not closes) or (after_time and not closes)))
    or (closes and vocabulary < end)
    or (count == 0 and (not is_time or vocabulary > last_initial)))
  let left = where(masked, -inf, logits)
  let probs = nn.softmax(left)
  let is_due = sum(where(is_time, probs, 0)) > max(where(is_time, 0, probs))
  return where(is_due and not is_time, -inf, left)
}

# The ids at which `wanted` is true, in order.
def chosen(ids, wanted) = ids[argsort(not wanted)[:sum(wanted)]]

def is_repetitive(tokens, count) {
  let is_word = tokens < end and arange(max_positions) < count
  let words = bytes(decode(network.tokenizer, chosen(tokens, is_word)))
  let trimmed = words[minimum(1, len(words)):]
  return len(trimmed) > 2.4 * _deflate.compressed_size(trimmed)
}

# The likeliest language of a window.
def detected_language(encoded) {
  if not is_multilingual { return -1 }
  let start, languages = rules.decoder_start_token_id, stack(leaves(rules.lang_to_id))
  let features, _ = whisper.read(network, encoded, whisper.new_cache(network), start, 0)
  return languages[argmax(whisper.logits(network, features)[languages])]
}

# Decode a window once, after the tokens of `context`. Gives the `tokens`, their `count`, their mean
# log probability, and the probability that there is no speech.
def decoded(encoded, context, language, temperature) {
  var opening = int(zeros(3 if is_multilingual else 1)) + rules.decoder_start_token_id
  if is_multilingual { opening[1], opening[2] = language, network.opening.task }
  let start = len(context) + int(len(context) > 0)
  let first = start + len(opening)
  var ids = full(int(previous), max_positions + 1)
  ids[start - len(context) : start], ids[start:first] = context, opening

  var cache, tokens = whisper.new_cache(network), int(zeros(max_positions))
  var count, total, no_speech_prob = 0, 0.0, 0.0
  for position in range(minimum(max_positions, first - 1 + most)) {
    let features, longer = whisper.read(network, encoded, cache, ids[position], position)
    cache = longer
    if position != start and position < first - 1 { continue }
    let logits = whisper.logits(network, features)
    if position == start { no_speech_prob = nn.softmax(logits)[no_speech] }
    if position < first - 1 { continue }
    let allowed = with_timestamp_rules(logits, tokens, count)
    let token = nn.sample(allowed, temperature)
    total += nn.log_softmax(allowed)[token]
    if token == end { break }
    tokens[count], ids[position + 1] = token, token
    count += 1
  }
  return (tokens = tokens, count = count, avg_logprob = total / (count + 1),
          no_speech_prob = no_speech_prob)
}

# Decode with temperature fallback: text that is unlikely or repetitive is sampled again, hotter.
# Unlikely text is dropped if the model also predicts no speech.
def decoded_with_fallback(encoded, context, language) {
  var tokens, count, temperature, is_speech = int(zeros(max_positions)), 0, 0.0, false
  for step in range(6) {
    temperature = step / 5
    let tried = decoded(encoded, context, language, temperature)
    let is_unsure = tried.avg_logprob < logprob_threshold
    tokens, count = tried.tokens, tried.count
    is_speech = tried.no_speech_prob <= no_speech_threshold
    if is_unsure and not is_speech {
      count = 0
      break
    }
    if not is_unsure and not is_repetitive(tokens, count) { break }
  }
  return tokens, count, temperature, is_speech
}

# How many tokens to keep, and how many frames they cover. An unfinished last segment is left for
# the next window, so that no word is cut in two.
def whole_segments(tokens, count, length) {
  let place = arange(max_positions)
  let is_time = tokens >= timestamp_0 and place < count
  let pair = max(where(is_time and pad(is_time[:-1], 1, 0), place, 0))
  if pair == 0 or (is_time[maximum(count - 1, 0)] and pair < count - 1) { return count, length }
  return pair, 2 * (tokens[pair - 1] - timestamp_0)
}

# The context is the last `remembered` tokens of `history`.
var history, remembered = int(zeros(max_positions // 2 - 1)), 0
var done, is_first = 0, true
while done < frames {
  let length = minimum(window, frames - done)
  if all(abs(samples[done * whisper.HOP : (done + length) * whisper.HOP]) <= 3e-4) {
    done += length  # In dead silence, the model makes words up.
    continue
  }
  var padded = zeros(window, size(mel, 1))
  padded[:length] = mel[done : done + length]
  let encoded = whisper.hear(network, padded)
  let guess = spoken if spoken >= 0 else detected_language(encoded)
  let context = history[len(history) - remembered:]
  let tokens, count, temperature, is_speech = decoded_with_fallback(encoded, context, guess)
  let kept, covered = whole_segments(tokens, count, length)
  done += covered

  let is_word = tokens < end and arange(max_positions) < kept
  if not any(is_word) { continue }
  if is_speech { spoken = guess }
  history = concat((history, tokens))[kept : kept + len(history)]
  remembered = minimum(remembered + kept, len(history)) if remembers and temperature < 0.5 else 0

  let words = decode(network.tokenizer, chosen(tokens, is_word))
  if is_first {  # Without the space that its first word starts with.
    write decode(network.tokenizer, encode(network.tokenizer, words, wrap = false, trim = true))
  } else {
    write words
  }
  is_first = false
}
write "\n"
