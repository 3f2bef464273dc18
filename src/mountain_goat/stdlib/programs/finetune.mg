# Teach a chat model from your own text or conversations, with LoRA. Run it again to resume.
precision f32
import optim
import llama
import lora
import _checkpoints
import _examples

const model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name or a folder.
const weights = "stored"                             # Or f32, bf16, f16, q8_0 or q4_0.
const data = "data.jsonl"                            # Or a .json; or plain text, in a .txt or .md.
const rank = 8
const context = 0  # The most tokens in an example. With 0 it is 512, and no conversation is cut.
param out = "finetuned"
param steps = 100
param rate = 5e-4
param seed = 0
param batch = 4   # Examples in a step.
param every = 10  # Steps from one report and checkpoint to the next.

if ends_with(model, ".gguf") { refuse("cannot fine-tune a .gguf; give a hub name or a folder") }
if rank < 1 or context < 0 or context == 1 {
  refuse("rank must be at least 1, and context at least 2")
}
assert exists(data), "there is no file {data}; name your examples with data=..."
assert steps >= 0 and batch > 0 and every > 0 and rate > 0 and rate < inf,
  "steps cannot be negative, and batch, every and rate must be above 0"

let network = llama.open(model, weights)
let longest = minimum(512 if context == 0 else context, network.positions)
let checkpoint = _checkpoints.path(out)
# A run that has begun goes on with its examples as they were cut.
let may_cut = context != 0 or from_first(exists(checkpoint))
let examples = _examples.read(data, model, longest, may_cut)
assert examples.count > 0, "{data} has no examples to learn from"

# The examples are shuffled once, and a tenth of them, up to 32, is held out.
def shuffled(count) = argsort(uniform(len(examples.starts[:count])))
seed(seed)
let order = shuffled(examples.count)
let held = minimum(minimum((examples.count + 9) // 10, examples.count - 1), 32)
let kept = examples.count - held

# Gives what `f` makes of an example's loss, and how many tokens that is the total of.
def on_example(f, adapters, i) {
  let start, length = examples.starts[order[i]], minimum(longest, examples.lengths[order[i]])
  let tokens = examples.ids[start : start + length]
  let learned = examples.learned[start : start + length] and arange(len(tokens)) > 0
  return f(adapters, network, tokens, learned), sum(learned)
}

let start = lora.new(network, rank, stacked = true)
let settings = (
  model = _checkpoints.model_digest(network), data = _checkpoints.data_digest(examples),
  rank = rank, context = longest, seed = seed, rate = rate, batch = batch)
var run = (adapters = start, state = optim.adamw_state(start), drawn = 0, settings = settings,
           origin = _checkpoints.ORIGIN)
if exists(checkpoint) {
  def old_origin() = [_examples.old_sum(data, model), seed,
                      sum(int(1e6 * network.layers[0].up.weight[0]))]
  run = _checkpoints.resumed(out, run, steps, old_origin)
} else {
  assert not exists("{out}/merged") and not exists("{out}/adapter_model.safetensors"),
    "{out} already holds a model; choose another out"
}
run = from_first(run)  # Under mpiexec, the others may be on hosts that do not have the file.

let resumed = run.state.step
var total, counted = 0.0, 0
for step in range(resumed, steps + 1) {
  if step % every == 0 or step == steps {
    if step > resumed or step == 0 { save(checkpoint, run) }
    var held_total, held_counted = 0.0, 0
    for i in range(kept + process(), examples.count, processes()) {
      let loss, count = on_example(lora.loss, run.adapters, i)
      held_total, held_counted = held_total + loss, held_counted + count
    }
    held_total, held_counted = all_sum((held_total, held_counted))
    let loss, held_out = total / counted, held_total / held_counted
    if counted > 0 and held > 0 {
      report(step = step, loss = loss, held_out = held_out)
    } else if counted > 0 {
      report(step = step, loss = loss)
    } else if held > 0 {
      report(step = step, held_out = held_out)
    }
    total, counted = 0.0, 0
  }
  if step < steps {
    var sums = (slope = 0 * start, loss = 0.0, count = 0)
    for drawn in range(run.drawn + process(), run.drawn + batch, processes()) {
      seed(seed, drawn // kept)  # Each pass over the examples has an order of its own.
      let (loss, slope), count = on_example(
        value_and_grad(lora.loss), run.adapters, shuffled(kept)[drawn % kept])
      sums += (slope = slope, loss = loss, count = count)
    }
    sums = all_sum(sums)
    assert sums.loss < inf, "the loss is {sums.loss} at step {step + 1}; try a lower rate"
    let pace = optim.cosine(step + 1, steps, rate, rate / 10, minimum(steps // 10, 20))
    let slope = optim.clip(sums.slope / sums.count, 1.0)
    run.adapters, run.state = optim.adamw(run.adapters, slope, run.state, pace)
    run.drawn += batch
    total, counted = total + sums.loss, counted + sums.count
  }
}

if process() == 0 {
  lora.save_adapters(out, run.adapters, model)
  lora.save_merged("{out}/merged", run.adapters, model)
}
write_error("talk to it with: mgc run -m chat model={model} adapter={out}\n")
