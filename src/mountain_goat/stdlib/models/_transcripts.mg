# A transcript's segments, as subtitles or as JSON. No words can end a cue or a string, or be markup.

# A row for each byte, of those that are written in its place and then -1s.
def _escapes(controls: int[32, n], swaps) {
  var table = pad(arange(256)[:, none], 0, 5, value = -1)
  table[:32, :n] = controls
  for plain, escaped in swaps { table[bytes(plain)[0], :len(escaped)] = escaped }
  return table
}

def _escaped(words, table) {
  let all = reshape(table[bytes(words)], -1)
  return all[argsort(all < 0)[:sum(all >= 0)]]
}

let _SPACES = full(bytes(" ")[0], 32, 1)
let _VTT = _escapes(_SPACES, (("&", bytes("&amp;")), ("<", bytes("&lt;")), (">", bytes("&gt;"))))

# SubRip has no escapes, so an invisible word joiner, U+2060, breaks up its tags and its arrow.
let _JOINER = int([226, 129, 160])
let _SRT = _escapes(_SPACES, (("<", concat((bytes("<"), _JOINER))),
                              ("{{", concat((bytes("{{"), _JOINER))),
                              (">", concat((_JOINER, bytes(">"))))))

let _HEX = bytes("0123456789abcdef")[stack((arange(32) // 16, arange(32) % 16), axis = 1)]
let _JSON = _escapes(concat((broadcast_to(bytes("\\u00"), 32, 4), _HEX), axis = 1),
                     (("\"", bytes("\\\"")), ("\\", bytes("\\\\"))))

def _cue(segment, mark, table) {
  def time(t) = "{t // 3600000:02d}:{t // 60000 % 60:02d}:{t // 1000 % 60:02d}{mark}{t % 1000:03d}"
  let words = text(_escaped(segment.trimmed, table))
  return "{time(segment.start)} --> {time(segment.end)}\n{words}\n\n"
}

def srt(segment, i) = "{i + 1}\n" + _cue(segment, ",", _SRT)
def vtt(segment) = _cue(segment, ".", _VTT)

# The bytes that go between the quotes of a JSON string.
def quoted(words) = _escaped(words, _JSON)

def json(segment, i) {
  def seconds(t) = "{t // 1000}.{t % 1000:03d}"
  let times = "\"start\": {seconds(segment.start)}, \"end\": {seconds(segment.end)}"
  return "{{\"id\": {i}, {times}, \"text\": \"{text(quoted(segment.text))}\"}}"
}
