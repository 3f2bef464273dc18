# Talk with a language model: about a prompt, or else about each line of input.
# The `default` settings come from the model's files, where it has them.
precision f32
import decoder
import llama_files
import nn
import transformer
import _sampling

const model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name, a folder or a .gguf.
const weights = "stored"                             # Or f32, bf16, f16, q8_0 or q4_0.
const adapter = ""                                   # PEFT's folder of LoRA, or its hub name.
const cache = "f32" if weights == "f32" else "f16"   # The KV cache's format. Or bf16.

if cache != "f32" and cache != "f16" and cache != "bf16" {
  refuse("cache must be f32, f16 or bf16, not {cache}")
}
let network = decoder.open(model, weights, adapter)
let language = llama_files.language(model, whole = true)
let default = _sampling.defaults(model)

param prompt = ""                                 # The one question to answer. Piped input follows it.
param system = ""                                 # The system message, in place of the template's.
param think = language.template.thinks            # Whether the model reasons before it answers.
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

let MOST_BYTES = 1048576  # In a prompt with its input, and in a conversation.

# The conversation, `talk`, is the first `filled` of its `bytes`, with -1 after each message.
def say(var talk, message) {
  let end = talk.filled + len(bytes(message))
  assert end < len(talk.bytes), "the conversation is longer than {MOST_BYTES} bytes"
  talk.bytes[talk.filled : end], talk.bytes[end] = bytes(message), -1
  talk.filled = end + 1
}

# As many of its tokens as fit in the context, and how many there are.
def tokens(messages) {
  let all = concat((bytes(system), int([-1]), messages))
  return encode_chat(language.tokenizer, language.template, all, context, think)
}

def count_of(talk) = tokens(talk.bytes[:talk.filled])[1]

# Drop the oldest turns. The rest must then be read again, so this frees half the context if it
# can. The `answered` tokens are to follow.
def shorten(var talk, head, answered) {
  write_error("[the context of {context} tokens is full, so the oldest turns are dropped]\n")
  while true {
    let ended = cumsum(int(talk.bytes[:talk.filled] < 0))
    if ended[-1] == 1 { break }
    let dropped = sum(int(ended < 2)) + 1
    talk.bytes[:talk.filled - dropped] = talk.bytes[dropped : talk.filled]
    talk.filled -= dropped
    if count_of(talk) + answered - head <= (context - head) // 2 { break }
  }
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

var talk = (bytes = int(zeros(MOST_BYTES + 1)), filled = 0)
let head = tokens(int([-1]))[1]  # Those that even an empty question has.
assert system == "" or head < context,
  "the system message does not fit in a context of {context} tokens"

# The cache has read the first `cached` of the `ids`, of which there are `count`.
var kv_cache = decoder.new_cache(network, context, cache)
var ids, cached, count = int(zeros(context)), 0, 0
seed(seed)
while true {
  let before = talk.filled
  if prompt != "" {
    say(var talk, whole_prompt())
  } else {
    let line, is_there = input("> ")
    if not is_there { break }
    say(var talk, line)
  }

  let alone = tokens(talk.bytes[before : talk.filled])[1]
  if alone >= context {
    assert prompt == "" and is_terminal(0),
      "the prompt does not fit in a context of {context} tokens, of which {head} open the chat"
    write_error("[that does not fit in the context of {context} tokens, so it is left out]\n")
    talk.filled = before
  } else {
    if before > 0 {
      if count_of(talk) >= context { shorten(var talk, head, 0) }
    }
    var began, answering, unread = clock(), clock(), 0
    var asked, made, said, is_cut = 0, 0, 0, false  # `said` is `made`, less an end token.
    while made < length {
      if prompt == "" and is_terminal(0) {
        if interrupted() { break }
      }
      if made == 0 or count == context {
        if made > 0 {
          if is_terminal(1) and is_terminal(2) { write_error("\n") }
          if asked == alone {
            write_error("[the answer has filled the context of {context} tokens]\n")
            break
          }
          shorten(var talk, head, said)
        }
        let question = tokens(talk.bytes[:talk.filled])[0]
        let now = concat((question, ids[asked : asked + said]))
        let shared = minimum(cached, len(now) - 1)
        let same = sum(int(cumsum(int(now[:shared] != ids[:shared])) == 0))
        cached = same if transformer.can_resume(kv_cache, same) else 0
        asked, count, ids[:len(now)] = len(question), len(now), now
        if made == 0 { unread = count - cached }
      }
      let logits = decoder.step(network, var kv_cache, ids[cached:count], cached)
      cached = count

      let oldest = 0 if repeat_last_n < 0 else maximum(count - repeat_last_n, 0)
      let allowed = _sampling.without(logits, default.suppressed)
      let penalised = _sampling.penalised(allowed, ids[oldest:count], repeat_penalty)
      let token = nn.sample(penalised, temperature, top_k, top_p, min_p)
      let is_over = stop and any(token == language.ends)
      if not is_over {
        # As a whole text, the first token loses the space that SentencePiece puts before it.
        if made == 0 and not language.template.continues {
          write decode(language.tokenizer, reshape(token, 1))
        } else {
          write decode(language.tokenizer, token)
        }
        ids[count] = token
        count, said = count + 1, said + 1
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
    say(var talk, decode(language.tokenizer, ids[asked : asked + said]))
  }
}
