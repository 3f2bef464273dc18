# What a fine-tuning checkpoint was made from, so that another run's is never taken up by mistake.
#
# A run is its `adapters`, the optimiser's `state`, how many examples were `drawn`, and its
# `settings`. Those of version 0.1 have only the first two, with each layer's apart, and an
# `origin` of three numbers.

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
  def of(weights) = _digest(map(x => int(x * 16_777_216), weights))
  let constants = int(100 * log(pad(network.frequencies, 0, 1, value = network.eps)))
  var digest = of((network.embed, network.unembed, network.final_norm)) + _digest((constants,))
  for layer in network.layers { digest = digest * 1_000_003 + of(layer) }
  return digest
}

def data_digest(examples) {
  let lengths = examples.lengths[:examples.count]
  return _digest((examples.ids, int(examples.learned), lengths))
}

def path(folder) = "{folder}/checkpoint.safetensors"

let _ADVICE = "choose another out to start again"

def _with_item(stack, i, item) {
  var changed = stack
  changed[i] = item
  return changed
}

def _from_old(folder, fresh, origin) {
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
  let blank = map(x => zeros(size(x, 1), size(x, 2)), fresh.adapters)
  let blanks = (blank for _ in range(size(leaves(fresh.adapters)[0], 0)))
  var old = (adapters = blanks, state = (step = 0, mean = blanks, square = blanks))
  old = load(path(folder))
  var stacks = (fresh.adapters, fresh.state.mean, fresh.state.square)
  for i, layer in enumerate(zip(old.adapters, old.state.mean, old.state.square)) {
    stacks = map((stack, x) => _with_item(stack, i, x), stacks, layer)
  }
  let step = old.state.step
  return (...fresh, adapters = stacks[0], state = (step = step, mean = stacks[1],
                                                   square = stacks[2]),
          drawn = step * fresh.settings.batch)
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
