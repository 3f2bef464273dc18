"""`Kept` values, and var parameters from Python."""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import gguf
import ml_dtypes
import numpy as np
import pytest

import mountain_goat
from mountain_goat import Kept, RunError, UsageError, keep
from mountain_goat.api.kept import locked
from tests.gpu import stand_in

SOURCE = """
def start(w) = ((weights = narrow(w, "q8_0")[:, 32:], name = "m"),
                (keys = narrow(zeros(4, 5), "bf16"), count = 0))
def step(model, var cache, x) {
  cache.keys[cache.count] = narrow(model.weights, "f32") @ x
  cache.count += 1
  return cache.count
}
def double(var x) { x *= 2 }
def add(var x, y) { x[::-1] = x + y }
def both(var x, var y) { x, y = y, x }
def flip(var on) { on = not on }
def shaped(on) = zeros(1) if on else zeros(2)
def total(x) = sum(x)
def positive(x: tensor[n]) = x[:sum(x > 0)]
"""
W = np.random.default_rng(0).normal(size=(5, 64)).astype(np.float32)
Q8_0 = gguf.GGMLQuantizationType.Q8_0


@pytest.fixture(scope="module")
def module():
    return mountain_goat.compile(SOURCE, precision="f32")


@pytest.mark.parametrize(
    "settings", [{}, {"optimise": False}, {"check_nan": True}, {"device": "cuda"}], ids=str
)
def test_a_cache_is_filled_call_by_call_in_its_own_format(settings):
    if "device" in settings:
        pytest.importorskip("triton")
        stand_in.installed()
    module, x = mountain_goat.compile(SOURCE, precision="f32", **settings), W[:2, :32]
    model, cache = module.start.keep(W)
    assert [module.step(model, cache, row) for row in x] == [1, 2]
    weights = gguf.dequantize(gguf.quantize(W, Q8_0), Q8_0)[:, 32:]
    np.testing.assert_array_equal(model["weights"].get(), weights)
    found = cache.get()
    assert found["count"] == 2 and model.get()["name"] == "m" and not found["keys"][2:].any()
    expected = (x @ weights.T).astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(found["keys"][:2], expected)


def test_keep_and_get_both_copy(module):
    given = {"a": np.arange(3.0), "b": (1.5, np.ones(2, np.float32))}
    kept = keep(given)
    kept.get()["a"][0] = 7
    module.double(kept)
    module.double(x=kept["b"][1])
    assert isinstance(kept, Kept) and list(given["a"]) == [0, 1, 2]
    np.testing.assert_equal(kept.get(), {"a": [0, 2, 4], "b": (3, [4, 4])})


def test_a_copy_of_a_kept_has_its_formats_and_its_own_memory(module):
    model, cache = module.start.keep(W)
    copy = keep(cache)
    module.step(keep(model), copy, W[0, :32])
    keys = copy["keys"].get()
    assert keys.any() and (keys.astype(ml_dtypes.bfloat16) == keys).all()
    assert not cache["keys"].get().any()
    with pytest.raises(TypeError, match=r"kept.get\(\)"):
        pickle.dumps(model)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_a_change_spoils_the_childs_copy():
    kept = keep(np.zeros(2))
    with locked(kept.cells, set(kept.cells)):
        if not (child := os.fork()):
            try:
                kept.get()
            finally:
                os._exit(7 if sys.exc_info()[0] is UsageError else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_a_kept_serves_modules_of_either_precision(module):
    wide, kept = mountain_goat.compile(SOURCE), keep(np.array([1.0, 2.0]))
    assert wide.total(kept) == module.total(kept) == 3
    module.double(kept)
    assert wide.total(kept) == 6


def test_an_ordinary_argument_keeps_the_value_that_it_was_read_with(module):
    kept = keep(np.arange(1000.0))
    module.add(kept, kept)
    np.testing.assert_array_equal(kept.get(), 2 * np.arange(1000.0)[::-1])


def test_a_kept_bool_is_a_constant_except_to_a_var_parameter(module):
    kept = keep(True)
    assert len(module.shaped(kept)) == 1
    module.flip(kept)
    assert len(module.shaped(kept)) == 2 and not kept


def test_two_vars_trade_places(module):
    a, b = keep(np.zeros(3)), keep(np.ones(3))
    module.both(a, b)
    assert (module.total(a), module.total(b)) == (3, 0)


def test_a_result_whose_size_varies_is_kept_at_its_size(module):
    assert list(module.positive.keep(np.array([2.0, 1.0, -1.0])).get()) == [2, 1]


def test_calls_that_change_one_kept_take_turns(module):
    kept, ones = keep(np.zeros(100_000)), np.ones(100_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: module.add(kept, ones), range(200)))
    assert (kept.get() == 200).all()


def test_a_failed_call_spoils_only_what_it_was_changing(module):
    model, cache = module.start.keep(W)
    with pytest.raises(RunError, match="index 4 is out of range"):
        for _ in range(5):
            module.step(model, cache, W[0, :32])
    for use in (cache.get, lambda: keep(cache), lambda: module.total(cache["keys"])):
        with pytest.raises(UsageError, match="a call that was changing this Kept failed"):
            use()
    assert model["weights"].get().shape == (5, 32)


def test_mistakes_say_what_to_write(module):
    kept, (model, _) = keep(np.ones(2)), module.start.keep(W)
    with pytest.raises(UsageError, match=r"changes 'x' in place(.|\n)*mountain_goat.keep"):
        module.double(np.ones(2))
    with pytest.raises(UsageError, match="two var parameters"):
        module.both(kept, kept)
    with pytest.raises(UsageError, match=r'stored in q8_0(.|\n)*narrow\(x, "f32"\)'):
        module.double(model["weights"])
    with pytest.raises(UsageError, match="another device or other settings"):
        mountain_goat.compile(SOURCE, optimise=False).total(model["weights"])
    assert list(kept.get()) == [1, 1]
