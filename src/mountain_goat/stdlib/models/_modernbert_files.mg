# From ModernBERT's files to the record that modernbert.mg describes.
import _encoders
import _files
import _keys

# Keys of config.json that are applied here; and those of a head, of training, or left from BERT's.
let _APPLIED = (
  "hidden_activation", "norm_eps", "norm_bias", "attention_bias", "mlp_bias", "local_attention",
  "global_attn_every_n_layers", "layer_types", "global_rope_theta", "local_rope_theta",
  "rope_parameters")
let _IGNORED = (
  "classifier_activation", "classifier_bias", "classifier_pooling", "decoder_bias",
  "sparse_prediction", "sparse_pred_ignore_index", "repad_logits_with_grad", "reference_compile",
  "deterministic_flash_attn", "initializer_cutoff_factor", "hidden_act", "layer_norm_eps",
  "position_embedding_type")

def _frequencies(source, config, type) {
  let given = get(config, "rope_parameters.{type}", none)
  _keys.check(source, "rope_parameters", given, "rope_theta", ((rope_type = "default"),))
  let far = get(config, "global_rope_theta", 160000)
  let near = get(config, "local_rope_theta", far) if has(config, "local_rope_theta") else 10000
  let theta = far if type == "full_attention" else near
  let count = config.hidden_size // config.num_attention_heads // 2
  return get(given, "rope_theta", theta) ** (-arange(count) / count)
}

def model(source, weights) {
  def require(holds, complaint) { _files.require(holds, source, complaint) }
  let config = _encoders.config(source, ("modernbert",), (_APPLIED, _IGNORED))
  let stored, known = _files.tensors(source), ("full_attention", "sliding_attention")
  let w = get(stored, "model", stored)
  require(has(w, "final_norm"), "its tensors are not named as those of modernbert are")
  _encoders.require_depth(source, w.layers, config.num_hidden_layers)
  _keys.check(source, "rope_parameters", get(config, "rope_parameters", none), known)
  for key, part in (("norm_bias", w.final_norm), ("attention_bias", w.layers[0].attn.Wo),
                    ("mlp_bias", w.layers[0].mlp.Wo)) {
    require(get(config, key, false) == has(part, "bias"), "its tensors disagree with its {key}")
  }

  let period = get(config, "global_attn_every_n_layers", 3)
  let types = get(config, "layer_types",
                  (known[int(i % period > 0)] for i in range(len(w.layers))))
  require(len(types) == len(w.layers), "its layer_types are not one for each layer")
  def layer(x, type) {
    require(_files.is_among(type, known), "its layer_types include {type}")
    let linears = (attend = x.attn.Wqkv, output = x.attn.Wo, up = x.mlp.Wi, down = x.mlp.Wo)
    return (..._files.stored_as(linears, weights), attention_norm = get(x, "attn_norm", none),
            feed_norm = x.mlp_norm, frequencies = _frequencies(source, config, type),
            reach = none if type == known[0] else get(config, "local_attention", 128) // 2)
  }
  return (
    family = "modernbert", embed = w.embeddings.tok_embeddings.weight, norm = w.embeddings.norm,
    final_norm = w.final_norm, layers = (layer(x, type) for x, type in zip(w.layers, types)),
    heads = config.num_attention_heads, eps = get(config, "norm_eps", 1e-5),
    activation = _encoders.activation(source, get(config, "hidden_activation", "gelu")),
    positions = get(config, "max_position_embeddings", 8192))
}
