# Llama, and its relatives Mistral, Qwen, Phi and SmolLM: a transformer that reads tokens and
# scores the next.
#
# Each token becomes a row of `width` features. Every layer adds two things to that row: what it
# gathers from the tokens before it, and what it works out from the row alone.
import nn
import llama_files
import transformer

# A hub name, a folder or a .gguf. `weights` is "stored", "f32" or a format of `narrow`. Gives:
#
#   embed, unembed      [vocabulary, width]
#   layers              each with these, where a linear layer has a weight and perhaps a bias:
#     attention_norm      [width]
#     query               [heads * head_dim, width]
#     key, value          [kv_heads * head_dim, width]
#     output              [width, heads * head_dim]
#     feed_norm           [width]
#     gate, up            [inner, width]
#     down                [width, inner]
#   final_norm          [width]
#   frequencies         [head_dim / 2], RoPE's, in radians for each position
#   interleaved         whether the features that RoPE rotates together are neighbours
#   eps, positions      for the norms; and the longest context that the model was trained for
#
# Some relatives have more: what `transformer.attend` and `transformer.mixture` describe, a layer
# that `skips_rope`, and what `_rope.scaled` gives.
def open(source, weights = "stored") = llama_files.model(source, weights)

# The KV cache, with room for `context` tokens.
def new_cache(model, context, format = "f16") {
  let head_dim = get(model, "head_dim", 2 * size(model.frequencies, 0))
  return (transformer.kv_cache(x, head_dim, context, format) for x in model.layers)
}

# LongRoPE goes by the size of the cache, so that all of one text is read alike.
def _rope_settings(model, context) {
  if not has(model, "long_frequencies") { return model }
  let is_long = context > model.short_context
  return (...model, frequencies = where(is_long, model.long_frequencies, model.frequencies))
}

def _forward(model, var cache, tokens: int[time], start) {
  def norm(x, gain) = nn.rms_norm(x, gain, model.eps)
  let settings = _rope_settings(model, transformer.context(cache[0], start))
  let rope = transformer.rope(settings, transformer.positions(start, time))

  def block(input, layer, var own, _) {
    let x = input + transformer.attend(norm(input, layer.attention_norm), layer, var own, start,
                                       (y => y) if has(layer, "skips_rope") else rope, model.eps)
    let y = norm(x, layer.feed_norm)
    return x + (transformer.mixture(y, layer, model.chosen, model.normalised)
                if has(layer, "router") else transformer.feed(y, layer))
  }
  let embedded = model.embed[tokens]  # [time, width]
  return norm(transformer.through(block, model, embedded, var cache), model.final_norm)
}

# From features to a score for every token that might come next: [..., vocabulary].
def logits(model, features) = transformer.scores(model, features)

# Each reads `tokens` that follow the `start` already in the cache.
#
#   read(model, cache, tokens, start)       gives their features, and the new cache
#   step(model, var cache, tokens, start)   gives the scores for the token after them
#   read_long(model, cache, tokens, start)  gives those scores, and the new cache
let read, step, read_long = transformer.interface(_forward, logits)
