"""`nn.attention`'s windows, lengths, bias, cap and sinks, on both devices, against NumPy."""

import numpy as np
import pytest

import mountain_goat
from mountain_goat.schedule.steps import Loop, outline
from mountain_goat.syntax.sources import LIBRARY
from tests import engines
from tests.gpu import stand_in
from tests.gpu.plans import launches, layout_of

SOURCE = """
import nn
def attend(x, fixed) = nn.attention(
  x.q, x.k, x.v, fixed.causal, fixed.start, fixed.mask, x.scale, fixed.window, fixed.lengths,
  x.bias, fixed.cap, x.sinks)
def loss(x, fixed, weights) = sum(attend(x, fixed) * weights)
def with_scale(x) = (q = x.q, k = x.k, v = x.v, bias = x.bias, sinks = x.sinks, scale = 0.4)
def both(x, fixed, weights) = value_and_grad(y => loss(with_scale(y), fixed, weights))(x)
def forward_mode(x, fixed, weights, along) = jvp(y => loss(y, fixed, weights), x, along)[1]
def through(x, fixed, weights) = grad(loss)(x, fixed, weights)
"""
RANDOM = np.random.default_rng(0)
DEFAULTS = {"causal": True, "start": 0, "mask": None, "window": None, "lengths": None, "cap": None}


def each_sequence(*numbers):
    return np.array(numbers).reshape(-1, 1, 1, 1)


CASES = {
    "whole blocks": (128, 128, {}),
    "ragged blocks": (70, 100, {"start": 30}),
    "a window": (150, 150, {"window": 20}),
    "a window that looks ahead": (70, 90, {"window": 3, "causal": False}),
    "a window over a cache": (3, 200, {"window": 70, "start": 120}),
    "lengths": (70, 140, {"lengths": each_sequence(0, 75), "causal": False}),
    "a start for each sequence": (1, 150, {"start": each_sequence(5, 140), "window": 100}),
    "a few queries with lengths": (5, 80, {"lengths": each_sequence(80, 1), "start": 70}),
    "a mask": (70, 70, {"mask": RANDOM.random((2, 1, 70, 70)) < 0.1}),
    "a start for each key": (20, 20, {"start": RANDOM.integers(-9, 9, 20)}),
    "a bias": (70, 80, {"bias": (2, 70, 80), "cap": 0.7}),
    "a bias for each key": (6, 80, {"bias": (80,), "start": 40, "sinks": (2, 1, 1)}),
    "sinks": (70, 70, {"sinks": (2, 1, 1), "start": -3}),
}


def seen_by(queries, keys, fixed):
    place, key = np.arange(queries)[:, None] + fixed["start"], np.arange(keys)
    seen = (key <= place) | (not fixed["causal"])
    seen = seen & (key > place - (fixed["window"] or 10**6))
    seen = seen & (key < (keys if fixed["lengths"] is None else fixed["lengths"]))
    return np.broadcast_to(
        seen & (True if fixed["mask"] is None else fixed["mask"]), (2, 2, queries, keys)
    )


def textbook(x, fixed, weights):
    """In complex numbers too, which gives exact derivatives."""
    scores = x["q"] @ x["k"].mT * x.get("scale", 0.4)
    scores = fixed["cap"] * np.tanh(scores / fixed["cap"]) if fixed["cap"] else scores
    scores = scores + (0 if x["bias"] is None else x["bias"])
    raised = np.where(seen_by(*scores.shape[-2:], fixed), np.exp(scores), 0)
    total = raised.sum(-1, keepdims=True) + (0 if x["sinks"] is None else np.exp(x["sinks"]))
    return (raised / np.where(total == 0, 1, total) @ x["v"] * weights).sum()


def slope_along(x, along, fixed, weights):
    return textbook(x | {n: x[n] + 1e-30j * along[n] for n in along}, fixed, weights).imag * 1e30


def problem(name, part=5):
    queries, keys, given = CASES[name]
    # Both heads of a sequence share their keys and values.
    shapes = {"q": (2, 2, queries, part), "k": (2, 1, keys, part), "v": (2, 1, keys, part + 1)}
    shapes |= {name: given.get(name) for name in ("bias", "sinks")}
    x = {name: shape and RANDOM.normal(size=shape) for name, shape in shapes.items()}
    fixed = {name: given.get(name, default) for name, default in DEFAULTS.items()}
    return x, fixed, RANDOM.normal(size=(2, 2, queries, part + 1))


def check(name, device, precision, tolerance, part=5):
    if device == "cuda":
        pytest.importorskip("triton")
        stand_in.installed()
    x, fixed, weights = problem(name, part)
    hidden = ~seen_by(x["q"].shape[-2], x["k"].shape[-2], fixed).any((1, 2))[:, None, :, None]
    spoilt = x | {name: np.where(hidden, np.nan, x[name]) for name in "kv"}
    module = mountain_goat.compile(SOURCE, device=device, precision=precision)
    value, slopes = module.both(spoilt, fixed, weights)
    assert value == pytest.approx(textbook(x, fixed, weights), abs=tolerance)
    for leaf in (name for name in x if x[name] is not None):
        along = RANDOM.normal(size=x[leaf].shape)
        expected = slope_along(x, {leaf: along}, fixed, weights)
        assert (slopes[leaf] * along).sum() == pytest.approx(expected, abs=tolerance), leaf


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.thinned(9))])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, device):
    check(name, device, "f64", 1e-9)


def test_on_tensor_cores():
    check("whole blocks", "cuda", "mixed", 0.5, part=16)


def test_the_keys_of_more_than_one_block_on_a_cpu(monkeypatch):
    monkeypatch.setitem(CASES, "long", (600, 1200, {"start": 590, "window": 700}))
    check("long", "cpu", "f64", 1e-9)


def test_forward_mode_and_the_scales_own_gradient():
    x, fixed, weights = problem("a bias")
    x["scale"] = 0.4
    along = {name: RANDOM.normal(size=np.shape(y)) for name, y in x.items() if y is not None}
    module = mountain_goat.compile(SOURCE)
    found = module.forward_mode(x, fixed, weights, along | {"sinks": None})
    assert found == pytest.approx(slope_along(x, along, fixed, weights), rel=1e-10)
    found = module.through(x, fixed, weights)["scale"]
    assert found == pytest.approx(slope_along(x, {"scale": 1}, fixed, weights), rel=1e-10)


@pytest.mark.parametrize("engine", ["optimised", "cuda"])
@pytest.mark.thinned(2)
def test_scores_far_below_zero_and_no_queries(engine):
    source = """
        precision f32
        import nn
        param none_at_all = 0
        print nn.attention(full(-1e5, 70, 1), ones(2, 1), [[1], [3]], causal = false)[69]
        let slope = grad(x => sum(nn.attention(ones(none_at_all, 1), x, x)))
        print slope(ones(2, 1))"""
    assert engines.run(source, engine).splitlines() == ["[2.0]", "[[0.0], [0.0]]"]


@pytest.mark.parametrize(
    "engine", ["optimised", pytest.param("cuda", marks=pytest.mark.thinned(2))]
)
@pytest.mark.parametrize("queries", [5, 70])
def test_settings_may_differ_from_head_to_head(queries, engine):
    source = f"""
        import nn
        let q, k, v = normal(2, {queries}, 4), normal(2, 70, 4), normal(2, 70, 3)
        let each = (scale = [0.1, 0.5], cap = [9.0, 0.3], span = int([3, 50]), causal = [1, 0] > 0)
        def attend(q, k, v, by) {{
          return nn.attention(q, k, v, by.causal, scale = by.scale, window = by.span, cap = by.cap)
        }}
        let apart = stack((attend(q[h], k[h], v[h], map(x => x[h], each)) for h in range(2)))
        print max(abs(attend(q, k, v, map(x => x[:, none, none], each)) - apart)) < 1e-12"""
    assert engines.run(source, engine) == "true\n"


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("window = 0", "a window must be at least 1"),
        ("cap = 0.0", "a cap must be above 0"),
        ("lengths = int([2, 5])[:, none, none]", "lengths must be from 0 to the 4 keys"),
        ("lengths = int([2, 3])", r"write x\[:, none, none\]"),
        ("bias = zeros(3, 4)", "sizes 3 and 4 differ"),
    ],
)
def test_bad_arguments(argument, cause):
    with pytest.raises(mountain_goat.MountainGoatError, match=f"(?s)test.mg:3: error: .*{cause}"):
        engines.run(
            f"import nn\nlet x = ones(2, 4, 1)\nprint nn.attention(x, x, x, {argument})", "O0"
        )


def test_a_users_changed_copy_fuses_too(tmp_path):
    ours = (LIBRARY / "flash.mg").read_text()
    changed = ours.replace("let scaled = product * rule.scale", "let scaled = sin(product) * 3")
    assert changed != ours
    (tmp_path / "mine.mg").write_text(changed)
    (path := tmp_path / "main.mg").write_text("""
        import mine
        let sight = (low = none, high = arange(128)[:, none] + 1, mask = none)
        def fused(x) = mine.attend((q = x, k = x, v = x, bias = none), sight, (cap = none))[0]
        def plain(x) {
          let weights = where(arange(128)[none, :] < sight.high, exp(sin(x @ transpose(x)) * 3), 0)
          return weights / sum(weights, axis = 1, keep = true) @ x
        }
        let x = normal(128, 16)
        def slope(f) = grad(y => sum(f(y) ** 2))(x)
        print max(abs(slope(fused) - slope(plain))) < 1e-9""")
    assert engines.run(path, "optimised") == engines.run(path, "cuda") == "true\n"
    layout = layout_of(path)
    assert sum(each.job.name == "table" for each in launches(layout)) == 3
    assert not any(isinstance(step, Loop) for step in outline(layout.plan.steps))
