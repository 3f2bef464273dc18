# Reading PEFT's folder of LoRA adapters. Each goes beside a weight of the model, for
# `transformer.linear`. Adding it into a narrow weight would round most of it away.
import _files
import _keys
import _peft_names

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

# The record that `decoder.open` gives, with the adapters in the folder or hub name `source`. Also
# gives each adapted module's name and scale.
def with_scales(model, source) {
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

  # Gives a layer with its adapters, and the modules that they came from.
  def adapted(x, place, number = -1) {
    def half(name, side) = get(w, "{place}.{name}.lora_{side}.weight", none)
    def is_there(name) = half(name, "A") != none and half(name, "B") != none
    def checked(each) {
      let module, down, up = "{place}.{each.name}", half(each.name, "A"), half(each.name, "B")
      let is_wanted = _is_wanted(config, module, number)
      if is_wanted != none {
        require(is_there(each.name) or not is_wanted, "it has nothing for {module}")
        _files.require(is_wanted or not is_there(each.name), source,
                       "it has {module}, which its target_modules or layers_to_transform leave out")
      }
      if not is_there(each.name) { return () }
      require(rank(down) == 2 and rank(up) == 2, "its {module} is not a pair of matrices")
      let r, shown = len(down), "{len(up)}x{size(up, 1)} by {len(down)}x{size(down, 1)}"
      require(len(up) == each.outputs and size(down, 1) == each.inputs and size(up, 1) == r,
              "its {module} is {shown}, for a weight of {each.outputs}x{each.inputs}")
      _files.require(r == config.r or len(get(config, "rank_pattern", ())) > 0, source,
                     "its r is {config.r}, but its {module} has a rank of {r}")
      return module
    }
    def adapter_of(name) {
      if not is_there(name) { return none }
      let down = half(name, "A")
      return (down = down, up = half(name, "B"), scale = _scale(config, "{place}.{name}", len(down)))
    }
    let used = (checked(each) for each in _peft_names.modules(model, x))
    return _peft_names.beside(model, x, adapter_of), used
  }
  let layers, in_layers = zip(...(adapted(x, "{root}.layers.{i}", i) for i, x in enumerate(model.layers)))
  let whole, outside = adapted(model, root)

  let used = leaves((in_layers, outside))
  let unused = len(leaves(all)) - 2 * len(used)
  require(len(used) > 0 and unused == 0,
          "{unused} of its {len(leaves(all))} tensors would go unused")
  for key in fields(get(config, "alpha_pattern", ())) {
    _files.require(fold((so_far, module) => so_far or _is_named(module, key), false, used), source,
                   "its alpha_pattern has {key}, which is not how any adapted module's name ends")
  }
  def scale(module) = _scale(config, module, len(get(w, "{module}.lora_A.weight", none)))
  return (...whole, layers = layers), ((module, scale(module)) for module in used)
}

def applied(model, source) = with_scales(model, source)[0]
