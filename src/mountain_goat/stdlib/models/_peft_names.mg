# What transformers and PEFT call a model's linear layers, and how an adapter goes beside each.
# Wherever a def here takes a `layer`, the model itself stands for what is outside its layers.

def _under(prefix, names) = record(fields(names), ("{prefix}.{x}" for x in leaves(names)))

# Pairs of a path in `x` and a name. Those that transformers holds as one layer have the same name,
# and come in the order of their rows.
def _names(family, x) {
  def only(path, names) = names if get(x, path, none) != none else ()
  def each(names, part = "") = (("{part}{field}", names[field]) for field in fields(names))
  let feed = (gate = "gate_proj", up = "up_proj", down = "down_proj")
  let attention = _under("self_attn", (query = "q_proj", key = "k_proj", value = "v_proj",
                                       output = "out_proj" if family == "lfm2" else "o_proj"))
  let mixer = (_under("conv", (mix_in = "in_proj", output = "out_proj")) if family == "lfm2"
               else _under("linear_attn", (mix_in = "in_proj_qkv", output_gate = "in_proj_z",
                                           output = "out_proj")))
  let qkv, gate_up = "self_attn.qkv_proj", "mlp.gate_up_proj"
  let own = (
    ...(mixer if has(x, "mix_in") else attention), ..._under("mlp", feed),
    ...only("router_norm", (router = "router.proj")),
    ...((query = qkv, key = qkv, value = qkv, gate = gate_up, up = gate_up) if family == "phi3"
        else _under("feed_forward", (gate = "w1", up = "w3", down = "w2")) if family == "lfm2"
        else ()))
  let all = (
    ...each(own), ...each(_under("linear_attn", (rate = "in_proj_b", step = "in_proj_a")), "exact."),
    ...each((..._under("mlp.shared_expert", feed), share = "mlp.shared_expert_gate"), "shared."),
    ...each((gate = "per_layer_input_gate", output = "per_layer_projection"), "embedding."),
    ("per_layer.projection", "per_layer_model_projection"))
  return fold((so_far, pair) => (...so_far, ...only(pair[0], (pair,))), (), all)
}

def _weight(x, path) {
  let linear = get(x, path, none)
  return linear.weight if has(linear, "weight") else linear[none]
}

# For each linear layer: its `path`, its `name`, its `inputs` and `rows`; the `outputs` of all that
# have that name, and the `first` of those that is its own.
def _linears(model, layer) {
  let names = _names(get(model, "family", "llama"), layer)
  def rows(pairs, name) = fold((n, x) => n + len(_weight(layer, x[0])) * int(x[1] == name), 0, pairs)
  return ((path = path, name = name, inputs = size(_weight(layer, path), 1),
           rows = len(_weight(layer, path)), outputs = rows(names, name), first = rows(names[:i], name))
          for i, (path, name) in enumerate(names))
}

# The modules that PEFT would adapt, each with its `name`, `inputs` and `outputs`.
def modules(model, layer) {
  return fold((so_far, x) => (...so_far, x) if x.first == 0 else so_far, (), _linears(model, layer))
}

# Put the rows in the order of a .gguf. It makes neighbours of the features that RoPE rotates
# together, and deals out in turn the heads of a delta net that share keys.
def _reordered(model, layer, path, adapter) {
  def swapped(w, ahead, first, second) {
    return reshape(permute(reshape(w, ahead, first, second, -1), 0, 2, 1, 3), ...shape(w))
  }
  let down, up = adapter.down, adapter.up
  if get(model, "interleaved", false) and (path == "query" or path == "key") {
    let half = len(model.frequencies)
    return (...adapter, up = swapped(up, len(up) // (2 * half), 2, half))
  }
  if not (get(model, "is_dealt", false) and has(layer, "mix_in")) { return adapter }
  let values = len(layer.output_gate.weight)
  let keys = (len(layer.mix_in.weight) - values) // 2
  def dealt(w, ahead = 1) {
    let key_heads = keys // model.key_dim
    return swapped(w, ahead, key_heads, len(layer.exact.decay) // key_heads)
  }
  if path == "mix_in" { return (...adapter, up = concat((up[:2 * keys], dealt(up[2 * keys:])))) }
  if path == "output" { return (...adapter, down = dealt(down, len(down))) }
  let by_heads = path == "output_gate" or starts_with(path, "exact.")
  return (...adapter, up = dealt(up)) if by_heads else adapter
}

# The layer with adapters for `transformer.linear`. `adapter_of(name)` gives a module's `down`, `up`
# and `scale` as PEFT has them, or none.
def beside(model, layer, adapter_of) {
  def adapted(x) {
    let whole, linear = adapter_of(x.name), get(layer, x.path, none)
    if whole == none { return linear }
    let own = _reordered(model, layer, x.path, (...whole, up = whole.up[x.first : x.first + x.rows]))
    if has(linear, "weight") { return (...linear, adapter = own) }
    return linear + own.scale * own.up[0] @ own.down  # A lone row is cheap to hold in full.
  }
  let linears = _linears(model, layer)
  let made = record((x.path for x in linears), (adapted(x) for x in linears))
  return (...layer, ...record(fields(made), ((...layer[x], ...made[x]) for x in fields(made))))
}
