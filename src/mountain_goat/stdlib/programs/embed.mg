# Turn each line of a file into a vector, so that lines of like meaning lie close.
precision f32
import embedder

const model = "sentence-transformers/all-MiniLM-L6-v2"  # A hub name or a folder.
const weights = "stored"                                # Or f32, bf16, f16, q8_0 or q4_0.
const prompt = ""                                       # The name of one of the model's prompts.
param file = "lines.txt"
param out = "vectors.npy"

let network = embedder.open(model, weights, prompt)

assert exists(file), "there is no file {file}; name one with file=..."
let count = len(lines(file))
assert count > 0, "{file} has no lines"

# So many lines wait to be sorted into batches.
let room = minimum(count, 2 ** 22 // network.limit + 1)
var ids, lengths = int(zeros(room, network.limit)), int(zeros(room))
var vectors = zeros(count, network.dimensions)
for i, line in enumerate(lines(file)) {
  let tokens, is_cut = embedder.tokens(network, line)
  if is_cut {
    write_error("{file}:{i + 1}: note: this line is cut to the model's {network.limit} tokens\n")
  }
  let held = i % room + 1
  ids[held - 1, :len(tokens)], lengths[held - 1] = tokens, len(tokens)
  if held == room or i + 1 == count {
    vectors[i + 1 - held : i + 1] = embedder.embed(network, ids[:held], lengths[:held])
  }
}
save(out, vectors)
