# IR Forge, chapter 36: teach a transformer to continue `a b c` as `a b c a b c a`. It learns its
# 16 sequences by heart and does poorly on the rest. More data helps.
#
#   mgc run examples/book/train.mg
#   mgc sweep examples/book/train.mg training_size=16,32 seed=1,3
import nn
import model
import recipe

const blocks = 2
const heads = 2           # 1, 2, 4 or 8: they share a width of 8.
const training_size = 16  # At most 48, which leaves 16 to hold out.
param rate = 0.5
param seed = 1
param steps = 200

let sequences = recipe.shuffled_sequences()
let training = sequences[:training_size]
let held_out = sequences[training_size : training_size + 16]
let positions = recipe.positions(7, 8, base = 10)

# Nothing foretells the first three tokens, so only the last four are scored.
def predict(w, tokens) = model.logits(w, tokens, positions)[:, 2:-1]
def loss(w, tokens) = nn.cross_entropy(predict(w, tokens), tokens[:, 3:])
def correct(w, tokens) = sum(argmax(predict(w, tokens), axis = -1) == tokens[:, 3:])

let checkpoints = int([0, 1, 10, 25, 50, 100, 150, 200])
var w = recipe.training_weights(seed, blocks, heads)
for step in range(steps) {
  let value, slope = value_and_grad(loss)(w, training)
  if any(step == checkpoints) { report(step = step, loss = value, correct = correct(w, training)) }
  w = w - rate * slope  # `slope` is a tree like `w`, so this moves every weight.
}
report(step = steps, loss = loss(w, training), correct = correct(w, training),
       held_out_loss = loss(w, held_out), held_out_correct = correct(w, held_out),
       unseen_correct = correct(w, sequences[training_size:]),
       overall_correct = correct(w, sequences))

# Continue a prompt with the likeliest token each time. Attention never looks ahead, so the zeros
# that are still to be filled in do no harm.
var sequence = int([1, 3, 0, 0, 0, 0, 0])
for i in range(3, 7) {
  sequence[i] = argmax(model.logits(w, sequence[none, :], positions)[0, i - 1])
}
print "generated {sequence}"
