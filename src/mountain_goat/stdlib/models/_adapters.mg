# Reading PEFT's folder of LoRA adapters. Each goes beside a weight of the model, for
# `transformer.linear`. Adding it into a narrow weight would round most of it away.
import _files
import _keys

# Keys of adapter_config.json that are applied or checked here, with what they may hold, and those
# that do not affect inference. Any other must be empty, or have the value that turns it off.
let _KINDS = (
  peft_type = ("string",), r = ("int",), lora_alpha = ("int", "real"), use_rslora = ("bool",),
  rank_pattern = ("record", "int"), alpha_pattern = ("record", "int", "real"),
  target_modules = ("tuple", "string"), exclude_modules = ("tuple", "string"),
  layers_to_transform = ("tuple", "int"), init_lora_weights = ("bool", "string"))
let _IGNORED = ("base_model_name_or_path", "revision", "auto_mapping", "inference_mode",
                "lora_dropout", "eva_config", "megatron_core", "qalora_group_size")
let _OFF = (task_type = "CAUSAL_LM", layers_pattern = "layers", bias = "none", lora_bias = false,
            use_dora = false, use_qalora = false, fan_in_fan_out = false,
            ensure_weight_tying = false)

def _config(source) {
  def require(holds, complaint) { _files.require(holds, source, complaint) }
  for name in ("adapter_config.json", "adapter_model.safetensors") {
    require(_files.holds(source, name),
            "it is not a folder, or an adapter on the hub, with an {name}")
  }
  let given = load(_files.path(source, "adapter_config.json"))
  let usual = (peft_type = "not given", r = 8, lora_alpha = 8, use_rslora = false)
  for name in fields(_KINDS) {
    let value = get(given, name, none)
    for item in (() if value == none or len(leaves(value)) == 0 else (value, ...leaves(value))) {
      require(_files.is_among(kind(item), _KINDS[name]), "its {name} cannot hold {describe(item)}")
    }
  }
  let config = unflatten(usual, (get(given, name, usual[name]) for name in fields(usual)))
  require(config.peft_type == "LORA", "its peft_type is {config.peft_type}, not LORA")
  let start = get(given, "init_lora_weights", true)
  if kind(start) == "string" {
    require(_files.is_among(start, ("gaussian", "eva", "orthogonal")),
            "its init_lora_weights is {start}, but only plain LoRA is supported")
  }
  _keys.check(source, "adapter_config.json", given, (fields(_KINDS), _IGNORED), (_OFF,))
  return (...given, ...config)
}

# What transformers calls the linear layers among the fields of `x`. Those that it holds as one
# have the same name, and come in the order of their rows.
def _names(family, x) {
  def only(name, names) = names if has(x, name) else ()
  let attention = (
    ...only("query", (query = "self_attn.q_proj", output = "self_attn.o_proj")),
    ...only("key", (key = "self_attn.k_proj")), ...only("value", (value = "self_attn.v_proj")))
  if family == "phi3" {
    let qkv, gate_up = "self_attn.qkv_proj", "mlp.gate_up_proj"
    return (query = qkv, key = qkv, value = qkv, output = attention.output, gate = gate_up,
            up = gate_up, down = "mlp.down_proj")
  }
  if family == "lfm2" {
    return (...attention, ...only("query", (output = "self_attn.out_proj")),
            ...only("mix_in", (mix_in = "conv.in_proj", output = "conv.out_proj")),
            gate = "feed_forward.w1", up = "feed_forward.w3", down = "feed_forward.w2")
  }
  return (
    ...attention,
    ...only("gate", (gate = "mlp.gate_proj", up = "mlp.up_proj", down = "mlp.down_proj")),
    ...only("mix_in", (mix_in = "linear_attn.in_proj_qkv", output_gate = "linear_attn.in_proj_z",
                       output = "linear_attn.out_proj")),
    ...only("router_norm", (router = "router.proj")))
}

# The same for the records inside a layer or a model.
let _DELTA = (rate = "linear_attn.in_proj_b", step = "linear_attn.in_proj_a")
let _SHARED = (gate = "mlp.shared_expert.gate_proj", up = "mlp.shared_expert.up_proj",
               down = "mlp.shared_expert.down_proj", share = "mlp.shared_expert_gate")
let _EMBEDDING = (gate = "per_layer_input_gate", output = "per_layer_projection")
let _PER_LAYER = (projection = "per_layer_model_projection")

# Put the rows in the order of a .gguf. It makes neighbours of the features that RoPE rotates
# together, and deals out in turn the heads of a delta net that share keys.
def _reordered(model, layer, name, adapter) {
  def swapped(w, ahead, first, second) {
    return reshape(permute(reshape(w, ahead, first, second, -1), 0, 2, 1, 3), ...shape(w))
  }
  let down, up = adapter.down, adapter.up
  if get(model, "interleaved", false) and (name == "query" or name == "key") {
    return (...adapter, up = swapped(up, len(up) // model.head_dim, 2, model.head_dim // 2))
  }
  if not (get(model, "is_dealt", false) and has(layer, "mix_in")) { return adapter }
  let values = len(layer.output_gate.weight)
  let keys = (len(layer.mix_in.weight) - values) // 2
  def dealt(w, ahead = 1) {
    let key_heads = keys // model.key_dim
    return swapped(w, ahead, key_heads, len(layer.exact.decay) // key_heads)
  }
  if name == "mix_in" { return (...adapter, up = concat((up[:2 * keys], dealt(up[2 * keys:])))) }
  if name == "output" { return (...adapter, down = dealt(down, len(down))) }
  return (...adapter, up = dealt(up)) if name == "output_gate" or has(_DELTA, name) else adapter
}

def _is_named(module, key) = ends_with(".{module}", ".{key}") or "^{module}" == key
def _is_listed(module, keys) = fold((so_far, key) => so_far or _is_named(module, key), false, keys)

# Whether the config asks for an adapter here, or none if it says so by a regular expression. Then
# the tensors tell, as PEFT saves just those that it has matched.
def _is_wanted(config, module, number) {
  let targets, excluded = get(config, "target_modules", ""), get(config, "exclude_modules", ())
  if kind(targets) == "string" or kind(excluded) == "string" { return none }
  let numbers = leaves(get(config, "layers_to_transform", ()))
  let is_chosen = len(numbers) == 0 or _files.is_among(number, numbers)
  return (not _is_listed(module, excluded)
          and (_files.is_among(module, targets) or (is_chosen and _is_listed(module, targets))))
}

def _scale(config, module, rank) {
  let alphas = get(config, "alpha_pattern", ())
  let key = fold((first, key) => key if first == "" and _is_named(module, key) else first, "",
                 fields(alphas))
  let alpha = config.lora_alpha if key == "" else alphas[key]
  return alpha / (rank ** 0.5 if config.use_rslora else rank)
}

# The record that `decoder.open` gives, with the adapters in the folder or hub name `source`.
def applied(model, source) {
  let config, all = _config(source), load(_files.path(source, "adapter_model.safetensors"))
  def require(holds, complaint) {
    _files.require(holds, source, "the adapter is for another model: {complaint}")
  }
  let w = get(all, "base_model.model", ())
  let root = fold((so_far, name) => name if get(w, "{name}.layers", none) != none else so_far,
                  "model", ("model.language_model", "language_model.model"))
  let experts = (("{root}.layers.{i}.{name}" for name in ("mlp.experts", "experts"))
                 for i in range(len(model.layers)))
  for name in ("lm_head", "language_model.lm_head", "{root}.embed_tokens", ...leaves(experts)) {
    _files.require(get(w, name, none) == none, source, "it changes {name}, which is not supported")
  }

  # The fields of `x` that have `names`, each with its adapter if there is one. Also gives the
  # modules that they came from.
  def adapted(x, names, place, number = -1, layer = ()) {
    def weight(name) = x[name].weight if has(x[name], "weight") else x[name][none]
    def beside(name) {
      let module = "{place}.{names[name]}"
      let down, up = (get(w, "{module}.lora_{half}.weight", none) for half in ("A", "B"))
      let is_wanted, is_there = _is_wanted(config, module, number), down != none and up != none
      if is_wanted != none {
        require(is_there or not is_wanted, "it has nothing for {module}")
        _files.require(is_wanted or not is_there, source,
                       "it has {module}, which its target_modules or layers_to_transform leave out")
      }
      if not is_there { return x[name], () }
      let rows, first = fold(
        (n, other) => (n[0] + len(weight(other)) * int(names[other] == names[name]),
                       n[0] if other == name else n[1]), (0, 0), fields(names))
      require(rank(down) == 2 and rank(up) == 2, "its {module} is not a pair of matrices")
      let inputs, r = size(weight(name), 1), len(down)
      let shown = "{len(up)}x{size(up, 1)} by {r}x{size(down, 1)}"
      require(len(up) == rows and size(down, 1) == inputs and size(up, 1) == r,
              "its {module} is {shown}, for a weight of {rows}x{inputs}")
      _files.require(r == config.r or len(get(config, "rank_pattern", ())) > 0, source,
                     "its r is {config.r}, but its {module} has a rank of {r}")
      let own = up if rows == len(weight(name)) else up[first : first + len(weight(name))]
      let scale = _scale(config, module, r)
      let adapter = _reordered(model, layer, name, (down = down, up = own, scale = scale))
      let used = (module,) if first == 0 else ()
      if has(x[name], "weight") { return (...x[name], adapter = adapter), used }
      return x[name] + scale * own[0] @ down, used  # A lone row is cheap to hold in full.
    }
    let made, used = zip(...(beside(name) for name in fields(names)))
    return (...x, ...unflatten(names, made)), leaves(used)
  }
  def layer(x, i) {
    def at(part, names) = adapted(part, names, "{root}.layers.{i}", i, x)
    def inner(name, names) {
      return at(x[name], names) if has(get(x, name, ()), fields(names)[0]) else (none, ())
    }
    let whole, used = at(x, _names(model.family, x))
    let (exact, shared, embedding), more = zip(
      inner("exact", _DELTA), inner("shared", _SHARED), inner("embedding", _EMBEDDING))
    return (...whole, ...(() if exact == none else (exact = exact)),
            ...(() if shared == none else (shared = shared)),
            ...(() if embedding == none else (embedding = embedding))), (used, more)
  }
  let layers, in_layers = zip(...(layer(x, i) for i, x in enumerate(model.layers)))
  let per_layer, outside = (adapted(model.per_layer, _PER_LAYER, root)
                            if has(model, "per_layer") else (none, ()))

  let used = leaves((in_layers, outside))
  let unused = len(leaves(all)) - 2 * len(used)
  require(len(used) > 0 and unused == 0,
          "{unused} of its {len(leaves(all))} tensors would go unused")
  for key in fields(get(config, "alpha_pattern", ())) {
    _files.require(fold((so_far, module) => so_far or _is_named(module, key), false, used), source,
                   "its alpha_pattern has {key}, which is not how any adapted module's name ends")
  }
  return (...model, layers = layers, ...(() if per_layer == none else (per_layer = per_layer)))
}
