# Write down the words that are spoken in a .wav file, with a Whisper model.
precision f32
import nn
import audio
import whisper
import _files

const model = "openai/whisper-tiny"  # A hub name or a folder.
const weights = "stored"             # Or f32, bf16, f16, q8_0 or q4_0.
param file = "speech.wav"
param language = ""  # A code such as en or de. Without one, it is detected.

let network = whisper.open(model, weights)
let rules, window = network.rules, network.frames
let room = size(network.decoder.embed_positions.weight, 0)
let vocabulary = arange(size(network.unembed.weight, 0))

# The words come first among the ids. The last ids are times within a window, two frames apart.
let end, untimed = rules.eos_token_id, rules.no_timestamps_token_id
let no_speech, time_zero = untimed - 1, untimed + 1
let is_multilingual = _files.field(rules, "is_multilingual", false)
let languages = stack(leaves(rules.lang_to_id)) if is_multilingual else int([-1])

def among(name) {
  let listed = stack(leaves((-1, _files.field(rules, name, ()))))
  return any(vocabulary[:, none] == listed[none, :], axis = 1)
}
let never, not_first = among("suppress_tokens"), among("begin_suppress_tokens")

var spoken = -1
if language != "" and is_multilingual {
  for i in range(len(languages)) {
    if decode(network.tokenizer, languages[i]) == "<|{language}|>" { spoken = languages[i] }
  }
}
assert language == "" or spoken >= 0 or (language == "en" and not is_multilingual),
  "this model has no language '{language}'; give a code such as en, or none to detect it"

assert exists(file), "there is no file {file}; name a recording with file=..."
let sound = load(file)
if not has(sound, "samples") { refuse("file must name a .wav") }
assert len(sound.samples) > 0, "{file} holds no sound"
assert all(abs(sound.samples) < inf), "{file} holds samples that are not numbers"
let mono = mean(sound.samples, axis = 1)
var samples = zeros((len(mono) * whisper.RATE + sound.rate - 1) // sound.rate)
if sound.rate == whisper.RATE {
  samples = mono
} else {
  samples = audio.resample(mono, sound.rate, whisper.RATE)
}
let levels = whisper.log_mel(network, samples)

# A long recording is written with the times of its phrases, so that each window can start where
# the last whole phrase ended, and no word is cut in two.
let is_long = len(levels) > window

# Times come in pairs, which end one phrase and start the next. They never go back.
def timed(scores, said, count) {
  let is_time = vocabulary >= time_zero
  let latest = max(where(arange(room) < count, said, 0))
  let after_time = count > 0 and said[maximum(count - 1, 0)] >= time_zero
  let closes = after_time and count > 1 and said[maximum(count - 2, 0)] < time_zero
  let last_opening = time_zero + _files.field(rules, "max_initial_timestamp_index", window)
  let barred = (
    vocabulary == untimed
    or (is_time and (vocabulary < latest + int(not closes) or (after_time and not closes)))
    or (closes and vocabulary < end)
    or (count == 0 and (not is_time or vocabulary > last_opening)))
  let left = where(barred, -inf, scores)
  let chances = nn.softmax(left)
  let is_due = sum(where(is_time, chances, 0)) > max(where(is_time, 0, chances))
  return where(is_due and not is_time, -inf, left)
}

# Gives the tokens of one window, how many there are, and the language.
def transcribed(levels, given) {
  let heard = whisper.hear(network, levels)
  let opening = (3 if is_multilingual else 1) + int(not is_long)
  var cache, token, spoken = whisper.new_cache(network), rules.decoder_start_token_id, given
  var said, count, doubt, is_silent = int(zeros(room)), 0, 0.0, false
  for position in range(room - 1) {
    let features, longer = whisper.read(network, heard, cache, token, position)
    cache = longer
    var scores = zeros(len(vocabulary))
    if position == 0 or position >= opening - 1 { scores = whisper.logits(network, features) }
    if position == 0 {
      is_silent = nn.softmax(scores)[no_speech] > 0.6
      if is_multilingual {
        if spoken < 0 { spoken = languages[argmax(scores[languages])] }
      }
    }
    if position < opening - 1 {
      token = untimed
      if is_multilingual { token = stack((spoken, rules.task_to_id.transcribe, untimed))[position] }
    } else {
      scores = where(never or (count == 0 and not_first), -inf, scores)
      if is_long { scores = timed(scores, said, count) }
      token = argmax(scores)
      doubt -= nn.log_softmax(scores)[token]
      if token == end { break }
      said[count] = token
      count += 1
    }
  }
  # Whisper's authors take a window for silence if the model says so, and is unsure of its words.
  return said, 0 if is_silent and doubt > count + 1 else count, spoken
}

var done, is_first = 0, true
while done < len(levels) {
  let length = minimum(window, len(levels) - done)
  let first, last = (minimum(frame * whisper.HOP, len(samples)) for frame in (done, done + length))
  var heard = length
  if any(abs(samples[first:last]) > 3e-4) {  # In dead silence, the model makes words up.
    var padded = zeros(window, size(levels, 1))
    padded[:length] = levels[done : done + length]
    let said, count, language_found = transcribed(padded, spoken)
    spoken = language_found

    # Unless the window ends with a phrase, what follows its last pair of times is heard again.
    let place = arange(room)
    let is_time = said >= time_zero and place < count
    let pair = max(where(is_time and pad(is_time[:-1], 1, 0), place, 0))
    let is_whole = pair == 0 or (is_time[maximum(count - 1, 0)] and pair < count - 1)
    if is_long and not is_whole and said[maximum(pair - 1, 0)] > time_zero {
      heard = 2 * (said[pair - 1] - time_zero)
    }
    let is_word = said < end and place < (count if is_whole or not is_long else pair)
    let words = decode(network.tokenizer, said[argsort(not is_word)[:sum(is_word)]])
    if is_first and any(is_word) {  # Without the space that its first word starts with.
      write decode(network.tokenizer, encode(network.tokenizer, words, wrap = false, trim = true))
      is_first = false
    } else {
      write words
    }
  }
  done += heard
}
write "\n"
