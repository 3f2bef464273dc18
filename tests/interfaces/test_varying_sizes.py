"""Sizes that vary, and `?`, at the edges of a program: Python, C and `gradcheck`."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import mountain_goat
from mountain_goat.cli.main import execute
from mountain_goat.driver import pipeline
from tests.gpu import stand_in
from tests.interfaces.test_top_level import folder, library  # noqa: F401
from tests.properties.agreement import check_built

TOP = """
let table = [1.0, 2.0, 9.0, 4.0]
let head = table[:argmax(table + uniform(4))]
def scaled(by: tensor) = head * by
def total() = sum(head) * len(head)
"""


def test_a_def_compiles_once_for_all_lengths(monkeypatch):
    calls, generate = [], pipeline.generate
    monkeypatch.setattr(pipeline, "generate", lambda *given: calls.append(1) or generate(*given))
    module = mountain_goat.compile("def f(a: tensor[n?, ?], b: (v: tensor[n?])) = b.v @ a")
    for rows, columns in ((3, 2), (1, 1), (400, 300), (0, 5), (2, 2)):
        a, b = np.random.default_rng(0).normal(size=(rows, columns)), np.arange(rows) * 1.0
        np.testing.assert_allclose(module.f(a, {"v": b}), b @ a, atol=1e-9)
    assert len(calls) == 1
    with pytest.raises(mountain_goat.RunError, match="a size of 3 should be 2"):
        module.f(np.ones((2, 2)), {"v": np.ones(3)})


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_result_is_cut_to_its_size(device):
    stand_in.installed()
    module = mountain_goat.compile(
        "def f(x: tensor[2, ?], n) = x[:, :n + 0 * argmax(x)]", device=device
    )
    for width, n in ((5, 2), (5, 0), (7, 7)):
        x = np.arange(2.0 * width).reshape(2, width)
        assert np.array_equal(module.f(x, n), x[:, :n])


def test_a_top_level_value_may_vary(capsys):
    module = mountain_goat.compile(TOP)
    assert (list(module.scaled(2.0)), module.total()) == ([2, 4], 6)
    assert library(TOP.replace("by: tensor", "by"), "total")(ctypes.c_double()) == (0, 6)
    Path("f.mg").write_text(TOP)
    assert execute(["lib", "f.mg"]) == 1
    assert "scaled gives a tensor whose size varies" in capsys.readouterr().err


def test_a_built_program_prints_what_varies():
    check_built("let x = normal(3, 9)\nfor i in range(4) { print x[:i, : 2 * i : 3] }")


def test_gradcheck_inside_a_loop(capsys):
    Path("f.mg").write_text("""
        let x = normal(5)
        for i in range(2, 4) {
          let y = x[:i]
          def f(v) = sum(sin(v) * y * arange(i))
          print grad(f)(y)
        }
    """)
    assert execute(["gradcheck", "f.mg"]) == 0
    assert "right in all" in capsys.readouterr().out
