"""`mgc gradcheck` and `mountain_goat.gradcheck`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import mountain_goat
from mountain_goat.transforms.derivatives import DERIVATIVES
from tests.experiments.mutations import NO_ROW_SUM
from tests.experiments.variants import BOOK, variant
from tests.reference import book

RIGHT = {
    "at a kink": "def f(x) = sum(relu(x) + abs(x - 1) + maximum(x, 2))\n"
    "print grad(f)([0.0, 1.0, 2.0])",
    "beside a kink": "def f(x) = sum(relu(x))\nprint grad(f)([1e-9, -1e-7, 3e-6, 1.0])",
    "with every unit at its kink": "def f(w) = sum(relu(ones(3, 30) @ w))\n"
    "print grad(f)(zeros(30, 20))",
    "where it is flat": "def f(x) = sum(x ** 3)\nprint grad(f)(zeros(2))",
    "in an f32 program": "precision f32\ndef f(x) = sum(exp(x))\nprint grad(f)([0.1, 0.2])",
    "with dropout": "import nn\ndef f(x) = sum(nn.dropout(x * x, 0.5))\nprint grad(f)(normal(9))",
    "of a gradient": "def f(x) = sum(x ** 4)\ndef g(x) = sum(grad(f)(x) ** 2)\n"
    "print grad(g)([1.0, 2.0])",
    "at a size set at run time": "param n = 3\ndef f(x) = sum(tanh(x)) * n\nprint grad(f)(ones(n))",
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_gradient_raises_no_alarm(mgc, name):
    status, out, err = mgc("gradcheck f.mg", RIGHT[name])
    assert (status, err) == (0, "")
    assert "right in all" in out


def test_the_books_training(mgc):
    status, out, _ = mgc(f"gradcheck {BOOK / 'train.mg'}")
    assert status == 0 and "right in all 28 leaves" in out


def test_a_slightly_wrong_derivative_rule_fails_and_the_worst_leaf_is_named(mgc, monkeypatch):
    monkeypatch.setenv("MGC_CACHE_DIR", "cache")
    monkeypatch.setitem(DERIVATIVES, "sin", (lambda g, y, x: g >> x.apply("cos") * 1.0001,))
    monkeypatch.setitem(DERIVATIVES, "exp", (lambda g, y, x: g >> y * 1.00001,))
    source = """def f(w) = sum(w.a * w.a + exp(w.b) + sin(w.c))
        def g(x) = sum(x * x)
        print grad(f)((a = [1.0], b = [1.0], c = [1.0]))
        print grad(g)([1.0])"""
    status, out, _ = mgc("gradcheck f.mg", source)
    assert status == 3
    assert out.startswith("f.mg:3: WRONG in 2 of 3 leaves; the worst is w.c[0]")
    assert "f.mg:4: right" in out


def test_stop_grad_is_pointed_out(mgc):
    status, out, _ = mgc("gradcheck f.mg", "def f(x) = sum(x * stop_grad(x))\nprint grad(f)([1.0])")
    assert status == 3 and "note: stop_grad" in out


def test_a_nan_gradient_fails(mgc):
    assert mgc("gradcheck f.mg", "def f(x) = sum(sqrt(x * x))\nprint grad(f)([0.0])").status == 3


def test_the_program_writes_no_file(mgc):
    source = 'save("w.npy", [1.0])\ndef f(x) = sum(x * x)\nprint grad(f)([2.0])'
    assert mgc("gradcheck f.mg", source).status == 0
    assert not Path("w.npy").exists()


def test_checking_nothing_is_not_a_pass(mgc):
    assert mgc("gradcheck f.mg", "print [1.0]").status == 2
    source = "param go = false\ndef f(x) = sum(x)\nif go { print grad(f)([1.0]) }"
    assert mgc("gradcheck f.mg", source)[:2] == (2, "f.mg:3: never reached\n")


def check_by_hand(folder):
    module = mountain_goat.load(folder / "by_hand.mg", threads=1)
    weights = book.as_tree(book.training_weights())
    return mountain_goat.gradcheck(module.loss, module.gradient, weights, book.split()[0])


def test_the_backward_pass_written_by_hand():
    check = check_by_hand(BOOK)
    assert check and len(check.leaves) == 28


def test_one_heads_softmax_backward_without_its_row_sum(tmp_path):
    check = check_by_hand(variant(tmp_path, NO_ROW_SUM))
    assert not check
    assert check.worst.name in ("blocks.1.attention.query", "blocks.1.attention.key")
    assert check.worst.index[1] == 1  # The second head.
    assert all(leaf.passed for leaf in check.leaves if leaf.name.startswith("blocks.1.feed"))


@pytest.mark.parametrize("slope_at_zero", [0, 0.5, 1])
def test_any_convention_at_a_kink_passes_but_a_mistake_there_does_not(slope_at_zero):
    def loss(x):
        return np.maximum(x, 0).sum()

    at = np.zeros(8)
    assert mountain_goat.gradcheck(loss, lambda x: np.heaviside(x, slope_at_zero), at)
    assert not mountain_goat.gradcheck(loss, np.ones_like, at)


def test_one_wrong_entry_in_a_large_leaf():
    def gradient(x):
        return 2 * x * (np.arange(x.size) != 617)

    assert not mountain_goat.gradcheck(lambda x: x @ x, gradient, np.linspace(1, 2, 5000))


def test_named_tuples_reach_the_functions_as_they_were_given():
    class Line(NamedTuple):
        slope: float
        offset: float

    assert mountain_goat.gradcheck(
        lambda w: w.slope * w.offset, lambda w: Line(w.offset, w.slope), Line(2.0, 3.0)
    )


@pytest.mark.parametrize(
    ("loss", "gradient", "complaint"),
    [
        (lambda x: x, np.ones_like, "one f64 number"),
        (lambda x: np.float32(x.sum()), np.ones_like, "one f64 number"),
        (np.sum, lambda x: np.ones(3), "of shape"),
    ],
)
def test_unsuitable_functions_are_refused(loss, gradient, complaint):
    with pytest.raises(mountain_goat.CompileError, match=complaint):
        mountain_goat.gradcheck(loss, gradient, np.ones(2))
