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

# Gives the logits after each of the `wanted` tokens.
def read(served, var cache, tokens, batch, wanted) {
  let features, longer = decoder.read(served.network, cache, tokens, batch)
  cache = longer
  return decoder.logits(served.network, features[wanted])
}

# If `allowed` is empty, all tokens are.
def choose(served, logits, allowed, biased, biases, used, penalty, temperature, top_k, top_p,
           min_p) {
  assert all(isfinite(logits)), "the model's numbers are no longer finite; try weights=f32"
  let usable = _sampling.without(logits, served.facts.default.suppressed)
  var scores = _sampling.penalised(usable, used, penalty)
  if len(biased) > 0 { scores = add_at(scores, biased, biases) }
  if len(allowed) > 0 { scores = where(allowed[:served.vocabulary], scores, -inf) }
  return _sampling.draw(scores, temperature, top_k, top_p, min_p)
}

# The token's own, and the 20 greatest with their ids.
def log_probabilities(logits, token) {
  let all = nn.log_softmax(logits)
  return all[token], top_k(all, minimum(20, len(all)))
}
