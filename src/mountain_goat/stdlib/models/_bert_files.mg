# From the files that sentence models are published in, to the one record that bert.mg describes.
import nn
import _files

let _or, _require = _files.field, _files.require

def _pooling(source) {
  let modules = _files.settings(source, "modules.json")
  if modules == none { return "mean" }
  for module in modules[1:] {
    _require(ends_with(module.type, "Pooling") or ends_with(module.type, "Normalize"), source,
             "it has a step of the type {module.type}")
  }
  _require(len(modules) > 1, source, "its modules.json has no pooling")
  let given = load(_files.path(source, "{modules[1].path}/config.json"))
  if has(given, "pooling_mode") {
    for way in ("cls", "mean", "max") {
      if leaves(given.pooling_mode)[0] == way and len(leaves(given.pooling_mode)) == 1 { return way }
    }
  }
  def is_on(name) = int(_or(given, "pooling_mode_{name}", false))
  let means = is_on("mean_tokens") + is_on("mean_sqrt_len_tokens")  # Alike, at length 1.
  let known = is_on("cls_token") + is_on("max_tokens") + means
  _require(known == 1 and is_on("weightedmean_tokens") + is_on("lasttoken") == 0, source,
           "it pools in another way than by the first token, the mean or the maximum")
  return "mean" if means == 1 else "cls" if is_on("cls_token") == 1 else "max"
}

def _limit(source, positions) {
  let own = _files.settings(source, "sentence_bert_config.json")
  let words = _files.settings(source, "tokenizer_config.json")
  _require(not _or(own, "do_lower_case", false) or _or(words, "do_lower_case", false), source,
           "it wants its text in lower case, which its tokenizer does not give")
  let prompts = _files.settings(source, "config_sentence_transformers.json")
  _require(_or(prompts, "default_prompt_name", none) == none, source, "it adds a prompt to its text")
  let stated = _or(own, "max_seq_length", _or(words, "model_max_length", positions))
  return int(stated) if stated < positions else positions
}

def _activation(source, name) {
  if name == "gelu" { return nn.gelu_exact }
  if name == "gelu_new" or name == "gelu_pytorch_tanh" { return nn.gelu }
  _require(name == "relu", source, "its activation is {name}")
  return relu
}

# MPNet has a score for each head and distance. Far distances share, more and more widely.
def _distances(table, limit) {
  let back = arange(limit)[:, none] - arange(limit)[none, :]
  let steps = int([12, 16, 23, 32, 46, 64, 91])[:, none, none]
  let far = 8 + sum(abs(back)[none] >= steps, axis = 0)
  return permute(table[where(back < 0, 16, 0) + minimum(abs(back), far)], 2, 0, 1)
}

# The first BERTs have other names for these.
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

def model(source, weights) {
  let config = _files.config(source)
  let family = _or(config, "model_type", "unnamed")
  let is_roberta = family == "roberta" or family == "xlm-roberta"
  _require(family == "bert" or family == "distilbert" or family == "mpnet" or is_roberta, source,
           "its architecture is {family}, not bert, distilbert, mpnet, roberta or xlm-roberta")
  let placing = _or(config, "position_embedding_type", "absolute")
  _require(placing == "absolute", source, "its positions are {placing}")
  _require(not _or(config, "is_decoder", false), source, "it is a decoder")
  _require(_or(config, "relative_attention_num_buckets", 32) == 32, source,
           "it does not have 32 buckets of distances")
  _require(_or(config, "quantization_config", none) == none, source, "it is quantised")

  let stored = _files.tensors(source)
  let w = _or(stored, "roberta" if is_roberta else family, stored)
  _require(has(w, "embeddings"), source, "its tensors are not named as those of {family} are")
  let layers = w.transformer.layer if family == "distilbert" else w.encoder.layer
  let depth = _or(config, "num_hidden_layers", _or(config, "n_layers", 0))
  _require(len(layers) == depth, source, "it has {len(layers)} layers, but its config says {depth}")

  let table = w.embeddings.position_embeddings.weight
  let first = _or(config, "pad_token_id", 1) + 1 if is_roberta or family == "mpnet" else 0
  let limit = _limit(source, size(table, 0) - first)
  let kind = _or(w.embeddings, "token_type_embeddings", (weight = zeros(1))).weight[0]
  return (
    tokenizer = _files.words(source), limit = limit,
    embed = w.embeddings.word_embeddings.weight,
    positions = table[first : first + limit] + kind,
    norm = _norm(w.embeddings.LayerNorm),
    layers = _files.stored_as((_layer(x, family) for x in layers), weights),
    distances = (
      _distances(w.encoder.relative_attention_bias.weight, limit) if family == "mpnet" else none),
    heads = _or(config, "num_attention_heads", _or(config, "n_heads", 0)),
    eps = _or(config, "layer_norm_eps", 1e-12),
    activation = _activation(source, _or(config, "hidden_act", _or(config, "activation", "gelu"))),
    pooling = _pooling(source))
}
