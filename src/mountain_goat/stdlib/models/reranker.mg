# A cross-encoder: a BERT that reads a query and a text together, and scores how well they fit.
import nn
import bert
import pooling
import _bert_files
import _files
import _sentence_files

# The record of `bert.open`, less what pools a sentence, with the two linear layers of a `head`.
def open(source, weights = "stored") {
  let network = _bert_files.model(source, weights,
                                  (positions, _) => _sentence_files.for_pairs(source, positions))
  let w, config, is_bert = _files.tensors(source), _files.config(source), network.family == "bert"
  let head = (hidden = get(w, "bert.pooler.dense" if is_bert else "classifier.dense", none),
              output = get(w, "classifier" if is_bert else "classifier.out_proj", none))
  let class = (...get(config, "architectures", ()), "ForSequenceClassification")[0]
  _files.require(head.hidden != none and head.output != none
                 and ends_with(class, "ForSequenceClassification"), source,
                 "it is not a bert, roberta or xlm-roberta with a head that classifies sequences")
  return (...network, head = head)
}

# The ids of a pair, how many of them belong to the query, and whether some had to be cut off. The
# longer of the two is cut first. BERT has one closing token between them, and RoBERTa two.
def tokens(model, query, words) {
  let ends = encode(model.tokenizer, "", 2)
  let between = repeat(ends[1], 1 if model.family == "bert" else 2)
  let a, b = (encode(model.tokenizer, x, 2 ** 16, wrap = false, truncate = true)
              for x in (query, words))
  let room = model.limit - 2 - len(between)
  let kept = minimum(len(a), maximum(room - len(b), (room + int(len(a) > len(b))) // 2))
  let ids = concat((ends[:1], a[:kept], between, b[:minimum(len(b), room - kept)], ends[1:2]))
  return ids, 1 + kept + len(between), len(a) + len(b) > room
}

# The logits for each row of `ids`, from its first token's features: [count, labels].
def scores(model, ids: int[count, time], lengths: int[count], query_lengths: int[count]) {
  def logits(rows, longest) {
    let x = bert.features(model, ids[:, :longest][rows], lengths[rows], query_lengths[rows])
    return nn.linear(tanh(nn.linear(x[:, 0], model.head.hidden)), model.head.output)
  }
  return pooling.in_batches(logits, lengths, size(model.head.output.weight, 0), 32)
}
