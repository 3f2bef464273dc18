"""A loop over like layers is compiled once, and gives what it would if it were written out."""

from unittest import mock

import numpy as np
import pytest

from mountain_goat import CompileError
from mountain_goat.cli.main import execute
from mountain_goat.driver import pipeline
from mountain_goat.elaborate import layers
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.control_ops import ForEach
from mountain_goat.ir.operation import walk
from mountain_goat.schedule import steps
from mountain_goat.schedule.machines import Cpu
from mountain_goat.schedule.planning import plan
from mountain_goat.syntax.sources import source_from_text
from mountain_goat.transforms.passes import optimise
from tests.engines import printed

LAYERS = """
import nn
const depth = 9
let net = ((w = normal(6, 6) / 3, b = normal(6)) for _ in range(depth))
let input = normal(4, 6)
def run(net, x) {
  var h = x
  for layer in net { h += tanh(h @ layer.w + layer.b) }
  return h
}
def loss(net, x) = sum(run(net, x) ** 2)
"""
CACHED = """
def attend(x, layer, var cache, t) {
  if t != 1 { cache.keys[t] = x @ layer.w }
  for j in range(2) { cache.sums[j] += x[j] }
  return tanh(sum(cache.keys, axis = 0) + layer.b)
}
def generate(net, first) {
  var state = (x = first, caches = (
    (keys = narrow(zeros(3, 6), "bf16"), sums = zeros(2)) for _ in range(depth)))
  for t in range(3) {
    for i, layer in enumerate(net) { state.x = attend(state.x, layer, var state.caches[i], t) }
  }
  return state
}
"""
ROLLED = {
    "forward": "print run(net, input)",
    "gradient": "print value_and_grad(loss)(net, input)\nprint grad(x => loss(net, x))(input)",
    "second derivative": "print grad(x => sum(grad(loss)(net, x)[2].w ** 2))(input)",
    "jvp and vmap": """
        print jvp(x => run(net, x), input, input)
        print vmap(x => run(net, x))(input)""",
    "training": """
        var w = net
        for step in range(3) { w -= 0.01 * grad(loss)(w, input) }
        print w""",
    "caches": CACHED + "print generate(net, input[0])",
    "gradient through caches": CACHED + "print grad(n => sum(generate(n, input[0]).x))(net)",
    "a cache that is still needed": """
        var rows = (normal(2, 6) for _ in range(depth))
        let before = rows
        for i, layer in enumerate(net) { rows[i][1] = rows[i][0] @ layer.w }
        print (before, rows)""",
    "unlike kinds": """
        let mixed = ((w = x.w, gate = x.b) if i % 3 == 0 else (w = x.w,) for i, x in enumerate(net))
        def f(mixed) {
          var h, g = input, input
          for layer in mixed {
            if has(layer, "gate") { g = h * layer.gate }
            h = tanh(h @ layer.w) + g
          }
          return sum(h * h)
        }
        print value_and_grad(f)(mixed)""",
    "shared, stacked and transposed weights": """
        def f(w) {
          var h = input
          let views = ((turned = transpose(x.w), row = w.stack[i]) for i, x in enumerate(w.net))
          for i, x in enumerate(views) {
            h = tanh(h @ x.turned @ w.shared + x.row * w.stack[i] / (i + 1))
          }
          return sum(h * h)
        }
        print value_and_grad(f)((net = net, shared = normal(6, 6), stack = normal(depth, 6)))""",
    "a loop that is entered again": """
        def each(net, shifts, x, f) {
          var h = x
          for i, layer in enumerate(net) { h = f(tanh(h @ layer.w)) + shifts[i] }
          return h
        }
        print each(net, (x.b for x in net), input, h => each(net[:1], (0.5,), h, y => y))""",
    "trips that the loss does not need": """
        def f(net) {
          var h = input
          var seen = (h for _ in net)
          for i, layer in enumerate(net) {
            h = exp(abs(h @ layer.w))
            seen[i] = h
          }
          return sum(seen[0])
        }
        print grad(f)(net)""",
    "items that need no gradient": """
        def halved(w) {
          var h = input @ w
          while sum(h * h) > 1 { h *= 0.5 }
          return sum(h)
        }
        print grad(w => (halved(x) for x in (w, ...(x.w for x in net)))[1] * sum(w))(eye(6))""",
    "swapped state": """
        var a, b = input, 2 * input
        for layer in net { a, b = b, tanh(a @ layer.w) }
        print (a, b)""",
    "a comprehension": """
        def f(net) = ((y = tanh(input @ x.w), same = x.b, outer = input) for x in net)
        print f(net)
        print grad(n => sum(f(n)[3].y * f(n)[8].same))(net)""",
    "draws, checkpoints and inner loops": """
        def block(h, layer) {
          var y = h
          for _ in range(2) { y = tanh(y @ layer.w) * (uniform(4, 6) < 0.9) }
          return y
        }
        def f(net) {
          var h = input
          for layer in net {
            h = block(h, layer) + checkpoint(block)(h, layer)
            if sum(h) > 1 { continue }
            h = nn.softmax(h + layer.b)
          }
          return sum(h * input)
        }
        print value_and_grad(f)(net)
        print uniform(2)""",
    "sizes that vary": """
        def f(net, x) {
          var h = x
          for layer in net {
            let some = h[:sum(h[:, 0] > 0)]
            h = tanh(h @ layer.w) + sum(some @ layer.w, axis = 0) / 8
          }
          return sum(h * h)
        }
        for n in range(2, 5) { print grad(f)(net, input[:n]) }""",
    "nested": """
        def f(groups) {
          var h = input
          for group in groups { h = run(group, h) / 4 }
          return sum(h * h)
        }
        print grad(f)((net * (1 + i / 9) for i in range(8)))[5]""",
    "quantised": """
        let all = normal(depth, 48, 64) / 8
        let whole = (
          narrow(all[i, :32, :32], "q8_0" if i % 2 == 0 else "q4_0") for i in range(depth))
        let packed = narrow(all, "q8_0")
        var h = normal(32)
        for a, b, c in zip(whole, (packed[i, 16:, 32:] for i in range(depth)),
                           (packed[i, i : i + 32, :32] for i in range(depth))) {
          h = tanh(h @ transpose(a) + b @ h + c @ h + c[3])
        }
        print h""",
}
UNROLLED = {
    "a count that is a size": "var n, h = 0, input\n"
    "for x in net {\nh = h @ x.w\nn += 1\n}\nprint zeros(n) + sum(h)",
    "a branch on the index": "var h = input\n"
    "for i, x in enumerate(net) { h = h @ x.w if i % 2 == 0 else h + 1 }\nprint h",
    "a power of the index": "let k = 2 + random_int(2, 6)\n"
    "for i, x in enumerate(net) { print input @ x.w * k ** (i - 3) }",
    "a question about the index": "for i, x in enumerate(net) {\n"
    "print input @ x.w + known_true(i == 3)\n}",
    "another item of a companion": "var hs = (input for _ in net)\n"
    "for i, x in enumerate(net) { hs[i] = hs[0] @ x.w }\nprint hs",
    "the whole of a companion": "var r = (hs = (input for _ in net))\n"
    "for i, x in enumerate(net) { r.hs[i] = input @ x.w * len(leaves(r)) }\nprint r",
    "a function for each": "def made(x) {\nlet h = input @ x.w\nreturn y => y + h\n}\n"
    "print (made(x) for x in net)[4](1.0)",
}


def elaborated(text, **settings):
    with pipeline.compiling():
        return pipeline.elaborate(source_from_text(text, "p.mg"), Interface(settings), None)


def is_rolled(text):
    loops = (op for op in walk(elaborated(text).body.block) if isinstance(op, ForEach))
    # The first makes the layers.
    return sum(any(x.name == "mg.matmul" for x in op.walk()) for op in loops) > 0


def flat(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return np.concatenate([flat(part) for part in parts])
    return np.ravel(value)


def written_out(text):
    with mock.patch.object(layers, "FEWEST_ITEMS", 1000):
        return flat(printed(text, "interpreter"))


@pytest.mark.parametrize(
    "engine",
    [
        "interpreter",
        "threaded",
        *(pytest.param(x, marks=pytest.mark.thinned(4)) for x in ("O0", "tiled")),
    ],
)
@pytest.mark.parametrize("name", ROLLED)
def test_a_rolled_loop_agrees_with_the_unrolled_one(name, engine):
    text = LAYERS + ROLLED[name]
    assert is_rolled(text)
    np.testing.assert_allclose(flat(printed(text, engine)), written_out(text), 1e-8, 1e-9, False)


@pytest.mark.parametrize("name", UNROLLED)
def test_a_loop_that_could_tell_is_unrolled(name):
    text = LAYERS + UNROLLED[name]
    assert not is_rolled(text)
    np.testing.assert_array_equal(flat(printed(text, "interpreter")), written_out(text))


def test_a_gpu_is_given_the_loop_written_out():
    text = LAYERS + "print grad(loss)(net, input)[7].b"
    np.testing.assert_allclose(flat(printed(text, "cuda")), written_out(text), rtol=1e-8)


def test_an_index_past_the_end_is_still_found_while_compiling():
    with pytest.raises(CompileError, match="index 4 is out of range"):
        elaborated(LAYERS + "for i, x in enumerate(net) { print input[i] @ x.w }")


@pytest.mark.parametrize("name", ["gradient", "caches"])
def test_the_plan_does_not_grow_with_depth(name):
    def launches_in_loops(depth):
        made = plan(optimise(elaborated(LAYERS + ROLLED[name], depth=depth)), Cpu(1 << 20), True)
        loops = [step for step in steps.walk(made.steps) if isinstance(step, steps.ForEach)]
        assert all(len(loop.trips) == depth for loop in loops)
        return sum(isinstance(step, steps.Launch) for step in steps.walk(loops))

    assert 0 < launches_in_loops(10) == launches_in_loops(40)


def test_caches_are_never_copied():
    text = (
        LAYERS + CACHED.replace("zeros(3, 6)", "zeros(777, 6)") + "print generate(net, input[0]).x"
    )
    made = plan(optimise(elaborated(text)), Cpu(1 << 20), True)
    [tokens] = (step for step in made.steps if isinstance(step, steps.Loop))
    kernels = (step.kernel for step in steps.walk([tokens]) if isinstance(step, steps.Launch))
    assert [x.form for x in kernels if {777, 777 * 6} & set(x.shape)] == ["columns"]


def test_a_check_takes_every_derivative_of_a_short_loop(tmp_path):
    (tmp_path / "p.mg").write_text(LAYERS + ROLLED["jvp and vmap"])
    assert execute(["check", str(tmp_path / "p.mg"), "depth=2"]) == 0
