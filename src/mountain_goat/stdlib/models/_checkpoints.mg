# What a fine-tuning checkpoint was made from, so that another run's is never taken up by mistake.
#
# A run is its `adapters`, the optimiser's `state`, how many examples were `drawn`, and its
# `settings`. Those of version 0.1 have only the first two, with each layer's apart, and an
# `origin` of three numbers.
import lora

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

# A large tensor is widened a few rows at a time. A vector may have been worked out, in ways that
# differ between devices, so only its leading bits count.
def _of_tensor(x) {
  if kind(x) != "real" { return _digest((reshape(int(x), -1),)) if kind(x) != "string" else 0 }
  if rank(x) < 2 { return _digest((int(narrow(reshape(x, 1, -1), "bf16") * 16_777_216),)) }
  let rows = reshape(x, -1, size(x, -1))
  var digest = 0
  for first in range(0, len(rows), 1024) {
    let part = rows[first : first + minimum(1024, len(rows) - first)]
    digest = digest * 1_000_003 + _digest((int(part * 16_777_216),))
  }
  return digest
}

def model_digest(network) {
  def of(tree) = fold((so_far, x) => so_far * 1_000_003 + _of_tensor(x), 0, leaves(tree))
  var digest = of((...network, layers = ()))
  for layer in network.layers { digest = digest * 1_000_003 + of(layer) }
  return digest
}

def data_digest(examples) {
  let lengths = examples.lengths[:examples.count]
  return _digest((examples.ids, int(examples.learned), lengths))
}

def path(folder) = "{folder}/checkpoint.safetensors"

let _ADVICE = "choose another out to start again"

def _from_old(folder, fresh, network, data_sum) {
  let first = get(network.layers[0], "up.weight", zeros(1, 1))[0]
  let origin = [data_sum, fresh.settings.seed, sum(int(1e6 * first))]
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
  let blanks = lora.unflattened(fresh.adapters, network)
  var old = (adapters = blanks, state = (step = 0, mean = blanks, square = blanks))
  old = load(path(folder))
  let adapters, mean, square = (
    lora.flattened(x, network) for x in (old.adapters, old.state.mean, old.state.square))
  return (...fresh, adapters = adapters, drawn = old.state.step * fresh.settings.batch,
          state = (step = old.state.step, mean = mean, square = square))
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
  assert was.kept == now.kept,
    "the checkpoint was made with other examples held out; {_ADVICE}"
  # These two apply to the steps that are left, so there must be some.
  if steps == head.state.step {
    for name in ("rate", "batch") { expect(name) }
  }
  var run = fresh
  run = load(path(folder))
  run.settings = now
  return run
}

# The run in `folder`, to go on with the settings of the `fresh` one. `old_sum` is a def that
# gives what an old checkpoint would record of the data.
def resumed(folder, fresh, steps, network, old_sum) {
  var head = (origin = ORIGIN, state = (step = 0))
  head = load(path(folder))
  var run = fresh
  if all(head.origin == ORIGIN) {
    run = _from_current(folder, fresh, steps)
  } else {
    run = _from_old(folder, fresh, network, old_sum())
  }
  assert steps >= head.state.step,
    "the checkpoint is after step {head.state.step}, past steps={steps}; {_ADVICE}"
  write_error("resuming after step {head.state.step}\n")
  return run
}
