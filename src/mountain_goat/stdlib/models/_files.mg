# Finding a published model's files, and refusing what cannot be run. Only the models use this.

def require(holds, source, complaint) {
  if not holds { refuse("cannot run {source}: {complaint}") }
}

def is_among(item, items) {
  for each in items { if each == item { return true } }
  return false
}

# The path of one of the model's files: in the folder `source` if that exists, or else on the hub.
def path(source, name) {
  if starts_with(source, "hf://") { return "{source}/{name}" }
  return "{source}/{name}" if found(source) else "hf://models/{source}/{name}"
}

def either(source, name, other) {
  if found(path(source, name)) { return path(source, name) }
  require(found(path(source, other)), source, "neither {name} nor {other} can be found")
  return path(source, other)
}

# The contents of an optional .json, or none.
def settings(source, name) = load(path(source, name)) if found(path(source, name)) else none

# Whether it has this file. Also the first thing asked of a source, which may be a mistyped folder.
def holds(source, name) {
  for opening in (".", "/", "~") {  # No name on the hub starts so.
    if starts_with(source, opening) { require(found(source), source, "there is no such folder") }
  }
  return found(path(source, name), complaint = "cannot run {source}: there is no such folder")
}

def config(source) {
  let file = path(source, "config.json")
  if not starts_with(file, "hf://") {
    require(found(file), source, "it is not a folder with a config.json")
  }
  require(holds(source, "config.json"), source,
          "there is no such folder, and no model on the hub with that name and a config.json")
  return load(file)
}

def load_tokenizer(source, lowercase = false) {
  return tokenizer(either(source, "tokenizer.json", "vocab.txt"), lowercase)
}

def tensors(source) = load(either(source, "model.safetensors", "model.safetensors.index.json"))

def stored_as(tree, weights) {
  if weights == "stored" { return tree }
  for format in ("f32", "bf16", "f16", "q8_0", "q4_0") {
    if weights == format { return narrow(tree, format) }
  }
  refuse("weights must be stored, f32, bf16, f16, q8_0 or q4_0, not {weights}")
}
