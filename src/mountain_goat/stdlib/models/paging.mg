# Attention for many sequences at once, over a KV cache in pages (Kwon and others, 2023).
#
# A layer's `keys` and `values` are [pages, kv_heads, PAGE, head_dim]. Any sequence may have any
# page, and those that begin alike share theirs. One step reads a flat list of tokens, in which
# each sequence's are neighbours. The `batch` describes them:
#
#   positions   [time]               each token's, in its sequence
#   tables      [sequences, pages]   each sequence's pages, in order
#   blocks      [blocks, 3]          a sequence, and the first and the end of up to BLOCK tokens of it
#   owners      [time]               each token's block
#   spans       [sequences, 4]       the first and the end of its tokens; and for recurrent layers,
#                                    which state it goes on from, and which it leaves
#   context                          the most tokens that a sequence may have
import flash

let PAGE, BLOCK = 128, 32

# Into how many parts to split the keys, so that a lone token is enough work to share.
def parts(kv_heads) = 1 if kv_heads >= 8 else 2 if kv_heads > 2 else 4

def store(var pages, x: tensor[kv_heads, time, head_dim], batch) {
  let page = batch.tables[batch.blocks[batch.owners, 0], batch.positions // PAGE]
  pages[page[none, :], arange(kv_heads)[:, none], batch.positions[none, :] % PAGE] = x
}

# Gives the attention's output, and the logsumexp of each query's scores.
def attend(q: tensor[kv_heads, group, time, head_dim], cache, batch, window, rule) {
  let queries, count = permute(q, 0, 2, 1, 3), parts(kv_heads)
  let longest = max(batch.blocks[:, 2] - batch.blocks[:, 1])
  let height = len(zeros(BLOCK)[:longest])

  def sums_of(b, head, part) {
    let sequence, first = batch.blocks[b, 0], batch.blocks[b, 1]
    let positions = batch.positions[first : first + minimum(batch.blocks[b, 2] - first, BLOCK)]
    let n = len(positions)
    let rows = reshape(queries[head, first : first + n], n * group, head_dim)
    let high = reshape(broadcast_to(positions[:, none] + 1, n, group), n * group, 1)
    let low, end = none if window == none else high - window, positions[-1] + 1
    let earliest = 0 if window == none else maximum(positions[0] + 1 - window, 0) // PAGE

    var sums = flash.no_sums(n * group, head_dim)
    for j in range(earliest + (part - earliest) % count, (end + PAGE - 1) // PAGE, count) {
      let page, filled = batch.tables[sequence, j], minimum(end - j * PAGE, PAGE)
      let product = rows @ transpose(cache.keys[page, head, :filled])
      let seen = flash.sees(low, high, none, j * PAGE, size(product, 1))
      let scores = where(seen, flash.score(product, none, rule), -inf)
      sums = flash.absorbed(sums, scores, cache.values[page, head, :filled])
    }
    return map(y => flash.padded(y, height * group), sums)
  }

  # From [blocks, kv_heads, parts, rows, ...] to [time, kv_heads, parts, group, ...].
  def by_token(y) {
    let split = reshape(y, size(y, 0), kv_heads, count, height, group, size(y, -1))
    let places = arange(time) - batch.blocks[batch.owners, 1]
    return permute(split, 0, 3, 1, 2, 4, 5)[batch.owners, places]
  }
  let all = map(by_token, tabulate(sums_of, len(batch.blocks), kv_heads, count))
  return map(y => permute(y, 1, 2, 0, 3), flash.normalised(flash.combined(all)))
}

# Each sequence's rows of `inputs` go through `f(inputs, state)`, which gives outputs and a new state.
def carry(f, inputs, var states, batch) {
  var outputs = zeros_like(f(inputs, states[0])[0])
  for s in range(len(batch.spans)) {
    let first, end = batch.spans[s, 0], batch.spans[s, 1]
    let y, state = f(map(x => x[first:end], inputs), states[batch.spans[s, 2]])
    outputs[first:end], states[batch.spans[s, 3]] = y, state
  }
  return outputs
}
