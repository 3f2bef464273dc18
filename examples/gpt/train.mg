# Train a GPT on the bytes of any file. The defaults are nanoGPT's recipe for a CPU.
#
#   mgc run examples/gpt/train.mg data=input.txt --plot loss.png
#   mgc run examples/gpt/sample.mg prompt="Once upon"
#
# If the checkpoint exists, training goes on from it, exactly as if it had never stopped. Under
# mpiexec, the processes share each batch.
precision f32
import optim
import model

const layers = 4
const heads = 4
const width = 128
const context = 64
const batch = 12
const dropout = 0.0
const muon = false  # Muon in place of AdamW: try muon=true steps=480 rate=0.012 warmup=20.
const validation_batches = 40

param data = "input.txt"
param checkpoint = "gpt.safetensors"
param steps = 2000
param until = steps  # Stop early, without changing the schedule.
param rate = 1e-3    # The peak. It falls to a tenth of this.
param warmup = 100
param decay = 0.1
param seed = 0
param report_every = 50
param save_every = 500

assert report_every > 0 and save_every > 0, "report_every and save_every must be at least 1"

# The last tenth is held out. Each part must hold a window: a context and the byte after it.
let corpus = read_bytes(data)
let length = size(corpus, 0)
let needed = 10 * (context + 1)
assert length > 0, "{data} is empty"
assert length >= needed, "{data} has {length} bytes, but a context of {context} needs {needed}"
let split = length - length // 10

def windows(starts) = corpus[starts[:, none] + arange(context + 1)[none, :]]

# Evenly spaced windows, so that one figure can be compared with the next.
def validation_loss(w) {
  let count = validation_batches * batch
  let starts = split + arange(count) * (length - split - context) // count
  var total = 0.0
  for i in range(process() * batch, count, processes() * batch) {
    total += model.loss(w, windows(starts[i : i + batch]))
  }
  return all_sum(total) / validation_batches
}

seed(seed)
let fresh = model.new_weights(256, context, width, heads, layers)
var state = (weights = fresh, optimiser = optim.adamw_state(fresh), layers = layers)
if exists(checkpoint) {
  state = load(checkpoint)  # Every tensor must have the shape that it has here.
  assert state.layers == layers, "{checkpoint} has {state.layers} layers, not {layers}"
  print "resuming from {checkpoint} after step {state.optimiser.step}"
} else {
  save(checkpoint, state)  # If the name or the disk will not do, say so before any work is lost.
}
state = from_first(state)  # The others may be on hosts that do not have the file.

assert processes() <= batch, "{processes()} processes cannot share a batch of {batch}"
let first = batch * process() // processes()
let end = batch * (process() + 1) // processes()
let rows = batch // processes() if batch % processes() == 0 else end - first

def decay_of(weight) = decay if rank(weight) > 1 else 0.0  # Gains do not decay.

# This process's part of the whole batch's loss.
def share(w, tokens) = model.loss(w, tokens, dropout) * (rows / batch)

def improved(w, slope, moments, step) {
  let decays = map(decay_of, w)
  if not muon {
    let now = optim.cosine(step, steps, rate, low = rate / 10, warmup = warmup)
    return optim.adamw(w, slope, moments, now, beta2 = 0.99, decay = decays)
  }
  # A short run does best to hold its peak, and then fall straight to nothing.
  let now = rate * minimum(step / maximum(warmup, step), (steps + 1 - step) / (0.6 * steps))
  let tables = (embed = true, positions = true, layers = false, final_norm = true)
  return optim.muon(w, slope, moments, now, momentum = 0.85, decay = decays / 5, adam = tables)
}

let last = minimum(until, steps)
for step in range(state.optimiser.step + 1, last + 1) {
  seed(seed, step)  # A step draws the same batch and dropout, however training got there.
  let tokens = windows(random_int(split - context, batch)[first : first + rows])
  if processes() > 1 { seed(seed, step, process()) }  # Each has dropout of its own.
  let loss, slope = all_sum(value_and_grad(share)(state.weights, tokens))
  state.weights, state.optimiser = improved(
    state.weights, optim.clip(slope, 1.0), state.optimiser, step)

  if step % save_every == 0 or step == last {
    let held_out = validation_loss(state.weights)
    assert held_out < inf,
      "the loss is {held_out} at step {step}, so nothing was saved: try a lower rate"
    save(checkpoint, state)
    report(step = step, loss = loss, validation_loss = held_out)
  } else if step % report_every == 0 {
    report(step = step, loss = loss)
  }
}
