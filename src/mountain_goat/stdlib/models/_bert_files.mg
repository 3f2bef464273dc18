# From the files that sentence models are published in, to the one record that bert.mg describes.
import _encoders
import _files

let _require = _files.require

let FAMILIES = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")

# Keys of config.json that are applied here, and those that transformers makes no use of.
let _APPLIED = ("hidden_act", "layer_norm_eps", "type_vocab_size", "position_embedding_type",
                "activation", "dim", "hidden_dim", "n_heads", "n_layers", "sinusoidal_pos_embds")
let _IGNORED = ("directionality", "pooler_fc_size", "pooler_num_attention_heads", "pooler_type",
                "pooler_num_fc_layers", "pooler_size_per_head", "tie_weights_", "embedding_size",
                "sbert_ce_default_activation_function", "sentence_transformers")

# MPNet's relative position bias, [heads, limit, limit]. Far distances share logarithmic buckets.
def _position_bias(embedding, limit) {
  let back = arange(limit)[:, none] - arange(limit)[none, :]
  let steps = int([12, 16, 23, 32, 46, 64, 91])[:, none, none]
  let far = 8 + sum(abs(back)[none] >= steps, axis = 0)
  return permute(embedding.weight[where(back < 0, 16, 0) + minimum(abs(back), far)], 2, 0, 1)
}

# Early BERT checkpoints call a norm's weight and bias gamma and beta.
def _norm(x) = x if has(x, "weight") else (weight = x.gamma, bias = x.beta)

def _layer(x, family) {
  def named(query, key, value, output, attention_norm, up, down, feed_norm) {
    def joined(a, b, c) = concat((a, b, c))
    return (attend = map(joined, query, key, value), output = output, up = up, down = down,
            attention_norm = attention_norm, feed_norm = feed_norm)
  }
  let a = x.attention
  if family == "distilbert" {
    return named(a.q_lin, a.k_lin, a.v_lin, a.out_lin, x.sa_layer_norm,
                 x.ffn.lin1, x.ffn.lin2, x.output_layer_norm)
  }
  let up, down, last = x.intermediate.dense, x.output.dense, _norm(x.output.LayerNorm)
  if family == "mpnet" {
    return named(a.attn.q, a.attn.k, a.attn.v, a.attn.o, a.LayerNorm, up, down, last)
  }
  return named(a.self.query, a.self.key, a.self.value, a.output.dense, _norm(a.output.LayerNorm),
               up, down, last)
}

# `text_settings(positions, width)` gives the fields that tell how text goes in, with its `limit`.
def model(source, weights, text_settings) {
  let config = _encoders.config(source, FAMILIES, (_APPLIED, _IGNORED),
                                (relative_attention_num_buckets = 32))
  let family = config.model_type
  let is_roberta, is_distilled = ends_with(family, "roberta"), family == "distilbert"
  let position_type = get(config, "position_embedding_type", "absolute")
  _require(position_type == "absolute", source, "its positions are {position_type}")

  let stored = _files.tensors(source)
  let w = get(stored, "roberta" if is_roberta else family, stored)
  _require(has(w, "embeddings"), source, "its tensors are not named as those of {family} are")
  let layers = w.transformer.layer if is_distilled else w.encoder.layer
  _encoders.require_depth(source, layers,
                          get(config, "num_hidden_layers", get(config, "n_layers", 0)))

  let table = w.embeddings.position_embeddings.weight
  let first = get(config, "pad_token_id", 1) + 1 if is_roberta else 2 if family == "mpnet" else 0
  let sentence = text_settings(size(table, 0) - first, size(table, 1))
  let limit = sentence.limit
  let types = get(w.embeddings, "token_type_embeddings.weight", zeros(1, 1))
  return (
    ...sentence, family = family, embed = w.embeddings.word_embeddings.weight,
    positions = table[first : first + limit] + types[0],
    second = types[1 if family == "bert" and len(types) > 1 else 0] - types[0],
    norm = _norm(w.embeddings.LayerNorm),
    layers = _files.stored_as((_layer(x, family) for x in layers), weights),
    distances = (
      _position_bias(w.encoder.relative_attention_bias, limit) if family == "mpnet" else none),
    heads = get(config, "num_attention_heads", get(config, "n_heads", 0)),
    eps = 1e-12 if is_distilled else get(config, "layer_norm_eps", 1e-12),
    activation = _encoders.activation(
      source, get(config, "activation" if is_distilled else "hidden_act", "gelu")))
}
