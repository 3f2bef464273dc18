# Talk with a Llama, SmolLM2 or Qwen2 model: about a prompt, or else about each line of input.
precision f32
import nn
import llama
import llama_files

const model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name, a folder or a .gguf.
const weights = "stored"                             # Or f32, bf16, f16, q8_0 or q4_0.

let network = llama.open(model, weights)
let language = llama_files.language(model)

param prompt = ""
param system = ""        # Without one, the model's own stands.
param temperature = 0.6  # 0 always takes the likeliest token.
param top_k = 40
param top_p = 0.9
param seed = 0
param length = 1024      # The most tokens in an answer.
param context = minimum(network.positions, 4096)
param stop = true        # Whether an answer ends where the model ends it.

assert length >= 0, "length cannot be negative, but is {length}"
assert 0 < context and context <= network.positions,
  "context must be from 1 to this model's {network.positions}, but is {context}"

let form = language.template
let closing = encode(language.tokenizer, form.after_answer, wrap = false)
let ends = concat((stack(language.ends), closing[:minimum(1, size(closing, 0))]), axis = 0)

# The first `count` of the `ids` are the conversation, of which the cache holds the first `cached`.
# `opens` marks where each turn starts.
def extended(talk, text) {
  let ids = encode(language.tokenizer, text, context, wrap = false, truncate = true, trim = form.trims)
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
  let place = arange(size(talk.ids, 0))
  let fits = talk.opens and talk.count - place <= (context - head) // 2
  let kept = min(where(fits, place, talk.latest))
  var short = talk
  short.ids[head : head + talk.count - kept] = talk.ids[kept : talk.count]
  short.opens = talk.opens[minimum(place + kept - head, size(place, 0) - 1)] and place >= head
  short.count, short.latest, short.cached = talk.count - kept + head, talk.latest - kept + head, head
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

var cache = llama.new_cache(network, context, "f32" if weights == "f32" else "f16")
seed(seed)
while true {
  let before = talk.count
  if prompt != "" {
    talk = asked(talk, prompt)
  } else {
    if is_terminal(0) { write_error("> ") }
    for line in lines() {
      talk = asked(talk, line)
      break
    }
    if talk.count == before { break }
  }
  assert head + talk.count - before < context,
    "the prompt does not fit in a context of {context} tokens, with the system message's {head}"

  let began = clock()
  var answering, prompt_tokens, made = began, talk.count - talk.cached, 0
  while made < length {
    if talk.count >= context {
      if talk.latest == head {
        write_error("[the answer has filled the context of {context} tokens]\n")
        break
      }
      write_error("[the context of {context} tokens is full, so the oldest turns are dropped]\n")
      talk = shortened(talk, head)
    }
    let scores, longer = llama.read_long(
      network, cache, talk.ids[talk.cached : talk.count], talk.cached)
    cache, talk.cached = longer, talk.count
    if made == 0 { answering = clock() }
    made += 1

    let token = nn.sample(scores, temperature, top_k, top_p)
    if stop and any(token == ends) { break }
    write decode(language.tokenizer, token)
    talk.ids[talk.count] = token
    talk.count += 1
  }
  write "\n"
  if is_terminal(2) and made > 0 {
    write_error("[read {prompt_tokens} tokens at {prompt_tokens / (answering - began):.0f}/s")
    if made > 1 { write_error(", wrote {made} at {(made - 1) / (clock() - answering):.0f}/s") }
    write_error("]\n")
  }
  if prompt != "" { break }
  talk = extended(talk, form.after_answer)
}
