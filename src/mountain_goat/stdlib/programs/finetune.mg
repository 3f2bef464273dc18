# Teach a chat model from your own text or conversations, with LoRA. Run it again to resume.
precision f32
import decoder
import lora
import optim
import _checkpoints
import _examples

const model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name, a folder or a .gguf.
const weights = "stored"                             # Or f32, bf16, f16, q8_0 or q4_0.
param data = "data.jsonl"                            # Or a .json or .csv; or plain text.
const held_out = ""                                  # A file to test on, in place of a tenth of data.
const rank = 8
const context = 0  # The most tokens in an example. With 0 it is 512, and no conversation is cut.
param out = "finetuned"
param steps = 100
param rate = 5e-4
param seed = 0
param batch = 4   # Examples in a step.
param every = 10  # Steps from one report and checkpoint to the next.

if rank < 1 or context < 0 or context == 1 {
  refuse("rank must be at least 1, and context at least 2")
}
assert steps >= 0 and batch > 0 and every > 0 and rate > 0 and rate < inf,
  "steps cannot be negative, and batch, every and rate must be above 0"

let network = decoder.open(model, weights)
let longest = minimum(512 if context == 0 else context, network.positions)
let room = maximum(longest, 512)  # Tokens that are packed together.
let is_gguf, is_quantised = ends_with(model, ".gguf"), lora.is_quantised(network)

# Whether to keep only each layer's input for the gradient, which is slower but saves memory.
const recompute = is_quantised or room * lora.bytes_per_token(network) > 4_000_000_000
const merged = not (is_gguf or is_quantised)  # Whether to write the whole model too, in f32.
if merged and is_gguf { refuse("merged needs a folder or a hub name; for a .gguf use mgc export") }

let checkpoint = _checkpoints.path(out)
# A run that has begun goes on with its examples as they were cut.
let may_cut = context != 0 or from_first(exists(checkpoint))
let examples = _examples.read(data, model, longest, may_cut)
let tests = examples if held_out == "" else _examples.read(held_out, model, longest, may_cut)
assert examples.count > 0, "{data} has no examples to learn from"
assert tests.count > 0, "{held_out} has no examples"

seed(seed)
let order, kept = _examples.shuffled(examples, holds_out = held_out == "")
let tested = order[kept:] if held_out == "" else arange(len(tests.starts[:tests.count]))

let start = lora.flattened(lora.new(network, rank), network)
let settings = (
  model = _checkpoints.model_digest(network), data = _checkpoints.data_digest(examples),
  kept = kept, rank = rank, context = longest, seed = seed, rate = rate, batch = batch)
var run = (adapters = start, state = optim.adamw_state(start), drawn = 0, settings = settings,
           origin = _checkpoints.ORIGIN)
assert merged or not exists("{out}/merged"),
  "{out}/merged would be left out of date; delete it, or give merged=true"
if exists(checkpoint) {
  run = _checkpoints.resumed(out, run, steps, network, () => _examples.old_sum(data, model))
} else {
  assert not exists("{out}/merged") and not exists("{out}/adapter_model.safetensors"),
    "{out} already holds a model; choose another out"
}
run = from_first(run)  # Under mpiexec, the others may be on hosts that do not have the file.

if process() == 0 {
  write_error("examples: {kept} to learn from, {len(tested)} held out. ")
  write_error("One, with what is learned marked:\n")
  _examples.show(examples, order[0], model)
}

# Add what `f` gives for each pack of the examples `pick(i)` to `sums`, and count the learned tokens.
# Under mpiexec, each process takes its share.
def over_packs(f, adapters, sums, source, pick, first, end) {
  var total, learned, i = sums, 0, first + process()
  while i < end {
    let pack = _examples.pack(source, pick, var i, end, processes(), room)
    total += f(adapters, network, pack.ids, pack.learned, pack.positions, recompute)
    learned += sum(pack.learned and pack.positions > 0)
  }
  return all_sum((total, learned))
}

def drawn(i) {
  seed(seed, i // kept)  # Each pass over the examples has an order of its own.
  return order[argsort(uniform(len(order[:kept])))[i % kept]]
}

let resumed = run.state.step
var total, counted = 0.0, 0
# The progress bar counts trips, so the last step's trip makes the last report too.
for trip in range(resumed, maximum(steps, resumed + 1)) {
  for step in range(trip, trip + 1 + int(trip + 1 == steps)) {
    if step % every == 0 or step == steps {
      if step > resumed or step == 0 { save(checkpoint, run) }
      let held_total, held_counted = over_packs(
        lora.loss, run.adapters, 0.0, tests, i => tested[i], 0, len(tested))
      let loss, held_loss = total / counted, held_total / held_counted
      if counted > 0 and len(tested) > 0 {
        report(step = step, loss = loss, held_out = held_loss)
      } else if counted > 0 {
        report(step = step, loss = loss)
      } else if len(tested) > 0 {
        report(step = step, held_out = held_loss)
      }
      total, counted = 0.0, 0
    }
    if step < steps {
      let (loss, slope), count = over_packs(
        value_and_grad(lora.loss), run.adapters, (0.0, zeros_like(start)), examples, drawn,
        run.drawn, run.drawn + batch)
      assert loss < inf, "the loss is {loss} at step {step + 1}; try a lower rate"
      assert all(isfinite(slope)),
        "the gradient is not finite at step {step + 1}; try a lower rate"
      let pace = optim.cosine(step + 1, steps, rate, rate / 10, minimum(steps // 10, 20))
      run.adapters, run.state = optim.adamw(
        run.adapters, optim.clip(slope / count, 1.0), run.state, pace)
      run.drawn += batch
      total, counted = total + loss, counted + count
    }
  }
}

if process() == 0 {
  let adapters = lora.unflattened(run.adapters, network)
  lora.save_adapters(out, adapters, model, lora.root_of(model))
  if merged { lora.save_merged("{out}/merged", adapters, model) }
  write_error("talk to it with: mgc run -m chat model={model} adapter={out}\n")
}
