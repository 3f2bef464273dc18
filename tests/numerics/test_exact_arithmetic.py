"""Operations that have one right answer give NumPy's, and long sums stay accurate."""

import numpy as np
import pytest

from tests.engines import ALL_ENGINES, printed
from tests.numerics.evaluation import REALS, all_pairs, assert_identical, awkward_reals, evaluate

pytestmark = pytest.mark.parametrize("engine", ALL_ENGINES)

INTS = np.array([1, 2, 3, 7, 8, 10, 2**31, 2**32 + 1, 2**53 + 1, 2**62, 2**63 - 1])
INTS = np.array([0, *INTS, *-INTS, -(2**63)])


def assert_like_numpy(expressions, engine, real=np.float64, **arrays):
    """Each expression is written so that it is Python too."""
    results = evaluate(f"({', '.join(expressions)},)", engine, real, **arrays)
    for expression, found in zip(expressions, results, strict=True):
        with np.errstate(all="ignore"):
            expected = eval(expression, vars(np) | arrays)
        print(expression)
        assert_identical(found, expected, *arrays.values())


def test_int_division(engine):
    x, y = all_pairs(INTS)
    assert_like_numpy(["x // y", "x % y"], engine, x=x[y != 0], y=y[y != 0])


def test_int_division_by_constants(engine):
    divisors = (1, -1, 2, -2, 3, -7, 8, 2**32, 2**62, 2**63 - 1)
    assert_like_numpy([f"x {op} {d}" for d in divisors for op in ("//", "%")], engine, x=INTS)


@pytest.mark.parametrize("real", REALS)
def test_real_division(real, engine):
    random = np.random.default_rng(0)
    scattered = random.normal(size=(2, 20_000)) * 10 ** random.uniform(-9, 9, (2, 20_000))
    x, y = np.concatenate([all_pairs(awkward_reals(real)), scattered], axis=1).astype(real)
    assert_like_numpy(["x / y", "x % y", "x // y", "x % 2", "x // 0.1"], engine, real, x=x, y=y)


@pytest.mark.parametrize("real", REALS)
def test_operations_round_one_by_one(real, engine):
    x, y = all_pairs(awkward_reals(real))
    expressions = [
        "x + y", "x - y", "x * y + x", "x * y - y * x", "x / 3", "x / x", "x - x", "x * 0", "x + 0",
        "0 - x", "x - 0", "x * -1", "-(x - y)", "(x + 1) - 1", "(x * 3) * 7", "sqrt(x)", "abs(x)",
        "floor(x)", "round(x)", "x == x", "x != y", "x < y", "x <= y", "x > y", "x >= y",
    ]  # fmt: skip
    assert_like_numpy(expressions, engine, real, x=x, y=y)


@pytest.mark.parametrize("real", REALS)
@pytest.mark.parametrize("n", [1, 7, 17, 65])
@pytest.mark.thinned(3)
def test_extremes_find_a_nan_in_any_lane(n, real, engine):
    x = np.where(np.eye(n + 1, n), np.nan, -1 - np.arange(n)).astype(real)
    reductions = "max(x, axis = 1), min(-x, axis = 1), max(t, axis = 0), argmax(x, axis = 1)"
    results = evaluate(f"({reductions}, relu(x), sort(x))", engine, real, x=x, t=x.T.copy())
    expected = x.max(1), (-x).min(1), x.max(1), x.argmax(1), np.maximum(x, 0), np.sort(x)
    for found, wanted in zip(results, expected):
        assert_identical(found, wanted)


@pytest.mark.parametrize("keyword", ["const", "param"])
@pytest.mark.parametrize(
    "total",
    [
        "sum(x)",
        "mean(x) * n",
        "sum(reshape(x, n // 2, 2), axis = 0)",
        "sum(reshape(x, 2, n // 2), axis = 1)",
        "sum(reshape(x, n // 32, 32), axis = 0)",
        "sum(transpose(reshape(x, n // 4, 4)))",
        "sum(reshape(x, n // 8, 2, 4), axis = (0, 2))",
        "x @ x",
        "transpose(reshape(x, n // 4, 4)) @ reshape(x, n // 4, 4)",
        "cumsum(x)[n - 1]",
    ],
)
@pytest.mark.thinned(3)
def test_long_f32_sums(total, keyword, engine):
    """Adding these one by one in f32 is out by a part in a hundred."""
    source = f"""precision f32
        {keyword} n = 2097152
        let x = 0.1 + 0.001 * uniform(n)
        print x
        print {total}"""
    x, found = printed(source, engine)
    names = {"x": x.astype(np.float64), "n": len(x), "reshape": lambda x, *shape: x.reshape(shape)}
    np.testing.assert_allclose(found, eval(total, vars(np) | names), rtol=1e-5)
