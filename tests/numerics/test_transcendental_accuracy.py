"""exp, log and their kin are within 4 ulp, and exact at infinities, NaN and zeros."""

import math
from decimal import Decimal
from functools import cache

import numpy as np
import pytest

from tests.engines import ENGINES, NARROW_ENGINES
from tests.numerics import precise
from tests.numerics.evaluation import REALS, all_pairs, assert_identical, awkward_reals, evaluate

ULPS = 4
IN_DOUBLES = {
    **{name: getattr(np, name) for name in ("exp", "log", "log1p", "tanh", "sin", "cos")},
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "erf": np.vectorize(math.erf),
    "pow": np.power,
}
UNARY = [name for name in IN_DOUBLES if name != "pow"]
pytestmark = [
    pytest.mark.parametrize("engine", [*ENGINES, *NARROW_ENGINES]),
    pytest.mark.parametrize("real", REALS),
]


def arguments(real):
    """Floats can be judged in doubles, which is quick, so there are many more of them."""
    random, info = np.random.default_rng(0), np.finfo(real)
    n = 50_000 if real is np.float32 else 400
    lowest, highest = math.log(info.smallest_subnormal), math.log(info.max)
    signs = random.choice([-1, 1], n)
    seams = np.array([1, 2, 4, 6, 20, 0.5**0.5, 2**0.5, math.log(2) / 2, math.log(2) / 4, math.pi])
    near = 1 + signs * np.exp(random.uniform(math.log(info.eps), -1, n))
    parts = [
        awkward_reals(real),
        *(random.uniform(-limit, limit, n) for limit in (0.5, 1, 2, 6, 25, -lowest + 2)),
        *(edge + random.uniform(-1, 1, n // 4) for edge in (lowest, math.log(info.tiny), highest)),
        signs * np.exp(random.uniform(lowest, highest, n)),
        signs * np.exp(random.uniform(-40, 0, n)),
        random.choice([*seams, *-seams], n) * near,
        near,
        -near,
    ]
    return np.concatenate(parts).astype(real)


class Truth:
    def __init__(self, name, *inputs):
        self.inputs, real = inputs, inputs[0].dtype.type
        with np.errstate(all="ignore"):
            self.leading = IN_DOUBLES[name](*(x.astype(np.float64) for x in inputs))
            self.rounded = self.leading.astype(real)
        self.ordinary = np.isfinite(self.rounded) & (self.leading != 0)
        for x in inputs:
            self.ordinary &= np.isfinite(x) & (x != 0)
        below = np.nextafter(abs(self.rounded[self.ordinary]), real(0))
        self.ulp = np.spacing(below).astype(np.float64)
        self.correction = np.zeros_like(self.ulp)
        """What `leading` lacks, in ulps."""
        if real is np.float64:
            columns = (x[self.ordinary].tolist() for x in (self.leading, *inputs))
            for at, (leading, *point) in enumerate(zip(*columns)):
                missing = precise.value(name, *point) - Decimal(leading)
                self.correction[at] = missing / Decimal(self.ulp[at])

    def check(self, found):
        special, ordinary = ~self.ordinary, self.ordinary
        assert_identical(found[special], self.rounded[special], *(x[special] for x in self.inputs))
        errors = abs((found[ordinary] - self.leading[ordinary]) / self.ulp - self.correction)
        wrong = ~(errors <= ULPS)
        points = [x[ordinary][wrong] for x in self.inputs]
        assert not wrong.any(), f"{errors[wrong]} ulp at {points}"


@cache
def unary_truth(name, real):
    return Truth(name, arguments(real))


@cache
def power_truth(real):
    random = np.random.default_rng(1)
    awkward_bases, awkward_exponents = all_pairs(awkward_reals(real))
    bases = [awkward_bases, np.exp(random.uniform(-8, 8, 500)), random.uniform(-3, 3, 500)]
    exponents = [awkward_exponents, random.uniform(-10, 10, 500), random.integers(-40, 40, 500)]
    return Truth("pow", *(np.concatenate(parts).astype(real) for parts in (bases, exponents)))


@pytest.mark.thinned(3)
@pytest.mark.parametrize("name", UNARY)
def test_unary_function(name, real, engine):
    truth = unary_truth(name, real)
    truth.check(evaluate(f"{name}(x)", engine, real, x=truth.inputs[0]))


def test_power(real, engine):
    truth = power_truth(real)
    truth.check(evaluate("x ** y", engine, real, x=truth.inputs[0], y=truth.inputs[1]))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, 17, -1, -2, -3, 0.5, -0.5, 1.5])
@pytest.mark.thinned(3)
def test_constant_power(exponent, real, engine):
    """These are the ones that a compiler is tempted to turn into products and roots."""
    near_overflow = np.sqrt(np.finfo(real).max) * np.array([0.3, 3, 300])
    scattered = np.random.default_rng(2).uniform(-4, 4, 60)
    x = np.concatenate([awkward_reals(real), near_overflow, 1 / near_overflow, scattered])
    x = x.astype(real)
    found = evaluate(f"x ** {exponent}", engine, real, x=x)
    if exponent == 0.5:  # NumPy takes the root too, which differs from pow at -0 and -inf.
        with np.errstate(invalid="ignore"):
            assert_identical(found, np.sqrt(x), x)
    else:
        Truth("pow", x, np.full_like(x, exponent)).check(found)
