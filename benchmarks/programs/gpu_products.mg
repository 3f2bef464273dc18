# A GPT's products in bf16, each as it is laid out going forward and in its two gradients.
precision mixed
import gpu_operands

const rows = 768
const width = 128
const vocabulary = 65
const copies = 8  # In each trip, so that launching the trip's graph is a small part of it.

param rounds = 1
param work = 0  # The operations in a round, which has at least two trips.

def laid(x, is_turned) = transpose(x) if is_turned else x

def measure(name, m, k, n, left_turned, right_turned) {
  let left = gpu_operands.operand((2, k, m) if left_turned else (2, m, k), 1)
  let right = gpu_operands.operand((n, k) if right_turned else (k, n), 2)
  let trips = maximum(2, work // (copies * maximum(2 * m * k * n, 2 ** 31)))
  var out = narrow(zeros(2, m, n), "bf16")
  for round in range(rounds + 1) {
    for trip in range(trips) {
      # A place that is known only when running keeps each product in the loop, alive, and after
      # the one before it.
      for place in ((trip + i) % 2 for i in range(copies)) {
        out[place] = laid(left[place], left_turned) @ laid(right, right_turned)
      }
    }
    report(case = "{name}, {m}x{k}x{n}", runs = trips * copies, corner = out[0, 0, 0])
  }
  let scale, probe = gpu_operands.fingerprint(out)
  report(case = "{name}, {m}x{k}x{n}", scale = scale, probe = probe)
}

def measure_all(name, inputs, outputs, is_turned) {
  measure(name, rows, inputs, outputs, false, is_turned)
  measure("{name} to input", rows, outputs, inputs, false, not is_turned)
  measure("{name} to weight", outputs if is_turned else inputs, rows,
          inputs if is_turned else outputs, true, false)
}

measure_all("qkv", width, 3 * width, false)
measure_all("output", width, width, false)
measure_all("up", width, 4 * width, false)
measure_all("down", 4 * width, width, false)
measure_all("unembed", width, vocabulary, true)
