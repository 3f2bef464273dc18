# Looking inside the transformer of model.mg.
import nn
import model

# How much each position attends to each other: [blocks, batch, heads, time, time].
def patterns(w, tokens: int[batch, time], positions) {
  let identity = one_hot(arange(time), time)  # As values, it makes attention return its weights.
  var x = w.embed[tokens] + positions
  var found = zeros(len(w.blocks), batch, size(w.blocks[0].attention.query, 1), time, time)
  for i, layer in enumerate(w.blocks) {
    let seen = model.norm(x, layer.attention_norm)
    found[i] = nn.attention(model.project(seen, layer.attention.query),
                            model.project(seen, layer.attention.key), identity)
    x = model.block(x, layer)
  }
  return found
}
