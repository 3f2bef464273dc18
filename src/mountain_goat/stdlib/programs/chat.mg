# Talk with a Llama, SmolLM2 or Qwen2 model: about a prompt, or else about each line of input.
precision f32
import nn
import llama
import llama_files

const model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name, a folder or a .gguf.
const weights = "stored"                             # Or f32, bf16, f16, q8_0 or q4_0.

let language = llama_files.language(model)
let network = llama.open(model, weights)

param prompt = ""
param system = ""        # Without one, the model's own stands.
param temperature = 0.6  # 0 always takes the likeliest token.
param top_k = 40
param top_p = 0.9
param seed = 0
param length = 1024  # The most tokens in an answer.
param context = minimum(network.positions, 4096)
param stop = true  # Whether an answer ends where the model ends it.

assert length >= 0, "length cannot be negative, but is {length}"
assert 0 < context and context <= network.positions,
  "context must be from 1 to this model's {network.positions}, but is {context}"

let form = language.template

# The first `count` of the `ids` are the conversation, of which the cache holds the first `cached`.
# `opens` marks where each turn starts.
def extended(talk, text) {
  let ids = encode(
    language.tokenizer, text, context, wrap = false, truncate = true, trim = form.trims)
  var longer = talk
  longer.count += size(ids, 0)
  longer.ids[talk.count : talk.count + size(ids, 0)] = ids
  return longer
}

def asked(talk, question) {
  var opened = talk
  opened.opens[talk.count], opened.latest = true, talk.count
  return extended(opened, "{form.before_user}{question}{form.after_user}")
}

# Reading what is left takes a while, so this clears half the context if it can.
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

let blank = int(zeros(3 * context + 1))
var talk = (ids = blank, opens = blank > 0, count = 0, cached = 0, latest = 0)
if system == "" {
  talk = extended(talk, form.start)
} else {
  talk = extended(talk, "{form.before_system}{system}{form.after_system}")
}
let head = talk.count
assert head < context, "the system message does not fit in a context of {context} tokens"

var cache = llama.new_cache(network, context, "f32" if weights == "f32" else "f16")
seed(seed)
while true {
  let before = talk
  if prompt != "" {
    talk = asked(talk, prompt)
  } else {
    if is_terminal(0) { write_error("> ") }
    for line in lines() {
      talk = asked(talk, line)
      break
    }
    if talk.count == before.count {
      if is_terminal(0) { write_error("\n") }
      break
    }
  }

  if head + talk.count - before.count >= context {
    assert prompt == "" and is_terminal(0),
      "the prompt does not fit in a context of {context} tokens, of which {head} open the chat"
    write_error("[that does not fit in the context of {context} tokens, so it is left out]\n")
    talk = before
  } else {
    if talk.count >= context { talk = shortened(talk, head) }
    let unread, began = talk.count - talk.cached, clock()
    var answering, made = began, 0
    while made < length {
      if talk.count == context {
        if is_terminal(1) and is_terminal(2) { write_error("\n") }
        if talk.latest == head {
          write_error("[the answer has filled the context of {context} tokens]\n")
          break
        }
        talk = shortened(talk, head)
      }
      let scores, longer = llama.read_long(
        network, cache, talk.ids[talk.cached : talk.count], talk.cached)
      cache, talk.cached = longer, talk.count

      let token = nn.sample(scores, temperature, top_k, top_p)
      let is_over = stop and any(token == language.ends)
      if not is_over {
        write decode(language.tokenizer, token)
        talk.ids[talk.count] = token
        talk.count += 1
      }
      # Work may be put off until its result is needed, so the clock comes after the token's use.
      if made == 0 { answering = clock() }
      made += 1
      if is_over { break }
    }
    write "\n"
    if is_terminal(2) and made > 0 {
      let writing = clock() - answering
      write_error("[read {unread} tokens at {unread / (answering - began):.0f}/s")
      if made > 1 { write_error(", wrote {made} at {(made - 1) / writing:.0f}/s") }
      write_error("]\n")
    }
    if prompt != "" { break }
    talk = extended(talk, form.after_answer)
  }
}
