# Training at the sizes of IR Forge, chapter 30: 4 positions, a vocabulary of 5, width 4, two blocks
# of two heads of width 2, and feed-forward width 8. The task is chapter 36's, cut to fit: read
# `a b c a`, and at the last two positions predict `a` and `b`. There are 125 such sequences.
#
#   mgc sweep examples/book/study_small.mg steps=200,2000 seed=1..50
import nn
import model
import recipe

const training_size = 32
param rate = 0.25
param steps = 200
param seed = 1  # Picks both the starting weights and the split.

assert training_size > 0 and training_size < 125, "training_size must be from 1 to 124"

seed(seed)
let sequences = argsort(uniform(125))[:, none] // int([[25, 5, 1, 25, 5]]) % 5
let training, unseen = (sequences[:training_size], sequences[training_size:])
let positions = recipe.positions(4, 4, base = 10000)

def predict(w, tokens) = model.logits(w, tokens[:, :4], positions)[:, 2:]
def loss(w, tokens) = nn.cross_entropy(predict(w, tokens), tokens[:, 3:])
def right(w, tokens) = mean(tensor(argmax(predict(w, tokens), axis = -1) == tokens[:, 3:]))

var w = recipe.forward_weights(random_int(2147483648), 2, 2)
for step in range(steps) { w = w - rate * grad(loss)(w, training) }
report(loss = loss(w, training), fitted = right(w, training), unseen = right(w, unseen))
