"""An editor's first answer leaves out repeated work, and must say what the whole check says."""

from pathlib import Path

import pytest

from mountain_goat.editor.analysis import Analysis
from mountain_goat.elaborate.context import Sketch
from mountain_goat.syntax.sources import read_source, source_from_text

ROOT = Path(__file__).parents[2]


def answers(analysis):
    found = [(x.place, x.message) for x in analysis.examination.diagnostics]
    return found, list(analysis.hints(0, len(analysis.source.text)))


def sketched(source):
    sketch = Analysis(source, {}, Sketch())
    if sketch.sketch.has_gaps:
        assert answers(sketch) == answers(Analysis(source, {}))
    return sketch


def test_the_gpt():
    assert sketched(read_source(str(ROOT / "examples/gpt/train.mg"))).sketch.has_gaps


@pytest.mark.parametrize(
    ("text", "errors"),
    [
        ("def f(x) = x @ normal(3, 2)\nprint (f(normal(n)) for n in (3, 3, 4))", 1),
        ("def f(x) = x * 2\nprint (f(normal(3)) for _ in range(2))[1] + ones(4)", 1),
        ("def f(x, n) = x[:n]\nprint (f(normal(3), n) for n in (2, 2, 3))[2] + ones(2)", 1),
        ("def f(x) = x * 2\nprint (f(x)[5] for x in (normal(9), normal(9), normal(2)))", 1),
        ("let a, b, c = (normal(2), normal(2), ones(2)) * 2\nprint a + b + c", 0),
        (
            "def f(x) = argmax(x) + 1\ndef g(x) = x[:f(x)]\ndef h(x) = x * 2\n"
            "let a, b = (h(normal(3)) for _ in range(2))\nprint (sum(g(x)) for x in (a, b))",
            0,
        ),
    ],
)
def test_work_that_only_looks_alike(text, errors):
    sketch = sketched(source_from_text(text, "p.mg"))
    assert sketch.sketch.has_gaps
    assert len(sketch.examination.diagnostics) == errors


def test_more_layers_build_no_more():
    text = "def f(x) = tanh(x @ normal(3, 3))\nvar x = normal(3)\nfor _ in ({}) {{ x = f(x) }}"
    sources = (source_from_text(text.format("0, " * layers), "p.mg") for layers in (2, 50))
    few, many = (sketched(x).examination.program.builder.count for x in sources)
    assert few == many
