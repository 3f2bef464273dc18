"""Defs as Python callables."""

import contextlib
import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mountain_goat
from mountain_goat import CompileError, MountainGoatError, RunError
from mountain_goat.driver import pipeline

SOURCE = """
def same(x) = x
def both(x) = (x, x)
def constant() = [1.0, 2.0]
def scale(x: tensor[n, d], by = 2.0) = x * by
def pick(x, i) = x[i]
def count(n: int) = arange(n)
def poke(x) {
  var y = x
  y[0] = -1
  return y
}
def loss(w, x) = sum(x @ w.layers[0] * w.gain)
def slope(w, x) = grad(loss)(w, x)
def draw() = uniform(2)
def speak(x) { print "got {x}" }
def spin(n) {
  var x = 0.5
  for i in range(n) { x = sin(x) + 1 }
  return x
}
"""
GRID = np.arange(12.0).reshape(3, 4)


@pytest.fixture(scope="module")
def module():
    return mountain_goat.compile(SOURCE)


def test_load_takes_settings_and_evaluates_only_what_defs_use(capsys):
    Path("f.mg").write_text("""
        const width = 1
        param rate = 1.0
        let row = full(rate, width)
        def f(x) = x + row
        print "training"
        save("w.npy", row)
        while true { print row }
    """)
    assert_array_equal(mountain_goat.load(Path("f.mg"), width=2, rate=3).f(1.0), [4, 4])
    assert capsys.readouterr().out == ""
    assert not Path("w.npy").exists()


@pytest.mark.parametrize(
    "array",
    [
        GRID[:, ::2],
        GRID[::-1, ::-1],
        GRID.T,
        GRID[:0],
        np.broadcast_to(GRID[0], (3, 4)),
        np.frombuffer(b"\0" + GRID.tobytes(), offset=1).reshape(3, 4),
        *(GRID.astype(kind) for kind in (">f8", "f4", "f2", "u1", ">i4", bool)),
        GRID.tolist(),
    ],
)
def test_any_array_will_do(module, array):
    assert_array_equal(module.scale(array), np.asarray(array, float) * 2, strict=True)


def test_kinds_are_kept(module):
    for array in (np.arange(2), np.array([True]), np.array(1.5), np.array(2)):
        assert_array_equal(module.same(array), array, strict=True)
    assert mountain_goat.compile("precision f32\ndef f(x) = x").f(GRID).dtype == np.float32


def test_defaults_names_and_ints(module):
    assert_array_equal(module.scale(by=3, x=GRID), GRID * 3)
    for n in (1, 2):
        assert_array_equal(module.count(n), np.arange(n))
        assert_array_equal(module.pick(GRID, n), GRID[n])


def test_trees(module):
    slope = module.slope({"gain": 2.0, "layers": [np.ones((4, 1))]}, GRID)
    assert slope.keys() == {"gain", "layers"}
    assert slope["gain"] == GRID.sum()
    assert_array_equal(slope["layers"][0], 2 * GRID.sum(0)[:, None])


def test_inputs_are_never_changed_and_results_share_nothing(module):
    x = GRID.copy()
    results = [x, module.poke(x), module.poke(x), module.same(x), *module.both(x)]
    assert_array_equal(x, GRID)
    for index, result in enumerate(results):
        assert not any(np.shares_memory(result, other) for other in results[:index])
    module.constant()[:] = 0
    assert_array_equal(module.constant(), [1, 2])


def test_a_shape_is_compiled_once(monkeypatch):
    pick = mountain_goat.compile(SOURCE).pick
    pick(GRID, 0)
    pick(GRID.T, 0)
    monkeypatch.delattr(pipeline, "generate")
    assert_array_equal(pick(GRID + 1, 2), GRID[2] + 1)
    assert_array_equal(pick(GRID.T, 1), GRID.T[1])


def test_the_random_stream_runs_on_from_call_to_call():
    first, second = (mountain_goat.compile(SOURCE) for _ in range(2))
    draws = [first.draw(), first.draw()]
    assert (draws[0] != draws[1]).all()
    assert_array_equal([second.draw(), second.draw()], draws)


def test_prints_go_to_sys_stdout(module):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        assert module.speak(1.5) is None
    assert stream.getvalue() == "got 1.5\n"


def test_errors(module):
    with pytest.raises(CompileError, match=":1: error: "):
        mountain_goat.compile("def f(x: tensor[2]) = y")
    with pytest.raises(CompileError, match="does not fit"):
        module.scale(np.ones(3))
    with pytest.raises(CompileError, match="argument"):
        module.scale()
    with pytest.raises(MountainGoatError, match="did you mean 'width'"):
        mountain_goat.compile("const width = 1", widht=2)
    with pytest.raises(MountainGoatError, match="absent"):
        mountain_goat.load("absent.mg")
    with pytest.raises(AttributeError, match="did you mean 'scale'"):
        module.scael(GRID)


@pytest.mark.parametrize(
    "value",
    [
        *(GRID * 1j, np.array(["a"]), np.array([None]), object(), 2**70, [[1], [2, 3]], {1, 2}),
        *(np.ma.masked_less(GRID, 2), np.full((2, 2), 2**63, np.uint64)),
    ],
)
def test_what_is_no_tensor_is_refused(module, value):
    with pytest.raises(MountainGoatError):
        module.scale(value)


def test_declared_types_convert_lists_inside_trees_and_for_gradients():
    typed = mountain_goat.compile("""
def cost(p: (w: tensor[n], b: tensor), ids: int[k]) = sum(p.w[ids] ** 2) + 3 * p.b
let slope = grad(cost)
""")
    assert typed.cost({"w": [1, 2], "b": 1}, []) == 3
    slope = typed.slope({"w": [1, 2], "b": 1}, ids=[1])
    assert (slope["w"].tolist(), slope["b"]) == ([0, 4], 3)


def test_a_def_works_after_a_run_time_error(module):
    with pytest.raises(RunError, match="index 7"):
        module.pick(GRID, np.array([7]))
    assert_array_equal(module.pick(GRID, np.array([1])), GRID[[1]])


def test_several_threads_compile_and_call_at_once():
    square = mountain_goat.compile("def f(x) = tanh(x @ x)", threads=2).f

    def work(seed):
        x = np.random.default_rng(seed).normal(size=(150 + seed % 2,) * 2) / 10
        assert_allclose(square(x), np.tanh(x @ x), atol=1e-12)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))


def test_the_gil_is_released(module):
    """With switching all but off, this thread runs again only when the other lets go."""
    module.spin(1)
    finished = []
    worker = threading.Thread(target=lambda: finished.append(module.spin(10_000_000)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        overlapped = not finished
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert overlapped
