"""Top-level values, other libraries' arrays and trees, help, and hunting NaNs from Python."""

import inspect
import pickle
import pydoc
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import mountain_goat
from mountain_goat import CompileError, RunError, compile, gradcheck

Pair = namedtuple("Pair", "scale shift")


@dataclass
class Line:
    scale: np.ndarray
    shift: float


def test_values_are_computed_when_first_read(capfd):
    module = compile(
        'const n = 3\nlet name, half = "goat {n}", 0.5\nlet rows = [1, 2]\n'
        "var w = (a = zeros(n),)\n"
        'for i in range(4) {\nw.a += i\nprint "hi"\n}\n'
        "let big = argsort(uniform(2 ** 39))\n"
        "let area = 2.0\ndef area(x) = x"
    )
    assert (module.n, module.name, module.half) == (3, "goat 3", 0.5)
    assert (module.rows.tolist(), module.w["a"].tolist()) == ([1, 2], [6, 6, 6])
    assert module.w is module.w
    assert module.area(7) == 7
    assert {"w", "big", "area"} <= set(dir(module))
    assert capfd.readouterr().out == ""
    with pytest.raises(ValueError, match="read-only"):
        module.w["a"][0] = 1
    with pytest.raises(AttributeError, match="did you mean 'rows'"):
        _ = module.row


def test_a_value_from_lines_that_were_rolled_into_a_loop():
    lines = (f"let x{i + 1} = x{i} + 1" for i in range(150))
    module = compile("\n".join(["let x0 = [0.0]", *lines]))
    assert (module.x70[0], module.x150[0]) == (70, 150)


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


def test_dlpack():
    module = compile("def f(x: tensor[?], y) = x + y.b")
    assert module.f(Foreign(np.arange(4.0)[::2]), {"b": Foreign(np.ones(1, np.int8))})[1] == 3


def test_bf16_is_read_where_it_lies():
    module = compile("precision f32\ndef f(x) = sum(x * x)")
    x = np.full((1000, 1000), 1.5, ml_dtypes.bfloat16)
    assert module.f(x) == module.f(x.astype(np.float32)) == 2.25e6
    tracemalloc.start()
    module.f(x)
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    tracemalloc.stop()


def test_named_tuples_and_dataclasses():
    module = compile(
        "def loss(w) = sum(w.scale * w.scale) + 3 * w.shift\nlet slope = grad(loss)\n"
        "def step(w) {\nvar v = w - slope(w)\nv.shift = w[1]\nreturn v\n}\n"
        "def typed(w: (shift: tensor, scale: tensor[n])) = w.shift * n"
    )
    pair, line = Pair(np.array([1.0, 2]), 5.0), Line(np.array([1.0, 2]), 5.0)
    assert (type(module.slope(pair)), module.slope(pair).shift) == (Pair, 3)
    assert (module.step(pair).scale.tolist(), module.step(pair)[1]) == ([-1, -2], 5)
    assert module.slope(line)["shift"] == 3
    assert module.typed(pair) == module.typed(line) == 10
    assert gradcheck(module.loss, module.slope, line)


def test_help_shows_signatures_and_comments():
    module = compile("# Tools.\n\n# Twice x,\n# or so.\ndef f(x: tensor[n], by = 2.0) = x * by")
    assert str(inspect.signature(module.f)) == "(x, by=2.0)"
    for shown in (pydoc.render_doc(module.f), pydoc.render_doc(module)):
        assert "def f(x: tensor[n], by = 2.0)" in shown
        assert shown.index("Twice x,") < shown.index("or so.")
    assert "Tools." in pydoc.render_doc(module)


def test_check_nan():
    module = compile("let k = normal(1) * 0\ndef f(x: tensor[?]) = log(x) + k", check_nan=True)
    assert module.f(np.ones(3)).tolist() == [0, 0, 0]
    with pytest.raises(RunError, match=r"<source>:2: error: log made a NaN .* at \[1\]"):
        pickle.loads(pickle.dumps(module)).f(np.array([1.0, -1]))


def test_many_compilations_bring_advice():
    module = compile("def f(x) = x")
    with pytest.warns(UserWarning, match=r"f has been compiled 10 times.*\?") as caught:
        for n in range(12):
            module.f(np.zeros(n))
    assert [x.filename for x in caught if x.category is not ResourceWarning] == [__file__]


def test_check_nan_passes_over_what_is_thrown_away():
    text = "def f(x) = (vmap(y => sqrt(y) if y > 0 else 0.0)(x - 1), log2(x))"
    assert np.array(compile(text, check_nan=True).f(np.array([0.0, 2]))).tolist() == [
        [0, 1],
        [-np.inf, 1],
    ]


def test_what_python_would_confuse():
    module = compile("def add(a, lambda) = a + lambda")
    assert str(inspect.signature(module.add)).startswith("(*positional")
    with pytest.raises(CompileError, match="match by position"):
        module.add(Pair(1, 2), namedtuple("Turned", "shift scale")(2, 1))
    with pytest.raises(CompileError, match="cannot be passed"):
        module.add(Line, 1)


def test_a_torch_tensor_keeps_its_sign_and_is_not_detached_in_silence():
    torch = pytest.importorskip("torch")
    double = mountain_goat.compile("def double(x) = x * 2").double
    assert double(torch.tensor([1 + 2j]).conj().imag).tolist() == [-4]
    weights = torch.ones(2, requires_grad=True)
    with pytest.raises(mountain_goat.UsageError, match="requires a gradient"):
        double(weights)
    with torch.no_grad():
        assert double(weights).tolist() == [2, 2]
