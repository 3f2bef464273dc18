# What a fine-tuning checkpoint was made from, so that another run's is never taken up by mistake.
#
# A run is its `adapters`, the optimiser's `state`, how many examples were `drawn`, and its
# `settings`. Old checkpoints have only the first two, and an `origin` of three numbers.

let ORIGIN = int([-1, -1, -1])  # Marks a checkpoint that is not old.

# A checksum of a tree of ints. Their sums wrap, so it does not depend on the order of adding.
def _digest(tree) {
  var digest = 0
  for x in leaves(tree) {
    let rows = sum(x, axis = -1) if rank(x) > 1 else x
    digest = digest * 1_000_003 + sum(rows * (2 * arange(len(rows)) + 1))
  }
  return digest
}

def model_digest(network) {
  let weights = (network.embed, network.unembed, network.layers, network.final_norm)
  let constants = int(100 * log(pad(network.frequencies, 0, 1, value = network.eps)))
  return _digest((map(x => int(x * 16_777_216), weights), constants))
}

def data_digest(examples) {
  let lengths = examples.lengths[:examples.count]
  return _digest((examples.ids, int(examples.learned), lengths))
}

def path(folder) = "{folder}/checkpoint.safetensors"

let _ADVICE = "choose another out to start again"

def _from_old(folder, fresh, origin) {
  var old = (adapters = fresh.adapters, state = fresh.state)
  var head = (origin = ORIGIN)
  head = load(path(folder))
  let is_same = head.origin == origin
  assert is_same[2], "the checkpoint is from another model, or other weights; {_ADVICE}"
  assert is_same[1], "the checkpoint has seed={head.origin[1]}; give that, or {_ADVICE}"
  assert is_same[0], "the checkpoint is from other data; {_ADVICE}"
  if exists("{folder}/adapter_config.json") {
    let rank = json_string(text(read_bytes("{folder}/adapter_config.json")), "r.@json")
    assert rank == "{fresh.settings.rank}",
      "the checkpoint has rank={rank}; give that, or {_ADVICE}"
  }
  write_error("this older checkpoint needs the rank, context and batch that it was made with\n")
  old = load(path(folder))
  var run = fresh
  run.adapters, run.state = old.adapters, old.state
  run.drawn = old.state.step * fresh.settings.batch
  return run
}

def _from_current(folder, fresh, steps) {
  var head = (settings = fresh.settings, state = (step = 0))
  head = load(path(folder))
  let was, now = head.settings, fresh.settings
  def expect(name) {
    assert was[name] == now[name],
      "the checkpoint has {name}={was[name]}, not {now[name]}; give that, or {_ADVICE}"
  }
  assert was.model == now.model,
    "the checkpoint is from another model, or other weights; {_ADVICE}"
  for name in ("rank", "context", "seed") { expect(name) }
  assert was.data == now.data, "the checkpoint is from other data; {_ADVICE}"
  # These two apply to the steps that are left, so there must be some.
  if steps == head.state.step {
    for name in ("rate", "batch") { expect(name) }
  }
  var run = fresh
  run = load(path(folder))
  run.settings = now
  return run
}

# The run in `folder`, to go on with the settings of the `fresh` one. `old_origin` is a def that
# gives what an old checkpoint would record of those: the data, the seed and the model.
def resumed(folder, fresh, steps, old_origin) {
  var head = (origin = ORIGIN, state = (step = 0))
  head = load(path(folder))
  var run = fresh
  if all(head.origin == ORIGIN) {
    run = _from_current(folder, fresh, steps)
  } else {
    run = _from_old(folder, fresh, old_origin())
  }
  assert steps >= head.state.step,
    "the checkpoint is after step {head.state.step}, past steps={steps}; {_ADVICE}"
  write_error("resuming after step {head.state.step}\n")
  return run
}
