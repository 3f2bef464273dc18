"""`nn.attention` against the textbook formula, in values, gradients and memory."""

import numpy as np
import pytest

import mountain_goat
from tests.programs.plans import plan_of

SOURCE = """
import nn
def attend(x, causal, start, mask) = nn.attention(x.q, x.k, x.v, causal, start, mask, 0.3)
def loss(x, weights, causal, start, mask) = sum(attend(x, causal, start, mask) * weights)
def both(x, weights, causal, start, mask) = value_and_grad(loss)(x, weights, causal, start, mask)
"""
RANDOM = np.random.default_rng(0)


def textbook(q, k, v, weights, seen):
    with np.errstate(invalid="ignore"):
        p = np.where(seen, np.exp(q @ k.mT * 0.3), 0)
        p = np.nan_to_num(p / p.sum(-1, keepdims=True))
    dp = weights @ v.mT
    ds = p * (dp - (dp * p).sum(-1, keepdims=True)) * 0.3
    return ((p @ v) * weights).sum(), {"q": ds @ k, "k": ds.mT @ q, "v": p.mT @ weights}


@pytest.mark.parametrize("optimise", [True, pytest.param(False, marks=pytest.mark.thinned(4))])
@pytest.mark.parametrize(
    ("queries", "keys", "causal", "start", "mask"),
    [
        (192, 192, True, 0, None),
        (150, 200, True, 31, None),
        (70, 70, True, -66, None),
        (70, 9, True, 2**63 - 1, None),
        (130, 33, False, 0, None),
        (1, 300, True, 17, None),
        (70, 80, True, RANDOM.integers(-5, 5, (70, 1)), None),
        (70, 80, True, 3, RANDOM.random((2, 1, 1, 80)) < 0.5),
        (70, 5, False, 0, RANDOM.random((70, 5)) < 0.3),
    ],
)
def test_values_and_gradients(queries, keys, causal, start, mask, optimise):
    q, k, v, weights = (RANDOM.normal(size=(2, 2, n, 5)) for n in (queries, keys, keys, queries))
    seen = np.arange(keys) - np.arange(queries)[:, None] <= (start if causal else keys)
    seen = np.broadcast_to(seen & (True if mask is None else mask), (2, 2, queries, keys))
    expected, slopes = textbook(q, k, v, weights, seen)
    k[~seen.any(-2)] = v[~seen.any(-2)] = np.nan
    module = mountain_goat.compile(SOURCE, optimise=optimise)
    value, found = module.both({"q": q, "k": k, "v": v}, weights, causal, start, mask)
    assert value == pytest.approx(expected, rel=1e-11)
    for name in "qkv":
        np.testing.assert_allclose(found[name], slopes[name], rtol=0, atol=1e-11)


def test_memory_is_linear_in_the_context():
    text = """
        import nn
        const n = 1
        def loss(x) = sum(nn.attention(x.q, x.k, x.v) ** 2)
        print grad(loss)((q = normal(n, 8), k = normal(n, 8), v = normal(n, 8)))
    """
    short, long = (plan_of(text, {"n": n}).arena.static_bytes for n in (1024, 8192))
    assert long <= 8.1 * short


def test_a_vector_of_values_and_a_lone_query():
    module = mountain_goat.compile("import nn\ndef f(q, k, v) = nn.attention(q, k, v, false)")
    q, k, v = np.zeros((70, 2)), np.ones((4, 2)), np.arange(4.0)
    np.testing.assert_allclose(module.f(q, k, v), np.full(70, 1.5))
    np.testing.assert_allclose(module.f(q[0], k, v[:, None]), [1.5])
    assert module.f(q[0], k, v) == 1.5
