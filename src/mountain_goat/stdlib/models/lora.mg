# Low-rank adaptation (Hu and others, 2021) of a Llama: beside each linear layer goes a product of
# two thin matrices, and only those are trained.
import nn
import llama
import _files

let _SCALE = 2  # PEFT's alpha, over the rank.

def _fresh(layer, rank, leading) {
  def pair(linear) {
    let outputs, inputs = size(linear.weight, 0), size(linear.weight, 1)
    return (lora_A = (weight = (2 * uniform(...leading, rank, inputs) - 1) * inputs ** -0.5),
            lora_B = (weight = zeros(...leading, outputs, rank)))
  }
  return (self_attn = (q_proj = pair(layer.query), k_proj = pair(layer.key),
                       v_proj = pair(layer.value), o_proj = pair(layer.output)),
          mlp = (gate_proj = pair(layer.gate), up_proj = pair(layer.up),
                 down_proj = pair(layer.down)))
}

# Adapters under PEFT's names, which start by adding nothing: a tuple with an item for each layer.
# Stacked, they are one such item with a first axis for the layers, which suits an optimiser better.
def new(network, rank, stacked = false) {
  let family = get(network, "family", "llama")
  if family == "phi3" or has(network, "chosen") { refuse("cannot fine-tune a {family} yet") }
  if stacked { return _fresh(network.layers[0], rank, (len(network.layers),)) }
  return (_fresh(layer, rank, ()) for layer in network.layers)
}

def _is_stacked(adapters) = kind(adapters) == "record"

def _per_layer(adapters) {
  if not _is_stacked(adapters) { return adapters }
  # Copies, which one loop makes. Views would each be compiled by themselves.
  return (map(x => narrow(x[i], "f32"), adapters) for i in range(size(leaves(adapters)[0], 0)))
}

def _with_adapters(x, a) {
  def beside(linear, pair) = (
    ...linear, adapter = (down = pair.lora_A.weight, up = pair.lora_B.weight, scale = _SCALE))
  return (...x, query = beside(x.query, a.self_attn.q_proj),
          key = beside(x.key, a.self_attn.k_proj),
          value = beside(x.value, a.self_attn.v_proj),
          output = beside(x.output, a.self_attn.o_proj),
          gate = beside(x.gate, a.mlp.gate_proj), up = beside(x.up, a.mlp.up_proj),
          down = beside(x.down, a.mlp.down_proj))
}

def _adapted(network, adapters) {
  if _is_stacked(adapters) {
    return (...network, adapt = (layer, i) => _with_adapters(layer, map(x => x[i], adapters)))
  }
  return (...network, layers = (_with_adapters(x, a) for x, a in zip(network.layers, adapters)))
}

# The total cross-entropy of the tokens that are `learned`. The first never is.
def loss(adapters, network, tokens: int[time], learned: bool[time]) {
  let cache = llama.new_cache(network, time, "f32", training = true)
  let features, _ = llama.read(_adapted(network, adapters), cache, tokens, 0)
  let places = argsort(not learned)[:sum(learned)]
  let logits = llama.logits(network, features[places - 1])
  return nn.cross_entropy(logits, tokens[places]) * len(places) if len(places) > 0 else 0.0
}

def save_adapters(folder, adapters, source) {
  let layers = _per_layer(adapters)
  let rank = size(layers[0].mlp.up_proj.lora_A.weight, 0)
  save("{folder}/adapter_model.safetensors", (base_model = (model = (model = (layers = layers)))))
  save("{folder}/adapter_config.json", (
    peft_type = "LORA", task_type = "CAUSAL_LM", base_model_name_or_path = source,
    r = rank, lora_alpha = _SCALE * rank, lora_dropout = 0.0, bias = "none",
    target_modules = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")))
}

def _replaced(content, old, new) {
  var changed = content
  let length = len(bytes(old))
  for i in range(len(content) - length + 1) {
    if all(content[i : i + length] == bytes(old)) { changed[i : i + length] = bytes(new) }
  }
  return changed
}

# The model that `source` names, with the adapters added into its weights, in f32.
def save_merged(folder, adapters, source) {
  var w = _files.tensors(source)
  let layers = (none for _ in w.model.layers) if _is_stacked(adapters) else adapters
  for i, given in enumerate(layers) {
    let layer = map(x => x[i], adapters) if _is_stacked(adapters) else given
    for part, names in (("self_attn", ("q", "k", "v", "o")), ("mlp", ("gate", "up", "down"))) {
      for name in ("{each}_proj" for each in names) {
        let pair = layer[part][name]
        w.model.layers[i][part][name].weight += _SCALE * pair.lora_B.weight @ pair.lora_A.weight
      }
    }
  }
  save("{folder}/model.safetensors", w)
  for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
               "chat_template.jinja", "generation_config.json", "tokenizer.model",
               "added_tokens.json", "vocab.json", "merges.txt") {
    let path = _files.path(source, name)
    if found(path) { write_file("{folder}/{name}", text(read_bytes(path))) }
  }
  # transformers rounds weights to the type that the config names, which would undo small updates.
  var config = read_bytes(_files.path(source, "config.json"))
  config = _replaced(config, "\"float16\"", "\"float32\"")
  config = _replaced(config, "\"bfloat16\"", "\"float32\" ")
  write_file("{folder}/config.json", text(config))
}
