# BERT and its relatives, as sentence models: every token attends to every other, and their features
# are then pooled into one vector.
import nn
import pooling
import _bert_files
import _sentence_files

# A hub name or a folder. `weights` is "stored", "f32" or a format of `narrow`. `prompt` names one
# of the model's prompts, in place of its default. Gives:
#
#   tokenizer, limit    and the most tokens in a sentence
#   prompt              the text that goes before each sentence
#   prompted(name)      the `prompt` and `skipped` for another of the model's prompts
#   embed               [vocabulary, width]
#   positions           [limit, width]
#   second              [width], which BERT adds to the tokens of the second of two texts
#   norm                as every norm here, with a weight and a bias
#   layers              each with these linear layers, and a norm after each half:
#     attend              [3 * width, width]: queries, keys and values
#     output              [width, width]
#     up, down            [inner, width] and [width, inner]
#   distances           MPNet's relative position bias, [heads, limit, limit], or else none
#   heads, eps, activation
#   pooling, skipped    the pooling modes, whose results are joined, and the prompt's tokens to skip
#   finish, dimensions  a function from those results to the vectors, and the size of each
def open(source, weights = "stored", prompt = "") {
  return _bert_files.model(source, weights, (positions, width) => _sentence_files.read(
    source, positions, width, prompt))
}

def _attend(x: tensor[batch, time, width], layer, heads, bias) {
  let head_dim = width // heads
  let qkv = reshape(nn.linear(x, layer.attend), batch, time, 3, heads, head_dim)
  let query, key, value = (permute(qkv[:, :, i], 0, 2, 1, 3) for i in range(3))
  let attended = nn.softmax(query @ transpose(key) * head_dim ** -0.5 + bias) @ value
  return nn.linear(reshape(permute(attended, 0, 2, 1, 3), batch, time, width), layer.output)
}

# The hidden states, [batch, time, width]. Row i of `ids` has `lengths[i]` tokens, and then padding.
# If it is a pair of texts, the second starts at `seconds[i]`.
def features(model, ids: int[batch, time], lengths: int[batch], seconds = none) {
  def norm(x, w) = nn.layer_norm(x, w.weight, w.bias, model.eps)
  let mask = where(arange(time)[none, :] < lengths[:, none], 0.0, -inf)[:, none, none, :]
  let bias = mask if model.distances == none else mask + model.distances[none, :, :time, :time]

  var x = model.embed[ids] + model.positions[:time]
  if seconds != none {
    x += where(arange(time)[none, :, none] >= seconds[:, none, none], model.second[none, none], 0)
  }
  x = norm(x, model.norm)
  for layer in model.layers {
    x = norm(x + _attend(x, layer, model.heads, bias), layer.attention_norm)
    x = norm(x + nn.linear(model.activation(nn.linear(x, layer.up)), layer.down), layer.feed_norm)
  }
  return x
}

# A vector for each row of `ids`, which starts with the model's prompt: [batch, dimensions].
def embed(model, ids: int[batch, time], lengths: int[batch]) {
  return pooling.vectors(model, features(model, ids, lengths), lengths)
}
