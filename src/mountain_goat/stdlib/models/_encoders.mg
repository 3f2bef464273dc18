# Checking the files of BERT, ModernBERT and Whisper: what they have in common.
import nn
import _files
import _keys

# Keys of config.json that all apply, or that the tensors' shapes tell.
let _APPLIED = ("model_type", "hidden_size", "intermediate_size", "num_hidden_layers",
                "num_attention_heads", "max_position_embeddings")

# Those that do not affect a network's features. Nor does any whose name ends as these do.
let _IGNORED = (
  "architectures", "vocab_size", "dtype", "torch_dtype", "initializer_range", "tie_word_embeddings",
  "gradient_checkpointing", "tokenizer_class", "id2label", "label2id", "num_labels", "return_dict",
  "torchscript", "use_bfloat16", "tf_legacy_loss", "chunk_size_feed_forward", "problem_type",
  "finetuning_task", "task_specific_params", "name_or_path", "transformers.js_config", "top_k",
  "top_p", "max_length", "output_past", "eos_token_ids")
let _ENDINGS = ("dropout", "dropout_prob", "layerdrop", "_token_id")

let _OFF = (is_decoder = false, is_causal = false, is_encoder_decoder = false,
            add_cross_attention = false, tie_encoder_decoder = false)

# The config.json of one of these `families`, which may also have these `keys`. The others in the
# record `off` must have the values that it gives them.
def config(source, families, keys, off = ()) {
  def require(holds, complaint) { _files.require(holds, source, complaint) }
  let given = _files.config(source)
  let family = get(given, "model_type", "unnamed")
  let names = fold((so_far, name) => "{so_far} or {name}", families[0], families[1:])
  require(_files.is_among(family, families), "its architecture is {family}, not {names}")
  require(get(given, "quantization_config", none) == none, "it is quantised")
  require(not found(_files.path(source, "adapter_config.json")),
          "it has an adapter_config.json; merge the adapter into its weights")
  let harmless = (((name,) if ends_with(name, ending) else () for ending in _ENDINGS)
                  for name in fields(given))
  _keys.check(source, "config.json", given,
              (keys, _APPLIED, _IGNORED, harmless, _keys.GENERATION_IGNORED),
              (off, _OFF, _keys.GENERATION_OFF))
  return given
}

def require_depth(source, layers, depth) {
  _files.require(len(layers) == depth, source,
                 "it has {len(layers)} layers, but its config says {depth}")
}

def activation(source, name) {
  if name == "gelu" { return nn.gelu_exact }
  if name == "gelu_new" or name == "gelu_pytorch_tanh" { return nn.gelu }
  if name == "silu" or name == "swish" { return nn.silu }
  _files.require(name == "relu", source, "its activation is {name}")
  return relu
}
