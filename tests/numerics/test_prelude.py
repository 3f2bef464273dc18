"""The built-ins that are composed from others, against NumPy."""

import numpy as np
import pytest

import mountain_goat

random = np.random.default_rng(0).standard_normal
EDGES = np.array([0.0, -0.0, 1e-300, -1e-9, 0.3, -1, 1, 8, 2.0**-40, 700, np.inf, -np.inf, np.nan])
X, IDS = random((3, 300, 2)), np.random.default_rng(0).integers(300, size=(3, 5, 1))

with np.errstate(all="ignore"):
    EXPECTED = {
        **{f"{name}(e)": getattr(np, name)(EDGES) for name in ("sign", "isnan", "isfinite")},
        **{f"{name}(e)": getattr(np, name)(EDGES) for name in ("expm1", "log2", "tan")},
        "atan2(e[:, none], e[none, :])": np.arctan2(EDGES[:, None], EDGES),
        "atan2(x[0], x[1])": np.arctan2(X[0], X[1]),
        "int(log2(2.0 ** arange(-60, 60)))": np.arange(-60, 60),
        "clip(e, -0.5, 2)": np.clip(EDGES, -0.5, 2),
        "argmin(x, axis = 1, keep = true)": X.argmin(1, keepdims=True),
        "argmin(ids)": IDS.argmin(),
        "prod(x, axis = (2, 1))": X.prod((1, 2)),
        "prod(ids, axis = 1, keep = true)": IDS.prod(1, keepdims=True),
        "prod(x[:0])": 1.0,
        "grad(y => prod(y))([2.0, 0, 5])": [0.0, 10, 0],
        "std(x, axis = 0)": X.std(0),
        "logsumexp(1000 * x, axis = -1)": np.logaddexp.reduce(1000 * X, -1),
        "logsumexp(e[:, none], axis = 1)": EDGES,
        "norm(e[:, none] * [3, 4][none, :], axis = 1)": 5 * abs(EDGES),
        "zeros_like(ids)": 0 * IDS,
        "ones_like(x > 0)": np.ones(X.shape, bool),
        "linspace(0.1, 0.7, 7)": np.linspace(0.1, 0.7, 7),
        "linspace(0, [1, 10, 100], 3)": np.linspace(0, [1, 10, 100], 3),
        "prod(x > -9)": 1,
        "linspace(2, 3, 1)": [2.0],
        "tril(x[:, :4]) - triu(x[:, :4], 1)": np.tril(X[:, :4]) - np.triu(X[:, :4], 1),
        "take_along(x, ids, 1)": np.take_along_axis(X, IDS, 1),
        "stack(((a = e, b = 1), (b = 2, a = e))).b": [1, 2],
        'einsum("aib,aic->cab", x, x)': np.einsum("aib,aic->cab", X, X),
        'einsum("...i,...i", x, x[0])': np.einsum("...i,...i", X, X[0]),
        'einsum("iji->j", x[:2])': np.einsum("iji->j", X[:2]),
        'einsum("ab, cb, cd, e -> da", x[0], x[1], x[2], x[0, 0])': np.einsum(
            "ab,cb,cd,e->da", *X, X[0, 0], optimize=True
        ),
    }


@pytest.fixture(scope="module")
def results():
    module = mountain_goat.compile(f"def f(e, x, ids) = ({', '.join(EXPECTED)})")
    return dict(zip(EXPECTED, module.f(EDGES, X, IDS)))


@pytest.mark.parametrize("text", EXPECTED)
def test_it_agrees_with_numpy(results, text):
    tolerance = 1e-10 if "einsum" in text else 1e-14
    np.testing.assert_allclose(results[text], EXPECTED[text], tolerance, strict=True)


def test_slopes():
    module = mountain_goat.compile(
        "def f(x) = sum(atan2(x[0], x[1]) + expm1(x[0]) + log2(abs(x[1])))"
        " + norm(x) + logsumexp(x)\n"
        "let slope = grad(f)"
    )
    assert mountain_goat.gradcheck(
        module.f, module.slope, np.array([[1, 0, 2, -3], [1, 4, -1, -3]])
    )


def test_einsum_leaves_the_large_product_out():
    module = mountain_goat.compile('def f(a) = einsum("ij,kj,k->i", a, a, a[:, 0])')
    assert module.f(np.ones((10**6, 2)))[0] == 2e6


@pytest.mark.parametrize("ties", [False, True])
def test_a_draw_from_a_large_vocabulary(ties):
    logits = np.random.default_rng(0).normal(size=9000).astype(np.float32) * 2
    logits = np.minimum(logits, np.sort(logits)[-100]) if ties else logits
    draws = (np.arange(50) + 0.37) / 50
    source = "import nn\ndef f(x, draws) = tabulate(i => nn.pick(x, draws[i], 0.7, 40, 0.9), 50)"
    weights = np.exp(logits / 0.7, dtype=float) * (logits >= np.sort(logits)[-40])
    ordered = np.sort(weights)[::-1]
    weights *= weights >= ordered[np.searchsorted(ordered.cumsum(), 0.9 * weights.sum())]
    expected = np.searchsorted(weights.cumsum(), draws * weights.sum())
    np.testing.assert_array_equal(mountain_goat.compile(source).f(logits, draws), expected)
