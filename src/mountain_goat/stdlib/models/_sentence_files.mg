# What sentence-transformers puts round a network: how text goes in, and how a vector comes out.
import nn
import _files
import _keys

let _require = _files.require

# Each pooling mode, and the end of the name of its flag in older files.
let _MODES = (cls = "cls_token", max = "max_tokens", mean = "mean_tokens",
              mean_sqrt_len_tokens = "mean_sqrt_len_tokens", weightedmean = "weightedmean_tokens",
              lasttoken = "lasttoken")

def _is(module, kind) = (
  starts_with(module.type, "sentence_transformers.") and ends_with(module.type, ".{kind}"))

def _modules(source) {
  let modules = _files.settings(source, "modules.json")
  if modules == none { return () }
  _require(len(modules) > 1, source, "its modules.json has no pooling")
  for module, kind in zip(modules[:2], ("Transformer", "Pooling")) {
    _require(_is(module, kind), source, "it has a step of the type {module.type}, not {kind}")
  }
  _require(_files.is_among(modules[0].path, ("", ".")), source,
           "its network is in the subfolder {modules[0].path}")
  return modules
}

def _input_settings(source, task, output, method_output) {
  for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet") {
    let file = "sentence_{family}_config.json"
    let given = _files.settings(source, file)
    if given != none {
      let known = ("max_seq_length", "do_lower_case", "unpad_inputs", "modality_config")
      let plain = (transformer_task = task, module_output_name = output)
      _keys.check(source, file, given, known, (plain,))
      let modalities = get(given, "modality_config", none)
      _keys.check(source, "modality_config", modalities, "text")
      _keys.check(source, "modality_config", get(modalities, "text", none), (),
                  ((method = "forward", method_output_name = method_output),))
      return given
    }
  }
  return none
}

def _prompt(source, general, chosen) {
  let name = get(general, "default_prompt_name", "") if chosen == "" else chosen
  if name == "" { return "" }
  let prompts = get(general, "prompts", none)
  _require(has(prompts, name), source, "it has no prompt called {name}")
  return get(prompts, name, "")
}

# With the token that opens a text, but not the one that closes it, where there are such.
def _prompt_length(tokenizer, prompt, limit) {
  let wrapped, plain = encode(tokenizer, "a"), encode(tokenizer, "a", wrap = false)
  return len(encode(tokenizer, prompt, limit)) - int(wrapped[-1] != plain[-1])
}

def _pooling(source, module) {
  let file = "{module.path}/config.json"
  let given = load(_files.path(source, file))
  let flags = ("pooling_mode_{ending}" for ending in leaves(_MODES))
  _keys.check(source, file, given, (flags, "pooling_mode", "include_prompt",
                                    "embedding_dimension", "word_embedding_dimension"))
  let flagged = leaves(
    ((mode,) if get(given, name, false) else () for mode, name in zip(fields(_MODES), flags)))
  let modes = leaves(get(given, "pooling_mode", flagged if len(flagged) > 0 else "mean"))
  for mode in modes { _require(has(_MODES, mode), source, "its pooling_mode is {mode}") }
  return (modes = modes, has_prompt = get(given, "include_prompt", true))
}

def _usual_pooling(source) {
  let classes = get(_files.config(source), "architectures", ())
  let is_causal = ends_with(classes[0], "ForCausalLM") if len(classes) > 0 else false
  return (modes = ("lasttoken" if is_causal else "mean",), has_prompt = true)
}

def _identity(x) = x
def _normalize(x) = x / maximum(norm(x, axis = -1, keep = true), 1e-12)

def _activation(source, name) {
  let known = (Identity = _identity, Tanh = tanh, ReLU = relu, GELU = nn.gelu_exact,
               Sigmoid = sigmoid)
  for kind in fields(known) {
    if starts_with(name, "torch.nn.") and ends_with(name, ".{kind}") { return known[kind] }
  }
  refuse("cannot run {source}: its activation_function is {name}")
}

def _weights(source, module) {
  let file = "{module.path}/model.safetensors"
  _require(found(_files.path(source, file)), source, "it has no {file}")
  return load(_files.path(source, file))
}

def _dense(source, given, w) {
  let activation = _activation(source, get(given, "activation_function", "torch.nn.Tanh"))
  def dense(x) {
    _require(size(x, 1) == size(w.linear.weight, 1), source,
             "a Dense step takes {size(w.linear.weight, 1)} numbers, but is given {size(x, 1)}")
    let y = activation(nn.linear(x, w.linear))
    if not get(given, "use_residual", false) { return y }
    return y + (x if size(x, 1) == size(y, 1) else nn.linear(x, w.residual))
  }
  return dense
}

# One of the modules that follow the pooling, as a function of [batch, width].
def _step(source, module) {
  if _is(module, "Dropout") { return _identity }
  if _is(module, "LayerNorm") {
    let w = _weights(source, module).norm
    def layer_norm(x) = nn.layer_norm(x, w.weight, w.bias)
    return layer_norm
  }
  _require(_is(module, "Normalize") or _is(module, "Dense"), source,
           "it has a step of the type {module.type}")
  let file = "{module.path}/config.json"
  let given = _files.settings(source, file)
  let known = ("in_features", "out_features", "bias", "activation_function", "use_residual")
  let plain = (module_input_name = "sentence_embedding", module_output_name = "sentence_embedding")
  _keys.check(source, file, given, known, (plain,))
  if _is(module, "Normalize") { return _normalize }
  _require(given != none, source, "it has no {file}")
  return _dense(source, given, _weights(source, module))
}

# With the most tokens that a text may have.
def _tokenizer(source, own, positions) {
  let settings = _files.settings(source, "tokenizer_config.json")
  _require(get(settings, "truncation_side", "right") == "right", source,
           "its tokenizer_config.json sets truncation_side")
  let stated = get(own, "max_seq_length", get(settings, "model_max_length", positions))
  return (_files.load_tokenizer(source, lowercase = get(own, "do_lower_case", false)),
          int(stated) if stated < positions else positions)
}

# A cross-encoder has no more than that.
def for_pairs(source, positions) {
  let modules = _files.settings(source, "modules.json")
  let is_bare = modules == none
  _require(true if is_bare else len(modules) == 1, source,
           "its modules.json has more steps than a cross-encoder's")
  let own = (none if is_bare
             else _input_settings(source, "sequence-classification", "scores", "logits"))
  let general = none if is_bare else _files.settings(source, "config_sentence_transformers.json")
  _require(_prompt(source, general, "") == "", source, "it sets a default_prompt_name")
  let tokenizer, limit = _tokenizer(source, own, positions)
  return (tokenizer = tokenizer, limit = limit)
}

# The fields of bert.mg's record that these files decide, for a network of this size.
def read(source, positions, width, chosen_prompt) {
  let modules = _modules(source)
  let is_bare = len(modules) == 0
  let own = (none if is_bare
             else _input_settings(source, "feature-extraction", "token_embeddings",
                                  "last_hidden_state"))
  let general = none if is_bare else _files.settings(source, "config_sentence_transformers.json")
  let kind = get(general, "model_type", "SentenceTransformer")
  _require(kind == "SentenceTransformer", source, "it is a {kind}")

  let tokenizer, limit = _tokenizer(source, own, positions)

  let pooling = _usual_pooling(source) if is_bare else _pooling(source, modules[1])
  let steps = () if is_bare else (_step(source, module) for module in modules[2:])
  def finish(pooled) {
    let x = fold((y, step) => step(y), pooled, steps)
    let kept = get(general, "truncate_dim", size(x, 1))
    return x[:, :kept] if kept < size(x, 1) else x
  }
  def prompted(name) {
    let prompt = _prompt(source, general, name)
    let is_pooled = pooling.has_prompt or prompt == ""
    return (prompt = prompt, skipped = 0 if is_pooled else _prompt_length(tokenizer, prompt, limit))
  }
  return (
    ...prompted(chosen_prompt), prompted = prompted, tokenizer = tokenizer, limit = limit,
    pooling = pooling.modes, finish = finish,
    dimensions = size(finish(zeros(1, len(pooling.modes) * width)), 1))
}
