"""The examples pass the book's checks, and each property fails where it should."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.experiments import book_checks as checks
from tests.experiments.book_checks import ORDERS, TOKENS, UNMASKED, Subject


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("masked"), "optimised")


@pytest.fixture(scope="module")
def unmasked(tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("unmasked"), "optimised", [UNMASKED])


@pytest.mark.thinned(2)
@pytest.mark.parametrize("check", checks.FORWARD_CHECKS + checks.TRAINING_CHECKS)
def test_interpreted(check, tmp_path):
    check(Subject(tmp_path, "interpreter"))


@pytest.mark.parametrize("check", [*checks.FORWARD_CHECKS, checks.attention_rows])
def test_native(check, native):
    check(native)


def test_without_the_mask_the_last_token_reaches_the_first_row(unmasked):
    before, after = (unmasked.forward((*TOKENS[:3], last))[-1] for last in (2, 4))
    assert np.abs(before[0] - after[0]).max() > 1e-3


@pytest.mark.parametrize("order", ORDERS)
def test_without_positions_or_mask_reordering_tokens_reorders_rows(unmasked, order):
    plain, reordered = (unmasked.forward(t, placed=0) for t in (TOKENS, np.take(TOKENS, order)))
    for before, after in zip(plain, reordered, strict=True):
        assert_allclose(after, before[order], rtol=0, atol=1e-13)


@pytest.mark.parametrize("order", ORDERS)
def test_positions_break_that_symmetry(unmasked, order):
    plain, reordered = (unmasked.forward(t)[-1] for t in (TOKENS, np.take(TOKENS, order)))
    assert np.abs(reordered - plain[order]).max() > 1e-3
