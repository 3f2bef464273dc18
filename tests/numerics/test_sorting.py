"""`argsort` and `sort` against NumPy's stable ones."""

import numpy as np
import pytest

import mountain_goat
from tests.engines import NARROW_ENGINES, is_available, printed

RANDOM = np.random.default_rng(0)
ODD = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]
KEYS = {
    "normal": RANDOM.normal(size=30_000),
    "odd values": RANDOM.choice(ODD, (7, 300)),
    "powers of two": RANDOM.permutation(2.0 ** np.arange(-120, 120).repeat(20)),
    "all alike": np.ones(100),
    "short rows": RANDOM.normal(size=(50, 17)),
    "whole range": RANDOM.integers(-(2**63), 2**63, 5000),
    "few ints": RANDOM.integers(-2, 3, 5000),
    "clusters within clusters": sum(RANDOM.integers(-3, 3, 9000) << n for n in (0, 4, 30, 60)),
    "neighbours": np.append(1 + RANDOM.integers(900, size=3000) * 2.0**-52, [-1e30, 1e30]),
    "close pairs": RANDOM.permutation(np.outer(RANDOM.normal(size=999), [1, 1 + 1e-15]).ravel()),
}


@pytest.mark.parametrize("precision", ["f32", "f64"])
def test_argsort(precision):
    module = mountain_goat.compile(
        "def f(x: tensor[..., ?]) = argsort(x)\ndef g(x) = argsort(x)", precision=precision
    )
    for name, keys in KEYS.items():
        is_real = keys.dtype.kind == "f"
        keys = keys.astype(f"float{precision[1:]}") if is_real else keys
        found = (module.f if is_real else module.g)(keys)
        assert np.array_equal(found, np.argsort(keys, stable=True)), name


@pytest.mark.parametrize("engine", ["optimised", *filter(is_available, NARROW_ENGINES)])
def test_every_length(engine):
    source = """
        let all_keys = random_int(40, 600) * 2 ** 57 + random_int(3, 600)
        var faults = 0
        for n in range(2, 601) {
          let keys = all_keys[:n]
          let order = argsort(keys)
          let a, b = order[:-1], order[1:]
          faults += sum(not (keys[a] < keys[b] or (keys[a] == keys[b] and a < b)))
        }
        print faults
    """
    assert printed(source, engine) == [0]


@pytest.mark.parametrize("precision", ["f32", "f64"])
def test_sort(precision):
    module = mountain_goat.compile("def f(x: tensor[..., ?]) = sort(x)", precision=precision)
    finite = RANDOM.choice([x for x in ODD if x and x == x], (3, 300))
    for keys in KEYS["normal"], KEYS["normal"][:4096], KEYS["odd values"], finite, np.ones(5):
        keys = keys.astype(f"float{precision[1:]}")
        assert module.f(keys).tobytes() == np.sort(keys, stable=True).tobytes()
