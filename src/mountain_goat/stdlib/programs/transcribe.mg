# Write down the words that are spoken in a recording, with a Whisper model.
precision f32
import transcriber
import whisper
import _transcripts

const model = "openai/whisper-tiny"  # A hub name or a folder.
const weights = "stored"             # Or f32, bf16, f16, q8_0 or q4_0.
param file = "speech.wav"
param language = ""    # A code such as en or de. Without one, it is the model's own, or detected.
param task = ""        # Either transcribe, or translate into English. Without one, the model's own.
param format = "text"  # Or srt, vtt or json, which have times.

let network = whisper.open(model, weights)
assert format == "text" or format == "srt" or format == "vtt" or format == "json",
  "format must be text, srt, vtt or json, not '{format}'"
var state = transcriber.start(network, language, task)

assert exists(file), "there is no file {file}; name a recording with file=..."
let sound = load(file)
if not has(sound, "samples") { refuse("file must name a recording") }
let recording = transcriber.listen(network, sound.samples, sound.rate, file)
let frames = len(recording.peaks)

# JSON has all the text again at its end. There is room for 400 bytes a second.
var count, whole, length = 0, int(zeros(4 * frames + 10000)), 0
def write_json(segment, count, var whole, var length) {
  let words = _transcripts.quoted(segment.text)
  let skipped = int(count == 0 and words[0] == bytes(" ")[0])
  whole[length : length + len(words) - skipped] = words[skipped:]
  length += len(words) - skipped
  if count > 0 { write "," }
  write "\n  " + _transcripts.json(segment, count)
}

if format == "vtt" { write "WEBVTT\n\n" }
if format == "json" { write "{{\"segments\": [" }
while state.done < frames {
  let window = transcriber.advance(network, recording, var state)
  for i in range(window.count) {
    let segment = transcriber.segment(network, window, i)
    if len(bytes(segment.trimmed)) == 0 { continue }
    if format == "srt" {
      write _transcripts.srt(segment, count)
    } else if format == "vtt" {
      write _transcripts.vtt(segment)
    } else if format == "json" {
      write_json(segment, count, var whole, var length)
    } else if count == 0 {
      write segment.trimmed
    } else {
      write segment.text
    }
    count += 1
  }
}
if format == "text" { write "\n" }
if format == "json" {
  let code = text(_transcripts.quoted(transcriber.language(network, state)))
  write "\n], \"language\": \"{code}\", \"text\": \"{text(whole[:length])}\"}}\n"
}
