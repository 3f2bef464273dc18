# IR Forge, chapter 30: one pass through an untrained transformer. Row i of the output is the
# chance of each of the five tokens coming after position i.
#
#   mgc run examples/book/forward.mg
#   mgc run examples/book/forward.mg tokens=1304          # Only the last row changes.
#   mgc run examples/book/forward.mg tokens=130244 heads=4
import nn
import model
import recipe

const tokens = "1302"  # Any number of digits from 0 to 4.
const blocks = 2
const heads = 2       # 1, 2 or 4: they share a width of 4.
const stages = false  # Also print the embedded input and each block's output.
param seed = 1

let w = recipe.forward_weights(seed, blocks, heads)
let batch = (bytes(tokens) - bytes("0"))[none, :]
let positions = recipe.positions(size(batch, 1), 4, base = 10000)

if stages {
  var x = w.embed[batch] + positions
  print x[0]
  for layer in w.blocks {
    x = model.block(x, layer)
    print x[0]
  }
}
print nn.softmax(model.logits(w, batch, positions)[0])
