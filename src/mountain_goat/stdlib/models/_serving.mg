# What the engine in Python asks of a decoder. paging.mg describes a batch, and its cache.
import decoder
import llama_files
import nn
import paging
import _sampling

def open(source, weights, adapter) {
  let network = decoder.open(source, weights, adapter)
  let default, vocabulary = _sampling.defaults(source), size(network.embed, 0)
  let facts = (default = default, ends = llama_files.language(source, whole = true).ends,
               vocabulary = vocabulary, positions = network.positions,
               usual = get(network, "short_context", network.positions))
  return (network = network, facts = facts, vocabulary = vocabulary,
          format = "f32" if weights == "f32" else "f16")
}

# For each layer, a page of keys and of values, or else one of each of its recurrent states.
def one_page(served) {
  def one(x) {
    if has(x, "keys") { return (keys = x.keys, values = x.values) }
    return map(y => y[0] if rank(y) > 0 else y, x)
  }
  return (one(x) for x in decoder.new_cache(served.network, paging.PAGE, served.format))
}

def copy(var pages, source, target) {
  for i, _ in enumerate(pages) { pages[i][target] = pages[i][source] }
}

# Each row of `wholes` and `reals` says how to choose one token, as `models/draws.py` packs them.
# Gives the token, which is -1 if the logits are not finite; and if they are asked for, its own log
# probability, and the 20 greatest with their ids.
def _choose(served, logits, wholes, reals, ids, biases, masks) {
  let _, k, used, biased, end, mask, has_logprobs = (wholes[i] for i in range(7))
  let penalty, temperature, top_p, min_p, draw = (reals[i] for i in range(5))
  let usable = _sampling.without(logits, served.facts.default.suppressed)
  var scores = _sampling.penalised(usable, ids[used:biased], penalty)
  if biased < end { scores = add_at(scores, ids[biased:end], biases[biased:end]) }
  if mask >= 0 { scores = where(masks[mask], scores, -inf) }

  var token = int(-1)
  if all(isfinite(logits)) {
    token = (argmax(scores) if temperature == 0
             else nn.pick(scores, draw, temperature, k, top_p, min_p))
  }
  let count = minimum(20, served.vocabulary)
  var logprobs, others = zeros(count + 1), int(zeros(count))
  if has_logprobs > 0 and token >= 0 {
    let all = nn.log_softmax(logits)
    let best, places = top_k(all, count)
    logprobs, others = concat((all[token][none], best)), places
  }
  return concat((token[none], others)), logprobs
}

# Read a batch, and choose what follows the token that each row of `wholes` starts by naming.
def step(served, var cache, tokens, batch, wholes, reals, ids, biases, masks) {
  let features, longer = decoder.read(served.network, cache, tokens, batch)
  cache = longer
  let logits = decoder.logits(served.network, features[wholes[:, 0]])
  def choose(i) = _choose(served, logits[i], wholes[i], reals[i], ids, biases, masks)
  return tabulate(choose, len(wholes))
}
