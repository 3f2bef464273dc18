# Save what every contestant starts a GPT from: the weights, and a few batches to take in turn.
precision f32
import model

const vocabulary = 65
const layers = 4
const heads = 4
const width = 128
const context = 64
const batch = 12

save("inputs.safetensors", (weights = model.new_weights(vocabulary, context, width, heads, layers),
                            tokens = random_int(vocabulary, 4, batch, context + 1)))
