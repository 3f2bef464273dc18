# One sequence of a Llama with random weights, a token at a time. The sizes are Llama 3.2 1B's.
precision f32
import llama
import nn

const format = "both"
const layers = 16
const width = 2048
const inner = 8192
const heads = 32
const kv_heads = 8
const vocabulary = 128256
const context = 1024
param checked = 1
param rounds = 0
param steps = 1

let head_dim = width // heads

def random_model(name) {
  # The peer makes the same weights from the same whole numbers.
  def weight(salt, rows, columns) {
    let place = arange(rows)[:, none] * columns + arange(columns)[none, :] + salt * 7919
    let hashed = (place % 65521 * (place % 65519) + place) % 8191 % 15 - 7
    return narrow(hashed * (columns ** -0.5 / 4), name)
  }
  def gain(i) = 1 + (arange(width) + i) % 3 / 8
  def layer(i) {
    def linear(j, rows, columns) = (weight = weight(7 * i + j, rows, columns))
    return (attention_norm = gain(i), feed_norm = gain(i + 1), query = linear(1, width, width),
            key = linear(2, kv_heads * head_dim, width),
            value = linear(3, kv_heads * head_dim, width), output = linear(4, width, width),
            gate = linear(5, inner, width), up = linear(6, inner, width),
            down = linear(7, width, inner))
  }
  let embed = weight(0, vocabulary, width)
  return (embed = embed, unembed = embed, layers = (layer(i) for i in range(layers)),
          final_norm = gain(0), eps = 1e-5, interleaved = false,
          frequencies = 500000.0 ** (-2 * arange(head_dim // 2) / head_dim))
}

# The first tokens are given, so that their scores can be compared. All others are sampled.
for name in ("bf16", "q4_0") if format == "both" else (format,) {
  let model = random_model(name)
  var cache, token = llama.new_cache(model, context), int(1)
  for position in range(checked + rounds * steps) {
    let logits = llama.step(model, var cache, reshape(token, 1), position)
    let made = position + 1 - checked
    token = where(made < 0, position + 2, nn.sample(logits))
    if made <= 0 or made % steps == 0 {
      report(format = name, spread = sqrt(mean(logits * logits)), first = logits[0])
    }
  }
}
