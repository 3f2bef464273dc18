# Talk with a language model: about a prompt, or else about each line of input.
# The `default` settings come from the model's files, where it has them.
precision f32
import decoder
import llama_files
import _sampling

const model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name, a folder or a .gguf.
const weights = "stored"                             # Or f32, bf16, f16, q8_0 or q4_0.
const cache = "f32" if weights == "f32" else "f16"   # The KV cache's format. Or bf16.

if cache != "f32" and cache != "f16" and cache != "bf16" {
  refuse("cache must be f32, f16 or bf16, not {cache}")
}
let network = decoder.open(model, weights)
let language = llama_files.language(model)
let default = _sampling.defaults(model)

param prompt = ""                                 # The one question to answer. Piped input follows it.
param system = ""                                 # The system message, in place of the template's.
param temperature = default.temperature           # 0 always takes the likeliest token.
param top_k = default.top_k                       # Draw from only so many of the likeliest tokens.
param top_p = default.top_p                       # Draw from only this share of the probability.
param min_p = default.min_p                       # Skip tokens below this share of the best's chance.
param repeat_penalty = default.repeat_penalty     # Above 1, tokens already used become less likely.
param repeat_last_n = default.repeat_last_n       # How many tokens back that looks. -1 is all.
param seed = 0                                    # The same seed gives the same answers.
param length = default.length                     # The most tokens in an answer.
param context = minimum(network.positions, 4096)  # The most tokens in the conversation.
param stop = true                                 # Whether an answer ends where the model ends it.

assert length >= 0, "length cannot be negative, but is {length}"
assert 0 <= min_p and min_p <= 1, "min_p must be between 0 and 1, not {min_p}"
assert 0 < repeat_penalty and repeat_penalty < inf,
  "repeat_penalty must be above 0, but is {repeat_penalty}"
assert repeat_last_n >= -1, "repeat_last_n must be -1 or more, but is {repeat_last_n}"
assert 0 < context and context <= network.positions,
  "context must be from 1 to this model's {network.positions}, but is {context}"

let template = language.template
let MOST_BYTES = 1048576  # In a prompt, with its input.

# A conversation, `talk`, is a record:
#
#   ids, count   its tokens are the first `count` ids
#   cached       how many of those are in the KV cache
#   opens        true at the first token of each turn
#   latest       where the last turn starts
#   asking       that turn's tokens before its answer
#   lead         the tokens after those with which the template begins the reasoning
def appended(talk, ids) {
  var longer = talk
  let count = minimum(len(ids), context)
  longer.count += count
  longer.ids[talk.count : talk.count + count] = ids[:count]
  return longer
}

# Append the tokens of `text`. It is encoded after the `previous` text, since SentencePiece would
# put a space before it if it stood alone.
def extended(talk, previous, text, trim = template.trims) {
  let most = context + len(bytes(previous)) + 1
  def ids(x) = encode(language.tokenizer, x, most, wrap = false, truncate = true, trim = trim)
  let known, both = ids(previous), ids(previous + text)
  if len(both) >= len(known) {
    if all(both[:len(known)] == known) { return appended(talk, both[len(known):]) }
  }
  return appended(talk, ids(text))
}

def asked(talk, question) {
  var opened = talk
  opened.opens[talk.count], opened.latest = true, talk.count
  let turn = "{template.before_user}{question}{template.after_user}"
  if talk.asking > 0 {
    opened = extended(opened, template.after_answer, turn)
  } else if system == "" {
    opened = extended(opened, template.start, turn)
  } else {
    opened = extended(opened, template.after_system, turn)
  }
  opened.asking = opened.count - opened.latest
  if has(template, "reasoning") {
    opened = extended(opened, template.after_user, template.reasoning.start)
  }
  opened.lead = opened.count - opened.latest - opened.asking
  return opened
}

# The prompt, and after an empty line whatever is piped in.
def whole_prompt() {
  var whole, filled = int(zeros(MOST_BYTES)), len(bytes(prompt))
  whole[:filled] = bytes(prompt)
  if not is_terminal(0) {
    for number, line in enumerate(lines()) {
      let start = filled + 1 + int(number == 0)
      let end = start + len(bytes(line))
      assert end <= MOST_BYTES, "the prompt and its input are longer than {MOST_BYTES} bytes"
      whole[filled:start] = 10
      whole[start:end] = bytes(line)
      filled = end
    }
  }
  return text(whole[:filled])
}

# The latest answer as the template keeps it: only what follows the end of its reasoning.
def without_reasoning(talk, reasoning) {
  let first = talk.latest + talk.asking
  let said = bytes(decode(language.tokenizer, talk.ids[first + talk.lead : talk.count]))
  let end = bytes(reasoning.end)
  var start = 0
  for i in range(len(said) - len(end) + 1) {
    if all(said[i : i + len(end)] == end) { start = i + len(end) }
  }
  if start == 0 and talk.lead == 0 { return talk }
  while start < len(said) {
    if not any(said[start] == bytes(reasoning.skips)) { break }
    start += 1
  }
  var short = talk
  short.count, short.cached = first, minimum(talk.cached, first)
  return extended(short, template.after_user, text(said[start:]), reasoning.trims)
}

# Drop the oldest turns after the first `head` tokens. The rest must then be read again, so this
# frees half the context if it can.
def shortened(talk, head) {
  write_error("[the context of {context} tokens is full, so the oldest turns are dropped]\n")
  let place = arange(size(talk.ids, 0))
  let fits = talk.opens and talk.count - place <= (context - head) // 2
  let kept = min(where(fits, place, talk.latest))
  var short = talk
  short.ids[head : head + talk.count - kept] = talk.ids[kept : talk.count]
  short.opens = talk.opens[minimum(place + kept - head, size(place, 0) - 1)] and place >= head
  short.count, short.latest = talk.count - kept + head, talk.latest - kept + head
  short.cached = head
  return short
}

let blank = int(zeros(5 * context + 1))
var talk = (ids = blank, opens = blank > 0, count = 0, cached = 0, latest = 0, asking = 0, lead = 0)
if system == "" {
  talk = extended(talk, "", template.start)
} else {
  talk = extended(talk, "", "{template.before_system}{system}{template.after_system}")
}
let head = talk.count
assert head < context, "the system message does not fit in a context of {context} tokens"

var kv_cache = decoder.new_cache(network, context, cache)
var furthest = 0  # The tokens that it has last read up to.
seed(seed)
while true {
  let before = talk
  if prompt != "" {
    talk = asked(talk, whole_prompt())
  } else {
    let line, is_there = input("> ")
    if not is_there { break }
    talk = asked(talk, line)
  }

  if head + talk.count - before.count >= context {
    assert prompt == "" and is_terminal(0),
      "the prompt does not fit in a context of {context} tokens, of which {head} open the chat"
    write_error("[that does not fit in the context of {context} tokens, so it is left out]\n")
    talk = before
  } else {
    if talk.count >= context { talk = shortened(talk, head) }
    let unread, began = talk.count - talk.cached, clock()
    var answering, made, is_cut = began, 0, false
    while made < length {
      if prompt == "" and is_terminal(0) {
        if interrupted() { break }
      }
      if talk.count == context {
        if is_terminal(1) and is_terminal(2) { write_error("\n") }
        if talk.latest == head {
          write_error("[the answer has filled the context of {context} tokens]\n")
          break
        }
        talk = shortened(talk, head)
      }
      if talk.cached < furthest and not decoder.rewinds(kv_cache) { talk.cached = 0 }
      let unseen = talk.ids[talk.cached : talk.count]
      let logits = decoder.step(network, var kv_cache, unseen, talk.cached)
      talk.cached, furthest = talk.count, talk.count

      let oldest = 0 if repeat_last_n < 0 else maximum(talk.count - repeat_last_n, 0)
      let penalised = _sampling.penalised(logits, talk.ids[oldest : talk.count], repeat_penalty)
      let token = _sampling.draw(penalised, temperature, top_k, top_p, min_p)
      let is_over = stop and any(token == language.ends)
      if not is_over {
        # As a whole text, the first token loses the space that SentencePiece puts before it.
        if made == 0 {
          write decode(language.tokenizer, reshape(token, 1))
        } else {
          write decode(language.tokenizer, token)
        }
        talk.ids[talk.count] = token
        talk.count += 1
      }
      # The compiler may delay work until its result is used, so read the clock after that use.
      if made == 0 { answering = clock() }
      made += 1
      if is_over { break }
      is_cut = made == length
    }
    write "\n"
    if is_cut and stop and length == default.length {
      write_error("[the answer is cut at {length} tokens; give a greater length]\n")
    }
    if is_terminal(2) and made > 0 {
      let writing = clock() - answering
      write_error("[read {unread} tokens at {unread / (answering - began):.0f}/s")
      if made > 1 { write_error(", wrote {made} at {(made - 1) / writing:.0f}/s") }
      write_error("]\n")
    }
    if prompt != "" { break }
    if has(template, "reasoning") { talk = without_reasoning(talk, template.reasoning) }
    talk = extended(talk, "0", template.after_answer)  # The digit stands for any answer.
  }
}
