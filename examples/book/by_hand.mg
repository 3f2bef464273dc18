# The training of train.mg with the backward pass written out, as IR Forge, chapter 36, has to do
# it: this is the work that `grad` saves. `gradient(w, tokens)` equals `grad(loss)(w, tokens)`.
#
# `d_x` is the slope of the loss with respect to x. Each `_back` takes the slope at a layer's
# output, with the layer's input and weights, and returns the slopes of those two.
import nn
import model
import recipe

const blocks = 2
const heads = 2
const training_size = 16
param rate = 0.5
param seed = 1
param steps = 200

let positions = recipe.positions(7, 8, base = 10)

def predict(w, tokens) = model.logits(w, tokens, positions)[:, 2:-1]
def loss(w, tokens) = nn.cross_entropy(predict(w, tokens), tokens[:, 3:])
def correct(w, tokens) = sum(argmax(predict(w, tokens), axis = -1) == tokens[:, 3:])

# A weight serves every position of every sequence, so its slope is a sum over both.
def bias_slope(d_out) = sum(sum(d_out, axis = 0), axis = 0)
def matrix_slope(x, d_out) = contract(x, (0, 1), d_out, (0, 1))

def norm_back(d_out, x, w) {
  def average(y) = mean(y, axis = -1, keep = true)
  let centred = x - average(x)
  let spread = sqrt(average(centred ** 2) + 1e-5)
  let unit = centred / spread
  let d_unit = d_out * w.gain
  # Shifting or scaling a row changes nothing, so those two directions drop out of its slope.
  let d_x = (d_unit - average(d_unit) - unit * average(d_unit * unit)) / spread
  return (d_x, (gain = bias_slope(d_out * unit), shift = bias_slope(d_out)))
}

def feed_back(d_out, x, w) {
  let wide = x @ w.up + w.up_bias
  let d_wide = where(wide >= 0, d_out @ transpose(w.down), 0)
  let d_w = (up = matrix_slope(x, d_wide), up_bias = bias_slope(d_wide),
             down = matrix_slope(relu(wide), d_out), down_bias = bias_slope(d_out))
  return (d_wide @ transpose(w.up), d_w)
}

def attend_back(d_out, x, w) {
  let query = model.project(x, w.query)  # [batch, heads, time, part]
  let key = model.project(x, w.key)
  let value = model.project(x, w.value)
  let scale = 1 / sqrt(size(query, 3))
  let place = arange(size(x, 1))
  let mask = where(place[:, none] >= place[none, :], 0.0, -inf)
  let pattern = nn.softmax(query @ transpose(key) * scale + mask)

  let d_mixed = model.project(d_out, permute(w.output, 2, 0, 1))
  let d_pattern = d_mixed @ transpose(value)
  let d_scores = pattern * (d_pattern - sum(pattern * d_pattern, axis = -1, keep = true)) * scale
  let d_query = d_scores @ key
  let d_key = transpose(d_scores) @ query
  let d_value = transpose(pattern) @ d_mixed

  # x reaches the loss through the query, key and value of every head, and the routes add up.
  def to_input(d_part, matrix) = contract(d_part, (1, 3), matrix, (1, 2))
  def to_matrix(d_part) = contract(x, (0, 1), d_part, (0, 2))
  let d_x = to_input(d_query, w.query) + to_input(d_key, w.key) + to_input(d_value, w.value)
  let d_w = (query = to_matrix(d_query), key = to_matrix(d_key), value = to_matrix(d_value),
             output = contract(pattern @ value, (0, 2), d_out, (0, 1)))
  return (d_x, d_w)
}

def block_back(d_out, x, w) {
  let seen = model.norm(x, w.attention_norm)
  let middle = x + model.attend(seen, w.attention)
  let d_fed, d_feed = feed_back(d_out, model.norm(middle, w.feed_norm), w.feed)
  let d_through_feed, d_feed_norm = norm_back(d_fed, middle, w.feed_norm)
  let d_middle = d_out + d_through_feed  # A residual connection passes its slope straight on.
  let d_seen, d_attention = attend_back(d_middle, seen, w.attention)
  let d_through_attention, d_attention_norm = norm_back(d_seen, x, w.attention_norm)
  let d_w = (attention_norm = d_attention_norm, attention = d_attention,
             feed_norm = d_feed_norm, feed = d_feed)
  return (d_middle + d_through_attention, d_w)
}

def gradient(w, tokens: int[batch, 7]) {
  # Forwards, keeping what went into each block.
  var x = w.embed[tokens] + positions
  var inputs = (x for layer in w.blocks)
  for i, layer in enumerate(w.blocks) {
    inputs[i] = x
    x = model.block(x, layer)
  }
  let final = model.norm(x, w.final_norm)
  let chances = nn.softmax(final @ w.unembed)

  # Backwards, from the last block to the first. Only positions 2 to 5 are scored.
  let vocabulary = size(w.embed, 0)
  var d_logits = zeros(batch, 7, vocabulary)
  d_logits[:, 2:-1] = (chances[:, 2:-1] - one_hot(tokens[:, 3:], vocabulary)) / (4 * batch)
  let d_last, d_final_norm = norm_back(d_logits @ transpose(w.unembed), x, w.final_norm)
  var d_x = d_last
  var d_blocks = w.blocks * 0
  for i, layer in enumerate(w.blocks) {
    let d_input, d_block = block_back(d_x, inputs[-1 - i], w.blocks[-1 - i])
    d_x = d_input
    d_blocks[-1 - i] = d_block
  }
  return (embed = matrix_slope(one_hot(tokens, vocabulary), d_x), blocks = d_blocks,
          final_norm = d_final_norm, unembed = matrix_slope(final, d_logits))
}

let sequences = recipe.shuffled_sequences()
let training = sequences[:training_size]
let held_out = sequences[training_size : training_size + 16]
let checkpoints = int([0, 1, 10, 25, 50, 100, 150, 200])

var w = recipe.training_weights(seed, blocks, heads)
for step in range(steps) {
  if any(step == checkpoints) {
    report(step = step, loss = loss(w, training), correct = correct(w, training))
  }
  w = w - rate * gradient(w, training)
}
report(step = steps, loss = loss(w, training), correct = correct(w, training),
       held_out_loss = loss(w, held_out), held_out_correct = correct(w, held_out),
       unseen_correct = correct(w, sequences[training_size:]),
       overall_correct = correct(w, sequences))
