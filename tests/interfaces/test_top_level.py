"""What defs see of the top level, from Python and from C; and what `mgc check` says of them."""

import ctypes
import json
from pathlib import Path

import numpy as np
import pytest

import mountain_goat
from mountain_goat.cli.main import execute
from tests.engines import run
from tests.programs.plans import plan_of

SEEDED = """
param key = 7
seed(key)
var total = 0.0
for i in range(5) { total += uniform() }
def draw() = uniform()
"""
MEASURED = """
let data = read_bytes("data.bin")
let count = len(data) // 2
def half() = count
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def library(text, name):
    """A function that calls the def from C with these params, and gives the status and result."""
    Path(f"{name}.mg").write_text(text)
    assert execute(["lib", f"{name}.mg"]) == 0
    shared = ctypes.CDLL(str(Path(f"lib{name}.so").absolute()))

    def call(result, **params):
        create = ctypes.CFUNCTYPE(ctypes.c_void_p)((f"mg_{name}_create", shared))
        context = ctypes.c_void_p(create())
        for key, value in params.items():
            assert not shared[f"mg_{name}_set_param"](context, key.encode(), str(value).encode())
        status = shared[f"mg_{name}_{name}"](context, ctypes.byref(result), None, ctypes.c_size_t())
        shared[f"mg_{name}_destroy"](context)
        return status, result.value

    return call


def test_defs_draw_on_from_where_the_top_level_stopped():
    from_c = library(SEEDED, "draw")
    drawn = {key: json.loads(run(SEEDED + "print draw()", "O0", {"key": key})) for key in (7, 8)}
    assert drawn[7] != drawn[8]
    for key, expected in drawn.items():
        assert mountain_goat.compile(SEEDED, key=key).draw() == expected
        assert from_c(ctypes.c_double(), key=key) == (0, expected)


def test_the_length_of_a_missing_file_is_an_error():
    from_c = library(MEASURED, "half")
    assert from_c(ctypes.c_int64())[0] == 3
    with pytest.raises(mountain_goat.RunError, match="no such file"):
        mountain_goat.compile(MEASURED).half()
    Path("data.bin").write_bytes(b"123456")
    assert from_c(ctypes.c_int64()) == (0, 3)
    assert mountain_goat.compile(MEASURED).half() == 3


@pytest.mark.parametrize("output", ["print x[i]", "report(y = x[i])", 'save("y.npy", x[i])'])
def test_the_checks_of_skipped_output_are_skipped(output):
    text = f"let x = uniform(3)\nlet i = int(x[0]) + 5\n{output}\n"
    assert mountain_goat.compile(text + "def f() = i").f() == 5
    with pytest.raises(mountain_goat.RunError, match="index 5 is out of range"):
        mountain_goat.compile(text + "let y = (x * 2)[i]\ndef f() = y")


def test_a_byte_takes_a_byte():
    data = np.arange(1000).astype(np.uint8)
    data.tofile("data.bin")
    text = 'let d = read_bytes("data.bin")\nprint (sum(d), d[arange(3) * 255], d[d[3]], d[254:257])'
    for engine in ("O0", "optimised", "cuda"):
        assert json.loads(run(text, engine)) == [data.sum(), [0, 255, 254], 3, [254, 255, 0]]
    assert [cell.stored.bytes for cell in plan_of(text).arena.cells] == [1]


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("x + nosuch", "unknown name 'nosuch'"),
        ("nn.sofmax(x)", "the module nn offers no 'sofmax'"),
        ("f(x)", "'f' cannot call itself"),
        ("x + later", "unknown name 'later'"),
        ("sum(stack((nn.gelu(x) * i * pi for i in range(2))))", None),
    ],
)
def test_check_warns_of_a_def_that_could_not_be_called(body, warning, capsys):
    Path("f.mg").write_text(f"import nn\ndef f(x) = {body}\nlet later = 1\n")
    assert execute(["check", "f.mg"]) == 0
    said = capsys.readouterr().err
    assert said.startswith(f"f.mg:2: warning: {warning}") if warning else not said
