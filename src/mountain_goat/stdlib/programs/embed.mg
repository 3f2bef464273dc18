# Turn each line of a file into a vector, so that lines of like meaning lie close.
precision f32
import bert

const model = "sentence-transformers/all-MiniLM-L6-v2"  # A hub name or a folder.
const weights = "stored"                                # Or f32, bf16, f16, q8_0 or q4_0.
const prompt = ""                                       # The name of one of the model's prompts.
param file = "lines.txt"
param out = "vectors.npy"

let network = bert.open(model, weights, prompt)
let limit = network.limit
let TOKENS, ROWS = 1024, 32  # The most in a batch.

assert exists(file), "there is no file {file}; name one with file=..."
let count = len(lines(file))
assert count > 0, "{file} has no lines"

var ids, lengths = int(zeros(count, limit)), int(zeros(count))
for i, line in enumerate(lines(file)) {
  def encoded(most) = encode(network.tokenizer, network.prompt + line, most, truncate = true)
  let tokens = encoded(limit)
  ids[i, :len(tokens)], lengths[i] = tokens, len(tokens)
  if len(tokens) == limit {
    if len(encoded(limit + 1)) > limit {
      write_error("{file}:{i + 1}: note: this line is cut to the model's {limit} tokens\n")
    }
  }
}

# Lines go longest first, so those in a batch are of nearly one length, and need little padding.
let order = argsort(-lengths)
var vectors, done = zeros(count, network.dimensions), 0
while done < count {
  let longest = lengths[order[done]]
  let rows = minimum(ROWS, minimum(maximum(TOKENS // longest, 1), count - done))
  let batch = order[done : done + rows]
  vectors[batch] = bert.embed(network, ids[:, :longest][batch], lengths[batch])
  done += rows
}
save(out, vectors)
