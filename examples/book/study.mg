# The experiment of train.mg with every choice made a setting. The defaults are chapter 36's, and
# `blocks=1 heads=1 head_width=8 rate=1.0` is chapter 35's. study.py runs the sweeps.
#
#   mgc sweep examples/book/study.mg decay=0,0.01 seed=1..50
import nn
import model
import probe
import recipe

const blocks = 2
const heads = 2
const head_width = 4
const training_size = 16
param rate = 0.5
param decay = 0.0  # Each step also takes `rate * decay` of every weight away.
param scale = 0.3  # Matrices start within this of zero. The embedding starts within 1.
param split = 5    # Seeds the shuffle of the sequences. 0 gives each seed a shuffle of its own.
param steps = 200
param seed = 1

assert training_size > 0 and training_size < 64, "training_size must be from 1 to 63"
assert heads <= 8, "weights are drawn for at most 8 heads"

# The weights have the book's distribution, but not its stream, in which neighbouring seeds are
# correlated and one more head shifts every later draw. Here each matrix has its own key, so two
# models with one seed start alike in every part that they share.
def drawn(block, role, span, rows, columns) {
  seed(seed, block, role)
  return recipe.spread(uniform(rows, columns), span)
}

def head_matrix(block, role) {  # [heads, head_width, width]
  let by_feature = drawn(block, role, scale, head_width * 8, 8)
  return permute(reshape(by_feature, head_width, 8, 8)[:, :heads], 1, 0, 2)
}

let norm = (gain = ones(8), shift = zeros(8))
def block(i) {
  def projection(role) = permute(head_matrix(i, role), 2, 0, 1)
  return (attention_norm = norm, feed_norm = norm,
          attention = (query = projection(0), key = projection(1), value = projection(2),
                       output = head_matrix(i, 3)),
          feed = (up = drawn(i, 4, scale, 8, 16), up_bias = zeros(16),
                  down = drawn(i, 5, scale, 16, 8), down_bias = zeros(8)))
}

var w = (embed = drawn(0, 0, 1.0, 4, 8), blocks = (block(i + 1) for i in range(blocks)),
         final_norm = norm, unembed = drawn(0, 1, scale, 8, 4))

seed(seed, 0, 2)
let sequences = recipe.sequences()[argsort(uniform(64) if split == 0 else recipe.draws(split, 64))]
let training, unseen = (sequences[:training_size], sequences[training_size:])
let positions = recipe.positions(7, 8, base = 10)

def predict(w, tokens) = model.logits(w, tokens, positions)[:, 2:-1]
def loss(w, tokens) = nn.cross_entropy(predict(w, tokens), tokens[:, 3:])
def right(w, tokens) = mean(tensor(argmax(predict(w, tokens), axis = -1) == tokens[:, 3:]))

for step in range(steps) { w = w - rate * (grad(loss)(w, training) + decay * w) }

# The answer always lies two positions back. How much does the keenest head attend to it?
let on_answer = probe.patterns(w, unseen, positions)[..., 2:6, :] * one_hot(arange(4), 7)
report(loss = loss(w, training), fitted = right(w, training), unseen = right(w, unseen),
       two_back = max(mean(sum(on_answer, axis = -1), axis = (1, 3))))
