"""The study reproduces the book's stable figures, and its bookkeeping is sound."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.reference import published

SCRIPT = Path(__file__).parents[2] / "examples" / "book" / "study.py"
study = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture
def lab(tmp_path):
    return study.Lab(tmp_path, seeds=2)


def test_the_sensitivity_table_and_attention(lab):
    found = study.sensitivity(lab)
    assert list(found) == list(published.SENSITIVITY)
    for step, expected in published.SENSITIVITY.items():
        # From step 125 on, the last digits depend on the order of sums.
        assert_allclose(found[step], expected, rtol=0, atol=6e-7 if step < 125 else 2e-5)
    *_, plain, nudged = found[125]
    assert 1e3 * published.NUDGE < abs(plain - nudged) < 2e-5

    _, patterns = study.attention()
    assert_allclose(patterns.reshape(4, 7, 7), published.PATTERNS[200], rtol=0, atol=1e-5)


@pytest.mark.thinned
def test_the_nine_stable_cells(lab):
    found = study.stable_cells(lab)
    rounded = {cell: (float(f"{loss:.3g}"), right) for cell, (loss, right) in found.items()}
    assert rounded == published.STABLE_SWEEP


def test_shares_split_an_interaction_evenly():
    scores = {"": 0, "a": 1, "b": 2, "ab": 7}
    assert study.shares({frozenset(names): x for names, x in scores.items()}) == {"a": 3, "b": 4}


def test_an_interval_is_about_two_standard_errors_each_way():
    assert_allclose(study.estimate(np.tile([0.0, 1.0], 200)), (50, 45.1, 54.9), atol=0.3)


def test_the_page_has_a_place_for_every_table():
    tables = {name: f"| new {name} |\n" for name in study.TABLES}
    page = study.with_tables(study.PAGE.read_text(encoding="utf-8"), tables)
    assert all(f"\n\n{table}" in page for table in tables.values())
    assert study.with_tables(page, tables) == page
