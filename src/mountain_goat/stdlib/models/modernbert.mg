# ModernBERT (Warner et al., 2024): BERT, rebuilt from the parts of today's decoders.
#
# RoPE replaces the table of positions, norms come before each half of a layer, and the feed-forward
# half is gated. Most layers are local: a token sees only its neighbours on both sides, so a long
# text stays cheap. Every third is global, and carries what they found across the whole text.
import nn
import _modernbert_files

# A hub name or a folder. `weights` is "stored", "f32" or a format of `narrow`. Gives:
#
#   embed               [vocabulary, width]
#   norm, final_norm    as every norm and linear layer here, with a weight and perhaps a bias
#   layers              each with these:
#     attention_norm      none in the first, whose input has just been normalised
#     attend              [3 * width, width]: queries, keys and values
#     output              [width, width]
#     feed_norm
#     up, down            [2 * inner, width], with the gate first, and [width, inner]
#     reach               how many tokens a local layer sees on each side, or else none
#     frequencies         [head_dim / 2], RoPE's. Those of a global layer turn more slowly
#   heads, eps, activation
#   positions           the longest text that the model was trained for
def open(source, weights = "stored") = _modernbert_files.model(source, weights)

def _attend(x: tensor[batch, time, width], layer, heads, lengths) {
  let qkv = reshape(nn.linear(x, layer.attend), batch, time, 3, heads, width // heads)
  let query, key, value = (permute(qkv[:, :, i], 0, 2, 1, 3) for i in range(3))
  let angles = arange(time)[:, none] * layer.frequencies[none, :]

  # To see `reach` tokens each way is to stand that far ahead, and look back twice as far.
  let is_local = layer.reach != none
  let attended = nn.attention(
    nn.rotary(query, angles), nn.rotary(key, angles), value, causal = is_local,
    start = layer.reach if is_local else 0, window = 2 * layer.reach + 1 if is_local else none,
    lengths = lengths[:, none, none, none])
  return nn.linear(reshape(permute(attended, 0, 2, 1, 3), batch, time, width), layer.output)
}

# The hidden states, [batch, time, width]. Row i of `ids` has `lengths[i]` tokens, and then padding.
def features(model, ids: int[batch, time], lengths: int[batch]) {
  def norm(x, w) = x if w == none else nn.layer_norm(x, w.weight, get(w, "bias", 0), model.eps)

  var x = norm(model.embed[ids], model.norm)
  for layer in model.layers {
    x += _attend(norm(x, layer.attention_norm), layer, model.heads, lengths)
    let gate, up = split(nn.linear(norm(x, layer.feed_norm), layer.up), 2)
    x += nn.linear(model.activation(gate) * up, layer.down)
  }
  return norm(x, model.final_norm)
}
