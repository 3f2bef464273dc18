# Continue a prompt, byte by byte, with a model that train.mg saved.
#
#   mgc run examples/gpt/sample.mg prompt="Once upon" length=300 temperature=0.7
precision f32
import nn
import model

param checkpoint = "gpt.safetensors"
param prompt = "\n"
param length = 500       # How many bytes to add.
param temperature = 0.8  # 0 always takes the likeliest byte.
param top_k = 40         # Choose among this many of the likeliest, or among all if 0.
param seed = 0

let w = load(checkpoint).weights
let context = size(w.positions, 0)
let given = size(bytes(prompt), 0)
assert given > 0, "the prompt is empty, but the model needs a byte to start from"
assert given <= context, "the prompt has {given} bytes, but the model's context is {context}"
assert length >= 0, "length cannot be negative, but is {length}"

var tokens = concat((bytes(prompt), int(zeros(length))))
var cache = model.new_cache(w)
var scores = zeros(256)
var first = 0  # The cache holds tokens[first:unread].
var unread = 0

seed(seed)
write prompt
for next in range(given, given + length) {
  # When the context is full, start again from its later half.
  if next - first > context {
    first = next - (context + 1) // 2
    unread = first
  }
  for i in range(unread, next) { scores, cache = model.advance(w, cache, tokens[i], i - first) }
  unread = next
  tokens[next] = nn.sample(scores, temperature, top_k)
  write "{text(tokens[next : next + 1])}"
}
write "\n"
