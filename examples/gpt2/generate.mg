# Continue a prompt with GPT-2, printing each new token's number. generate.py runs this on text.
precision f32
import nn
import model

param weights = "model.safetensors"
param prompt = "prompt.npy"
param given = 1          # The prompt's length. As a param, it changes without recompiling.
param length = 64        # The most tokens to add.
param temperature = 0.0  # 0 always takes the likeliest token.
param top_k = 0
param seed = 0
param stop = 50256       # The token that ends a text.

let w = model.published(load(weights))
let context = size(w.wpe.weight, 0)
assert given > 0, "the prompt is empty, but the model needs a token to start from"
assert length >= 0, "length cannot be negative, but is {length}"
assert given + length <= context, "{given} tokens and {length} more exceed the context of {context}"
let tokens: int[given] = load(prompt)

# The prompt is read all at once. After that, each token is read alone, against the cache.
let features, filled = model.advance(w, model.new_cache(w, given + length), tokens, 0)
var cache = filled
var latest = features[given - 1]
seed(seed)
for position in range(given, given + length) {
  let token = nn.sample(model.unembed(latest, w), temperature, top_k)
  if token == stop { break }
  print token
  let next, longer = model.advance(w, cache, reshape(token, 1), position)
  latest = next[0]
  cache = longer
}
