"""The example programs print the book's figures, or what their subjects say they should."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mountain_goat
from tests.engines import ENGINES, run
from tests.reference import book, published

EXAMPLES = Path(__file__).parents[2] / "examples"
BOOK = EXAMPLES / "book"
SIX_DIGITS = 5e-6
FIVE_DIGITS = 1e-5


def output(path, engine="optimised", **settings):
    return [json.loads(line) for line in run(path, engine, settings).splitlines()]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_core_forward_pass(engine):
    stages = output(BOOK / "forward_core.mg", engine)
    for stage, expected in zip(stages, published.FORWARD[1, 3, 0, 2], strict=True):
        assert_allclose(stage, expected, rtol=SIX_DIGITS)


@pytest.mark.parametrize("tokens", published.FORWARD)
def test_the_forward_pass(tokens):
    stages = output(BOOK / "forward.mg", tokens="".join(map(str, tokens)), stages="true")
    for stage, expected in zip(stages, published.FORWARD[tokens], strict=True):
        assert_allclose(stage, expected, rtol=SIX_DIGITS)


def test_the_forward_pass_at_another_length_and_number_of_heads():
    expected = book.forward(book.forward_weights(heads=4), [[1, 3, 0, 2, 4, 4]], book.FORWARD_BASE)
    found = output(BOOK / "forward.mg", tokens="130244", heads="4")
    assert_allclose(found, expected.probabilities, rtol=1e-10)


@pytest.mark.parametrize("name", ["train.mg", "by_hand.mg"])
@pytest.mark.thinned(2)
def test_training(name):
    reports = [line for line in output(BOOK / name) if isinstance(line, dict)]
    assert [report["step"] for report in reports] == list(published.CHECKPOINTS)
    for report, expected in zip(reports, published.CHECKPOINTS.values()):
        assert (report["loss"], report["correct"]) == pytest.approx(expected, rel=FIVE_DIGITS)
    last = reports[-1]
    held_out = last["held_out_loss"], last["held_out_correct"]
    assert held_out == pytest.approx(published.HELD_OUT[200], rel=FIVE_DIGITS)
    assert last["overall_correct"] == published.OVERALL_CORRECT


def test_training_ends_by_generating():
    assert output(BOOK / "train.mg")[-1] == "generated [1, 3, 0, 1, 3, 0, 1]"


@pytest.mark.parametrize(("size", "rate", "seed"), published.STABLE_SWEEP)
@pytest.mark.thinned(5)
def test_a_stable_cell_of_the_sweep(size, rate, seed):
    last = output(BOOK / "train.mg", training_size=size, rate=rate, seed=seed)[-2]
    figures = float(f"{last['loss']:.3g}"), last["unseen_correct"]
    assert figures == published.STABLE_SWEEP[size, rate, seed]


def named_leaves(tree, prefix=""):
    if isinstance(tree, np.ndarray):
        return {prefix: tree}
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for name, part in parts for k, v in named_leaves(part, f"{prefix}.{name}").items()}


@pytest.fixture(scope="module")
def gradients():
    source = (BOOK / "by_hand.mg").read_text() + "def derived(w, tokens) = grad(loss)(w, tokens)\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(BOOK)
        return mountain_goat.compile(source)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("way", ["derived", "gradient"])
def test_all_36_gradients_agree_with_the_reference(gradients, way, seed):
    # A few steps in, the gains are no longer 1 nor the biases 0, which could hide a mistake.
    weights, tokens = book.train(3, seed=seed)[-1], book.split()[0]
    slopes = book.gradient(weights, tokens)
    assert len(slopes) == 36
    expected = named_leaves(book.as_tree(slopes))
    found = named_leaves(getattr(gradients, way)(book.as_tree(weights), tokens))
    assert found.keys() == expected.keys()
    for name, slope in found.items():
        assert_allclose(slope, expected[name], rtol=0, atol=5e-10, err_msg=name, strict=True)


@pytest.mark.thinned(3)
@pytest.mark.parametrize("engine", ["optimised", "O0", "interpreter"])
def test_ten_unrolled_steps(engine):
    command = [sys.executable, BOOK / "unrolled.py", "--steps", "10"]
    found = output(subprocess.check_output(command, text=True), engine)
    figures = [*(published.CHECKPOINTS[step] for step in (0, 1, 10)), published.HELD_OUT[10]]
    expected = [*np.ravel(figures), *published.QUARTERS[10]]
    assert_allclose(np.ravel(found[:-4]), expected, rtol=SIX_DIGITS)
    assert_allclose(found[-4:], published.PATTERNS[10], rtol=SIX_DIGITS)


def test_the_regression_finds_the_least_squares_line(monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    table = np.loadtxt("examples/data/synthetic_rents.csv", delimiter=",")
    inputs = np.column_stack([table[:, :-1], np.ones(len(table))])
    line, [squares], *_ = np.linalg.lstsq(inputs, table[:, -1])
    *_, last, summary = output(EXAMPLES / "regression.mg")
    assert last["error"] == pytest.approx(np.sqrt(squares / len(table)))
    assert summary.endswith(f"offset {line[-1]:.1f}")


def test_the_projectile_reaches_its_target():
    first, *_, last, _ = output(EXAMPLES / "projectile.mg")
    assert first["miss"] > 10
    assert last["miss"] < 1e-3


def test_the_orbits_close_and_their_error_is_of_second_order():
    fine, coarse = (output(EXAMPLES / "orbits.mg", steps=steps)[0] for steps in (1000, 100))
    assert fine["energy"] == pytest.approx(-1.28714, rel=1e-4)
    assert fine["from_start"] < 1e-3
    assert coarse["energy_error"] / fine["energy_error"] == pytest.approx(100, rel=0.1)
