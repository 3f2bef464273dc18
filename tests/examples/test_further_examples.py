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
