"""The classifier, the recurrent network and the rotary transformer each learn their task."""

import json
from pathlib import Path

import pytest

from tests.engines import run

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "figure"),
    [("classifier", "held_out_accuracy"), ("recurrent", "accuracy"), ("rotary", "accuracy")],
)
def test_it_learns(name, figure, monkeypatch):
    monkeypatch.chdir(ROOT)
    last = run(ROOT / "examples" / f"{name}.mg", "optimised").splitlines()[-1]
    assert json.loads(last)[figure] > 0.95


def test_grokking_memorises_long_before_it_generalises():
    rows = list(map(json.loads, run(ROOT / "examples/grokking.mg", "optimised").splitlines()))
    memorised = next(row for row in rows if row["training_accuracy"] > 0.99)
    assert memorised["held_out_accuracy"] < 0.2
    assert rows[-1]["held_out_accuracy"] > 0.99


def test_the_gaussian_process_finds_the_figures_that_made_its_data():
    last = json.loads(run(ROOT / "examples/gaussian_process.mg", "optimised").splitlines()[-2])
    assert (last["length"], last["noise"]) == pytest.approx((0.7, 0.1), rel=0.15)
