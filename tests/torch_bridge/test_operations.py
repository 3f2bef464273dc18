"""Every row of the translator's table gives PyTorch's values and gradients, or is refused."""

import math
from functools import cache

import pytest
import torch
import torch.nn.functional as F

from mountain_goat import RunError
from mountain_goat.torch.code import Lacking
from mountain_goat.torch.table import ROWS
from tests.torch_bridge import cases
from tests.torch_bridge.samples import Checker

ROUTES = "compile", "import"
DRAWS = {
    "rand": (lambda x: torch.rand(x.shape), 1 / 2, 1 / 12),
    "rand_like": (torch.rand_like, 1 / 2, 1 / 12),
    "randn": (lambda x: torch.randn(x.shape), 0, 1),
    "randn_like": (torch.randn_like, 0, 1),
    "randint": (lambda x: torch.randint(-1, 2, x.shape), 0, 2 / 3),
    "bernoulli": (lambda x: torch.bernoulli(x / 4), 1 / 4, 3 / 16),
    "dropout": (lambda x: F.dropout(x, 0.2), 1, 1 / 4),
}
"""Each is given ones, and has this mean and variance."""


@cache
def opinfos():
    """Importing them takes seconds."""
    from tests.torch_bridge import opinfos

    return opinfos


def add_cases(checker, calls):
    for name, (f, *given) in calls.items():
        checker.add(name, f, *given)


def assert_none_wrong(checker):
    checker.finish()
    assert not checker.wrong, "\n\n".join(checker.wrong)


def check_samples(checker, most, *groups):
    for group in groups or opinfos().GROUPS:
        for name in opinfos().GROUPS[group].split():
            opinfos().add_samples(checker, name, most)
    assert_none_wrong(checker)
    assert checker.agreed > 5 * checker.refused.total(), checker.refused


@pytest.mark.parametrize("route", ["compile", pytest.param("import", marks=pytest.mark.thinned)])
def test_where_translators_go_wrong(route):
    checker = Checker(route)
    add_cases(checker, cases.traps())
    assert_none_wrong(checker)
    assert not checker.refused


@pytest.mark.thinned
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_what_no_sample_does(route, dynamic):
    checker = Checker(route, dynamic=dynamic)
    add_cases(checker, cases.traps() | cases.rarities())
    assert_none_wrong(checker)
    assert not checker.refused


@pytest.mark.thinned
@pytest.mark.parametrize("group", ["layers", "indexing", "shapes", "reductions", "pointwise"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_sample(route, group):
    check_samples(Checker(route), math.inf, group)


@pytest.mark.thinned
@pytest.mark.parametrize("route", ROUTES)
def test_samples_with_sizes_that_vary(route):
    check_samples(Checker(route, dynamic=True), 2)


@pytest.mark.thinned
@pytest.mark.parametrize(
    ("dtype", "most"),
    [("int64", 6), ("bool", 6), ("float64", 2), ("bfloat16", 2), ("int32", 2), ("uint8", 2)],
)
def test_samples_of_other_types(dtype, most):
    check_samples(Checker("compile", getattr(torch, dtype)), most)


@pytest.mark.thinned
def test_every_row_is_checked(monkeypatch):
    """By the tests above, so here the samples are only translated."""
    monkeypatch.setattr(Checker, "_check", lambda *_: None)
    reached = set(DRAWS)
    for route in ROUTES:
        checker = Checker(route)
        add_cases(checker, cases.traps() | cases.rarities())
        for name in " ".join(opinfos().GROUPS.values()).split():
            opinfos().add_samples(checker, name, 3)
        reached |= checker.reached
    assert not ROWS.keys() - reached


@pytest.mark.thinned
@pytest.mark.parametrize("name", DRAWS)
def test_draws(name):
    f, mean, variance = DRAWS[name]
    draws = Checker("compile").run(f, torch.ones(200, 500)).double()
    assert (draws.mean(), draws.var()) == pytest.approx((mean, variance), abs=0.02)


@pytest.mark.thinned
def test_attention_with_dropout_averages_to_attention():
    torch.manual_seed(0)
    one = [torch.randn(1, 2, 3, 4) for _ in range(3)]
    checker, many = Checker("import"), (x.expand(20_000, 2, 3, 4) for x in one)
    draws = checker.run(lambda *x: F.scaled_dot_product_attention(*x, None, 0.3, True), *many)
    expected = F.scaled_dot_product_attention(*one, is_causal=True)[0]
    torch.testing.assert_close(draws.mean(0), expected, atol=0.04, rtol=0)
    assert draws.std(0).min() > 0


READS = {
    "index": lambda x, i: x[i],
    "embedding": lambda x, i: F.embedding(i, x),
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "scatter": lambda x, i: x.scatter(1, i[:, None], 1.0),
    "index_put": lambda x, i: x.index_put((i,), x[0], accumulate=True),
    "nll_loss": F.nll_loss,
}


@pytest.mark.thinned(7)
@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("name", READS)
def test_an_index_out_of_range_stays_an_error(name, index):
    given = torch.ones(3, 3), torch.tensor([0, index, 1])
    with pytest.raises((IndexError, RuntimeError)):
        READS[name](*given)
    with pytest.raises(RunError, match="range"):
        Checker("compile").run(READS[name], *given)


def test_an_argument_that_no_row_names_is_refused():
    with pytest.raises(Lacking, match="scale_grad_by_freq"):
        Checker("compile").run(
            lambda x, i: F.embedding(i, x, scale_grad_by_freq=True),
            torch.ones(3, 2),
            torch.arange(2),
        )
