"""`argsort` against NumPy's stable one."""

import numpy as np
import pytest

import mountain_goat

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
