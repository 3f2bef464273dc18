# Low-rank adaptation (Hu and others, 2021) of any decoder: beside each linear layer goes a product
# of two thin matrices, and only those are trained. Experts are left alone.
#
# Adapters have two forms. One is PEFT's: a tuple with a record for each layer, under its names. The
# other is *flat*, one matrix with a row for each layer, which suits an optimiser better.
import nn
import decoder
import transformer
import _files
import _peft_names

let _SCALE = 2            # PEFT's alpha, over the rank.
let _LOGITS = 16_777_216  # The most that exist at once.

def _halves(module) = ("{module.name}.lora_A.weight", "{module.name}.lora_B.weight")

# A layer's record, from `pair(module, i)`, which gives the two halves for its module number i.
def _record(network, layer, pair) {
  let modules = _peft_names.modules(network, layer)
  return record(leaves((_halves(x) for x in modules)),
                leaves((pair(x, i) for i, x in enumerate(modules))))
}

# Adapters in PEFT's form, which start by adding nothing.
def new(network, rank) {
  def pair(x, _) = ((2 * uniform(rank, x.inputs) - 1) * x.inputs ** -0.5, zeros(x.outputs, rank))
  return (_record(network, layer, pair) for layer in network.layers)
}

def _count(modules, rank) = fold((n, x) => n + rank * (x.inputs + x.outputs), 0, modules)

# How long a flat row is for each unit of rank. Layers that need less have zeros at the end.
def _row_size(network) {
  return fold(maximum, 0, (_count(_peft_names.modules(network, x), 1) for x in network.layers))
}

def _rank_of(flat, network) = size(flat, 1) // _row_size(network)

# About how much a gradient keeps for each token, unless it `recomputes`.
def bytes_per_token(network) = 4 * len(network.layers) * _row_size(network)

def is_quantised(network) {
  let shown = describe(network.layers[0].output.weight)
  return not (ends_with(shown, "]") or ends_with(shown, "f16"))
}

def flattened(adapters, network) {
  let rank = len(leaves(adapters)[0])
  def with_part(row, placed) {
    var longer = row
    longer[placed[0] : placed[0] + len(placed[1])] += placed[1]
    return longer
  }
  var flat = zeros(len(adapters), rank * _row_size(network))
  for i, (layer, own) in enumerate(zip(network.layers, adapters)) {
    let names = leaves((_halves(x) for x in _peft_names.modules(network, layer)))
    let parts = (reshape(get(own, name, none), -1) for name in names)
    let starts = fold((so_far, part) => (...so_far, so_far[-1] + len(part)), (0,), parts)
    flat[i] = fold(with_part, flat[i], zip(starts[:-1], parts))
  }
  return flat
}

def _from_row(row, network, layer, rank) {
  let modules = _peft_names.modules(network, layer)
  def pair(x, i) {
    let start = _count(modules[:i], rank)
    let middle = start + rank * x.inputs
    return (reshape(row[start:middle], rank, x.inputs),
            reshape(row[middle : middle + rank * x.outputs], x.outputs, rank))
  }
  return _record(network, layer, pair)
}

def unflattened(flat, network) {
  let rank = _rank_of(flat, network)
  # Copies, which one loop makes. Views would each be compiled by themselves.
  return (map(x => narrow(x, "f32"), _from_row(flat[i], network, layer, rank))
          for i, layer in enumerate(network.layers))
}

def _adapted(network, adapters, recomputes) {
  def beside(layer, own) {
    def adapter_of(name) {
      let pair = get(own, name, none)
      if pair == none { return none }
      return (down = pair.lora_A.weight, up = pair.lora_B.weight, scale = _SCALE)
    }
    return _peft_names.beside(network, layer, adapter_of)
  }
  if kind(adapters) == "tuple" {
    return (...network, layers = (beside(...pair) for pair in zip(network.layers, adapters)),
            adapt = (layer, _) => layer, recomputes = recomputes)
  }
  let rank = _rank_of(adapters, network)
  return (...network, recomputes = recomputes,
          adapt = (layer, i) => beside(layer, _from_row(adapters[i], network, layer, rank)))
}

# The total over the rows. Logits are by far the largest values in training, so they are made for
# some rows at a time, and those rows' gradient is found at once.
def _cross_entropy(network, features: tensor[n, width], ids: int[n]) {
  def total(part, wanted) = nn.cross_entropy(decoder.logits(network, part), wanted) * len(wanted)
  let most = maximum(_LOGITS // len(network.unembed), 1) * (16 if on_gpu() else 1)
  def with_slope(x) {
    var sum, slope = 0.0, zeros(n, width)
    let parts = (n + most - 1) // most
    for i in range(parts) {
      let first = n * i // parts
      let end = first + minimum(n * (i + 1) // parts - first, most)
      let loss, part = value_and_grad(total)(x[first:end], ids[first:end])
      sum, slope[first:end] = sum + loss, part
    }
    return sum, slope
  }
  def backward(upstream, result, _) = upstream[0] * result[1]
  return custom_grad(with_slope, backward, exact = true)(features)[0]
}

# The total cross-entropy of the tokens that are `learned`. The first of a sequence never is.
# Several sequences may be packed together: each starts where the `positions` are 0, and sees nothing
# of the others. `recomputes` saves memory, at the cost of reading each layer's input twice.
def loss(adapters, network, tokens: int[time], learned: bool[time],
         positions = arange(len(tokens)), recomputes = false) {
  let features, _ = decoder.read(_adapted(network, adapters, recomputes),
                                 decoder.new_cache(network, time, none), tokens,
                                 transformer.packed(positions))
  let counts = learned and positions > 0
  let places = argsort(not counts)[:sum(counts)]
  return _cross_entropy(network, features[places - 1], tokens[places])
}

# The names of the modules in a layer's record.
def _adapted_in(own) {
  def inner(names) = leaves((
    name if has(get(own, name, ()), "lora_A") else ("{name}.{x}" for x in fields(get(own, name, ())))
    for name in names))
  return inner(inner(fields(own)))
}

# Where the text's layers are in the model that transformers makes of `source` by default.
def root_of(source) {
  if ends_with(source, ".gguf") { return "model" }
  let config = _files.config(source)
  let is_wrapped = has(config, "text_config") and starts_with(config.model_type, "gemma")
  return "model.language_model" if is_wrapped else "model"
}

# PEFT's folder.
def save_adapters(folder, adapters, source, root = "model") {
  def added(so_far, name) = so_far if _files.is_among(name, so_far) else (...so_far, name)
  let rank = len(leaves(adapters)[0])
  save("{folder}/adapter_model.safetensors",
       record(("base_model.model.{root}.layers",), (adapters,)))
  save("{folder}/adapter_config.json", (
    peft_type = "LORA", task_type = "CAUSAL_LM", base_model_name_or_path = source,
    r = rank, lora_alpha = _SCALE * rank, lora_dropout = 0.0, bias = "none",
    target_modules = fold(added, (), leaves((_adapted_in(layer) for layer in adapters)))))
}

def _replaced(content, old, new) {
  let n = len(bytes(old))
  let starts = all(windows(pad(content, 0, n - 1), n) == bytes(old), axis = 1)
  let covers = windows(pad(int(starts), n - 1, 0), n)  # The starts of the last n places.
  return where(sum(covers, axis = 1) > 0, sum(covers * bytes(new)[::-1], axis = 1), content)
}

def _overlaid(tree, changes) = unflatten(
  tree, (get(changes, path, leaf) for path, leaf in zip(paths(tree), leaves(tree))))

# The model in the folder or hub name `source`, with the adapters added into its weights, in f32.
def save_merged(folder, adapters, source) {
  def merged(layer, own) {
    def weight(name) {
      let pair = get(own, name, none)
      return get(layer, name, none).weight + _SCALE * pair.lora_B.weight @ pair.lora_A.weight
    }
    let names = _adapted_in(own)
    return record(("{x}.weight" for x in names), (weight(x) for x in names))
  }
  let w = _files.tensors(source)
  let place = fold((so_far, path) => so_far if get(w, path, none) == none else path, "layers",
                   ("model.layers", "model.language_model.layers", "language_model.model.layers"))
  let layers = (merged(...pair) for pair in zip(get(w, place, none), adapters))
  save("{folder}/model.safetensors", _overlaid(w, record((place,), (layers,))))
  let processor = () if not has(_files.config(source), "text_config") else (
    "chat_template.json", "preprocessor_config.json", "processor_config.json",
    "video_preprocessor_config.json")
  for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
               "chat_template.jinja", "generation_config.json", "tokenizer.model",
               "added_tokens.json", "vocab.json", "merges.txt",
               "additional_chat_templates/tool_use.jinja", ...processor) {
    let path = _files.path(source, name)
    if found(path) { write_file("{folder}/{name}", text(read_bytes(path))) }
  }
  # transformers rounds weights to the type that the config names, which would undo small updates.
  var config = read_bytes(_files.path(source, "config.json"))
  config = _replaced(config, "\"float16\"", "\"float32\"")
  config = _replaced(config, "\"bfloat16\"", "\"float32\" ")
  write_file("{folder}/config.json", text(config))
}
