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
let room = size(network.decoder.embed_positions.weight, 0)
let vocabulary = arange(size(network.unembed.weight, 0))

# The words come first among the ids. The last ids are times within a window, two frames apart.
let end, untimed = rules.eos_token_id, rules.no_timestamps_token_id
let no_speech, time_zero = untimed - 1, untimed + 1
let previous = _files.field(rules, "prev_sot_token_id", untimed - 2)
let is_multilingual = network.opening != none

let silence_above = _files.field(rules, "no_speech_threshold", 0.6)
let unsure_below = _files.field(rules, "logprob_threshold", -1.0)
let remembers = _files.field(rules, "condition_on_prev_tokens", true)
let most = minimum(room // 2,
                   _files.field(rules, "max_new_tokens", _files.field(rules, "max_length", room)))

let suppressed = stack(leaves((-1, _files.field(rules, "suppress_tokens", ()))))
let is_special = vocabulary > end and vocabulary < time_zero
let never = is_special or any(vocabulary[:, none] == suppressed[none, :], axis = 1)

var spoken = -1
if is_multilingual {
  spoken = network.opening.language
  if language != "" { spoken = _whisper_rules.language_token(rules, language) }
  let named = _files.field(rules, "language", "")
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
let mono = mean(sound.samples, axis = 1)
var samples = zeros((len(mono) * whisper.RATE + sound.rate - 1) // sound.rate)
if sound.rate == whisper.RATE {
  samples = mono
} else {
  samples = audio.resample(mono, sound.rate, whisper.RATE)
}
let levels = whisper.log_mel(network, pad(samples, 0, 2 * whisper.HOP))
let frames = len(samples) // whisper.HOP

# Each phrase lies between two times, which never go back.
def timed(scores, said, count) {
  let is_time = vocabulary >= time_zero
  let latest = max(where(arange(room) < count, said, 0))
  let after_time = count > 0 and said[maximum(count - 1, 0)] >= time_zero
  let closes = after_time and count > 1 and said[maximum(count - 2, 0)] < time_zero
  let last_opening = time_zero + _files.field(rules, "max_initial_timestamp_index", 50)
  let barred = (
    never
    or (is_time and (vocabulary < latest + int(not closes) or (after_time and not closes)))
    or (closes and vocabulary < end)
    or (count == 0 and (not is_time or vocabulary > last_opening)))
  let left = where(barred, -inf, scores)
  let chances = nn.softmax(left)
  let is_due = sum(where(is_time, chances, 0)) > max(where(is_time, 0, chances))
  return where(is_due and not is_time, -inf, left)
}

def chosen(ids, wanted) = ids[argsort(not wanted)[:sum(wanted)]]

def is_repetitive(said, count) {
  let words = bytes(decode(network.tokenizer, chosen(said, said < end and arange(room) < count)))
  let trimmed = words[minimum(1, len(words)):]
  return len(trimmed) > 2.4 * _deflate.compressed_size(trimmed)
}

# The likeliest language of a window.
def detected(heard) {
  if not is_multilingual { return -1 }
  let start, languages = rules.decoder_start_token_id, stack(leaves(rules.lang_to_id))
  let features, _ = whisper.read(network, heard, whisper.new_cache(network), start, 0)
  return languages[argmax(whisper.logits(network, features)[languages])]
}

# One try at a window, after the tokens of `context`. Gives the tokens `said`, their `count`, their
# mean log probability, and the chance that there is no speech.
def attempt(heard, context, language, temperature) {
  var opening = int(zeros(3 if is_multilingual else 1)) + rules.decoder_start_token_id
  if is_multilingual { opening[1], opening[2] = language, network.opening.task }
  let start = len(context) + int(len(context) > 0)
  let first = start + len(opening)
  var ids = full(int(previous), room + 1)
  ids[start - len(context) : start], ids[start:first] = context, opening

  var cache, said = whisper.new_cache(network), int(zeros(room))
  var count, total, silence = 0, 0.0, 0.0
  for position in range(minimum(room, first - 1 + most)) {
    let features, longer = whisper.read(network, heard, cache, ids[position], position)
    cache = longer
    if position != start and position < first - 1 { continue }
    let scores = whisper.logits(network, features)
    if position == start { silence = nn.softmax(scores)[no_speech] }
    if position < first - 1 { continue }
    let allowed = timed(scores, said, count)
    let token = nn.sample(allowed, temperature)
    total += nn.log_softmax(allowed)[token]
    if token == end { break }
    said[count], ids[position + 1] = token, token
    count += 1
  }
  return (said = said, count = count, log_chance = total / (count + 1), silence = silence)
}

# Words that are unlikely, or that loop, are drawn again at a higher temperature. Unlikely words
# where the model hears no speech are dropped.
def transcribed(heard, context, language) {
  var said, count, temperature, is_speech = int(zeros(room)), 0, 0.0, false
  for step in range(6) {
    temperature = step / 5
    let tried = attempt(heard, context, language, temperature)
    let is_unsure = tried.log_chance < unsure_below
    said, count, is_speech = tried.said, tried.count, tried.silence <= silence_above
    if is_unsure and not is_speech {
      count = 0
      break
    }
    if not is_unsure and not is_repetitive(said, count) { break }
  }
  return said, count, temperature, is_speech
}

# Unless a window ends with a phrase, what follows its last pair of times is heard again, so that no
# word is cut in two. Gives the number of tokens to keep, and of the frames that they cover.
def whole_phrases(said, count, length) {
  let place = arange(room)
  let is_time = said >= time_zero and place < count
  let pair = max(where(is_time and pad(is_time[:-1], 1, 0), place, 0))
  if pair == 0 or (is_time[maximum(count - 1, 0)] and pair < count - 1) { return count, length }
  return pair, 2 * (said[pair - 1] - time_zero)
}

# The context is the last `remembered` tokens of `history`.
var history, remembered = int(zeros(room // 2 - 1)), 0
var done, is_first = 0, true
while done < frames {
  let length = minimum(window, frames - done)
  if all(abs(samples[done * whisper.HOP : (done + length) * whisper.HOP]) <= 3e-4) {
    done += length  # In dead silence, the model makes words up.
    continue
  }
  var padded = zeros(window, size(levels, 1))
  padded[:length] = levels[done : done + length]
  let heard = whisper.hear(network, padded)
  let guess = spoken if spoken >= 0 else detected(heard)
  let context = history[len(history) - remembered:]
  let said, count, temperature, is_speech = transcribed(heard, context, guess)
  let kept, covered = whole_phrases(said, count, length)
  done += covered

  let is_word = said < end and arange(room) < kept
  if not any(is_word) { continue }
  if is_speech { spoken = guess }
  history = concat((history, said))[kept : kept + len(history)]
  remembered = minimum(remembered + kept, len(history)) if remembers and temperature < 0.5 else 0

  let words = decode(network.tokenizer, chosen(said, is_word))
  if is_first {  # Without the space that its first word starts with.
    write decode(network.tokenizer, encode(network.tokenizer, words, wrap = false, trim = true))
  } else {
    write words
  }
  is_first = false
}
write "\n"
