# BERT and its relatives, as sentence models: every token looks at every other, and their features
# are then pooled into one vector of length 1.
import nn
import _bert_files

# A hub name or a folder. `weights` is "stored", "f32" or a format of `narrow`. Gives:
#
#   tokenizer, limit    and the most tokens in a sentence
#   embed               [vocabulary, width]
#   positions           [limit, width]
#   norm                as every norm here, with a weight and a bias
#   layers              each with these linear layers, and a norm after each half:
#     attend              [3 * width, width]: queries, keys and values
#     output              [width, width]
#     up, down            [inner, width] and [width, inner]
#   distances           MPNet's addition to the scores, [heads, limit, limit], or else none
#   heads, eps, activation, pooling
def open(source, weights = "stored") = _bert_files.model(source, weights)

def _attend(x: tensor[batch, time, width], layer, heads, addition) {
  let all = reshape(nn.linear(x, layer.attend), batch, time, 3, heads, width // heads)
  let query, key, value = (permute(all[:, :, i], 0, 2, 1, 3) for i in range(3))
  let gathered = nn.softmax(query @ transpose(key) * (width // heads) ** -0.5 + addition) @ value
  return nn.linear(reshape(permute(gathered, 0, 2, 1, 3), batch, time, width), layer.output)
}

# Each row of `ids` holds so many tokens, and then anything. Gives [batch, time, width].
def features(model, ids: int[batch, time], lengths: int[batch]) {
  def norm(x, w) = nn.layer_norm(x, w.weight, w.bias, model.eps)
  let hidden = where(arange(time)[none, :] < lengths[:, none], 0.0, -inf)[:, none, none, :]
  let addition = (
    hidden if model.distances == none else hidden + model.distances[none, :, :time, :time])

  var x = norm(model.embed[ids] + model.positions[:time], model.norm)
  for layer in model.layers {
    x = norm(x + _attend(x, layer, model.heads, addition), layer.attention_norm)
    x = norm(x + nn.linear(model.activation(nn.linear(x, layer.up)), layer.down), layer.feed_norm)
  }
  return x
}

# A vector of length 1 for each row of `ids`: [batch, width].
def embed(model, ids: int[batch, time], lengths: int[batch]) {
  let x = features(model, ids, lengths)
  let is_token = (arange(time)[none, :] < lengths[:, none])[:, :, none]
  let pooled = (
    x[:, 0] if model.pooling == "cls" else
    max(where(is_token, x, -inf), axis = 1) if model.pooling == "max" else
    sum(where(is_token, x, 0), axis = 1))
  return pooled / maximum(sqrt(sum(pooled * pooled, axis = -1, keep = true)), 1e-12)
}
