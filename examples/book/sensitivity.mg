# The run of train.mg twice, the second time with one starting weight nudged.
#
#   mgc sweep examples/book/sensitivity.mg steps=0,100,200
#   mgc run examples/book/sensitivity.mg   # Also prints the first run's attention.
import nn
import model
import probe
import recipe

param nudge = 1e-12
param rate = 0.5
param seed = 1
param steps = 200

let sequences = recipe.shuffled_sequences()
let training, held_out = (sequences[:16], sequences[16:32])
let positions = recipe.positions(7, 8, base = 10)

def loss(w, tokens) = nn.cross_entropy(model.logits(w, tokens, positions)[:, 2:-1], tokens[:, 3:])

var losses = zeros(2, 2)
for run in range(2) {
  var w = recipe.training_weights(seed, 2, 2)
  w.blocks[0].attention.query[0, 0, 0] += run * nudge
  for step in range(steps) { w = w - rate * grad(loss)(w, training) }
  losses[run] = [loss(w, training), loss(w, held_out)]
  if run == 0 {
    print (tokens = training[0], patterns = probe.patterns(w, training[:1], positions)[:, 0])
  }
}
report(loss = losses[0, 0], nudged_loss = losses[1, 0],
       held_out_loss = losses[0, 1], nudged_held_out_loss = losses[1, 1])
