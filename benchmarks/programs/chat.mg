# A decoder's speed, as llama-bench measures it: random tokens, and no sampling. After reading
# `depth` of them, it reports the tokens a second of each round of a prompt, and of generating.
precision f32
import decoder

const model = "model.gguf"
param depth = 0
param prompt = 512
param length = 256
param rounds = 1

let context = depth + maximum(maximum(prompt, length), 64)
let net = decoder.open(model)
var cache = decoder.new_cache(net, context)
let ids = random_int(1000, context)
var total = 0.0  # Of logits, which would not be computed if nothing used them.

for round in range(-1, rounds) {  # The first fills the cache, and warms up.
  let start = 0 if round < 0 else depth
  let count = maximum(depth, 64) if round < 0 else prompt
  if count > 0 {
    let began = clock()
    total += sum(decoder.step(net, var cache, ids[:count], start))
    if round >= 0 { report(prompt = count / (clock() - began), total = total) }
  }
  let began = clock()
  for t in range(depth, depth + (1 if round < 0 else length)) {
    total += sum(decoder.step(net, var cache, ids[t : t + 1], t))
  }
  if round >= 0 { report(generating = length / (clock() - began), total = total) }
}
