# Continue a prompt with GPT-2:
#   mgc run generate.mg weights=model.safetensors vocabulary=tokenizer.json prompt="Goats climb"
# Without a vocabulary, the prompt is a file of `given` ids, and each new id is printed.
precision f32
import nn
import model

const vocabulary = ""
param weights = "model.safetensors"
param prompt = "prompt.npy"
param given = 1          # How many ids that file has.
param length = 64        # The most tokens to add.
param temperature = 0.0  # 0 always takes the likeliest token.
param top_k = 0
param seed = 0
param stop = 50256  # The token that ends a text.

let w = model.published(load(weights))
let context = size(w.wpe.weight, 0)
let is_text = vocabulary != ""
let tok = tokenizer(vocabulary) if is_text else none

def read_prompt() {
  if is_text { return encode(tok, prompt, limit = context) }
  let ids: int[given] = load(prompt)
  return ids
}

let tokens = read_prompt()
let count = len(tokens)
assert count > 0, "the prompt is empty, but the model needs a token to start from"
assert length >= 0, "length cannot be negative, but is {length}"
assert count + length <= context, "{count} tokens and {length} more exceed the context of {context}"
if is_text { write prompt }

# The prompt is read all at once. After that, each token is read alone, against the cache.
let features, filled = model.advance(w, model.new_cache(w, count + length), tokens, 0)
var cache = filled
var latest = features[count - 1]
seed(seed)
for position in range(count, count + length) {
  let token = nn.sample(model.unembed(latest, w), temperature, top_k)
  if token == stop { break }
  if is_text { write decode(tok, token) } else { print token }
  let next, longer = model.advance(w, cache, reshape(token, 1), position)
  latest = next[0]
  cache = longer
}
if is_text { write "\n" }
