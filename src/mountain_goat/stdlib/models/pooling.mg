# From a row of features for each token to one vector for each text.

# Pool the tokens from `first` up to each row's length. Gives [batch, width].
def pool(mode, x: tensor[batch, time, width], first, lengths) {
  let place, end = arange(time)[none, :, none], lengths[:, none, none]
  let counts = (place >= first) and (place < end)
  def total(y) = sum(where(counts, y, 0.0), axis = 1)
  if mode == "cls" { return total(where(place == first, x, 0)) }
  if mode == "lasttoken" { return total(where(place == end - 1, x, 0)) }
  if mode == "max" { return max(where(counts, x, -inf), axis = 1) }
  if mode == "weightedmean" { return total(x * (place + 1)) / maximum(total(place + 1), 1) }
  let count = maximum(total(1), 1)
  return total(x) / (count if mode == "mean" else sqrt(count))
}

# As a sentence model's own files ask: [batch, dimensions].
def vectors(model, x, lengths) {
  let pooled = (pool(mode, x, model.skipped, lengths) for mode in model.pooling)
  return model.finish(concat(pooled, axis = 1))
}

# `f(rows, longest)` gives `width` numbers for each of those rows. Texts go longest first, so those
# in a batch are of nearly one length, and need little padding.
def in_batches(f, lengths: int[count], width, most_rows, most_tokens = 1024) {
  let order = argsort(-lengths)
  var results, done = zeros(count, width), 0
  while done < count {
    let longest = maximum(lengths[order[done]], 1)
    let rows = minimum(most_rows, minimum(maximum(most_tokens // longest, 1), count - done))
    let batch = order[done : done + rows]
    results[batch] = f(batch, longest)
    done += rows
  }
  return results
}
