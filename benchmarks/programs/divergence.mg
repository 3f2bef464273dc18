# The mean KL divergence of a model from an exact one, at llama-perplexity's positions.
precision f32
import llama
import nn

const model = "model.gguf"
const exact = "exact.gguf"

let chunks = load("chunks.npy")
let length = size(chunks, 1)

def predictions(net, format, ids) {
  var cache = llama.new_cache(net, length, format)
  let hidden, _ = llama.read(net, cache, ids, 0)
  return nn.log_softmax(llama.logits(net, hidden[length // 2 : length - 1]))
}

let truth, rounded = llama.open(exact, weights = "f32"), llama.open(model)
var total = 0.0
for i in range(len(chunks)) {
  let p, q = predictions(truth, "f32", chunks[i]), predictions(rounded, "f16", chunks[i])
  total += mean(sum(where(p > -16, exp(p) * (p - q), 0), axis = -1))  # It leaves those out too.
}
report(divergence = total / len(chunks))
