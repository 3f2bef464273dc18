# Texts to vectors, with whichever network the files hold: a BERT, a ModernBERT or a decoder.
import bert
import decoder
import modernbert
import pooling
import _bert_files
import _files
import _sentence_files

# A decoder reads each text by itself. Only its last token has seen the whole text.
def _decoder_features(model, ids: int[batch, time], lengths) {
  var x = zeros(batch, time, size(model.embed, 1))
  for i in range(batch) {
    let tokens = ids[i, :maximum(lengths[i], 1)]
    let cache = decoder.new_cache(model, len(tokens), "f32")
    x[i, :len(tokens)] = decoder.read(model, cache, tokens, 0)[0]
  }
  return x
}

# Gives the network's own record, with the fields that `bert.open` has for sentences, and:
#
#   features            a def of the model, the ids and their lengths
#   rows                the most texts in a batch. Memory is set aside for each to reach the limit
def open(source, weights = "stored", prompt = "") {
  let family = get(_files.config(source), "model_type", "unnamed")
  if _files.is_among(family, _bert_files.FAMILIES) {
    return (...bert.open(source, weights, prompt), features = bert.features, rows = 32)
  }
  let module = modernbert if family == "modernbert" else decoder
  let network = module.open(source, weights)
  let sentence = _sentence_files.read(source, network.positions, size(network.embed, 1), prompt)
  if family != "modernbert" {
    return (...network, ...sentence, features = _decoder_features, rows = 1)
  }
  return (...network, ...sentence, features = modernbert.features,
          rows = minimum(2 ** 16 // sentence.limit + 1, 32))
}

# The ids of the model's prompt and then `words`, and whether some had to be cut off.
def tokens(model, words) {
  def encoded(most) = encode(model.tokenizer, model.prompt + words, most, truncate = true)
  let ids = encoded(model.limit)
  return ids, len(encoded(model.limit + 1)) > model.limit if len(ids) == model.limit else false
}

# A vector for each row of `ids`, which has `lengths[i]` tokens and then padding.
def embed(model, ids: int[count, time], lengths: int[count]) {
  def vectors(rows, longest) {
    let x = model.features(model, ids[:, :longest][rows], lengths[rows])
    return pooling.vectors(model, x, lengths[rows])
  }
  return pooling.in_batches(vectors, lengths, model.dimensions, model.rows)
}
