"""`%%mg`, in a real IPython shell."""

import pickle
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell

from tests.engines import run


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    made = InteractiveShell.instance()
    made.run_cell("%load_ext mountain_goat")
    yield made
    made.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_a_cell_runs_once_and_leaves_its_defs(shell, capsys):
    shell.run_cell(
        '%%mg n=3\nparam n = 1\nlet k = n + uniform()\nprint "{int(k)}!"\ndef f(x) = x * int(k)'
    )
    assert capsys.readouterr().out == "3!\n"
    assert shell.ev("f(2)") == 6


@pytest.fixture
def cell(shell, capsys):
    """Run a cell as Jupyter does, and give all that it shows."""

    def run_cell(text, id=None):
        shell.run_cell(f"%%mg\n{text}", store_history=True, cell_id=id)
        return capsys.readouterr().out

    return run_cell


def test_cells_print_what_they_would_as_one_program(cell):
    Path("near.mg").write_text('print "imported"\nlet offset = uniform()\ndef f(x) = x + offset')
    Path("five.txt").write_text("hello")
    cells = [
        """import near
           const n = 2
           type Pair = tensor[n]
           var w = (weight = normal(n), steps = 0, half = narrow(ones(1), "bf16"))
           let scale, length, ids = uniform(), len(read_bytes("five.txt")), [1, 0]
           def loss(x: Pair) = scale * sum(near.f(x) ** 2)
           let slope, label = grad(loss), "scaled by {scale}"
           let _, pull = vjp(x => x * normal(n), ones(n))
           let scale = 100
           print label""",
        """for _ in range(3) { w.weight -= 0.1 * slope(w.weight) }
           w.half += 0.01
           let start: Pair = w.weight[ids]""",
        'print "{label} {w.weight} {w.half} {start} {zeros(length)} {uniform()} {pull(ones(n))}"',
    ]
    assert "".join(map(cell, cells)) == run("\n".join(cells), "optimised", as_json=False)


def test_no_effect_is_repeated(cell):
    Path("in.csv").write_text("3,4")
    cell('let x = load("in.csv")\nsave("out.npy", x)')
    for name in ("in.csv", "out.npy"):
        Path(name).unlink()
    assert cell("print norm(x)") == "5\n"
    assert not Path("out.npy").exists()


def test_running_a_cell_again_replaces_its_definitions(cell):
    cell("let a = 1\ndef old() = 1", "first")
    for _ in range(2):
        assert cell("let a = a + 1\nprint a", "second") == "2\n"
    cell("let a = 10", "first")
    assert cell("print a") == "10\n"
    assert "unknown function 'old'" in cell("print old()")


def test_a_cell_that_fails_changes_nothing(cell):
    cell("precision f32\nvar count = 0.0")
    assert "stop" in cell('count += 1\nlet count = 5\nassert uniform() > 1, "stop"')
    assert cell('print "{count + 0.1:.9f}"') == "0.100000001\n"


def test_an_error_shows_each_cells_own_lines_and_no_traceback(cell):
    cell("\ndef f(x) = x @ ones(3)")
    assert cell("print f(ones(2))").splitlines()[:2] == [
        "<cell 1>:3: error: cannot multiply (matmul) shapes [2] and [3]: inner dimensions differ",
        "  3 | def f(x) = x @ ones(3)",
    ]
    assert cell("print 1\nprint nope").startswith("<cell 3>:3: error: unknown name 'nope'")


def test_python_calls_a_def_that_uses_earlier_cells(shell, cell):
    cell("let k = 3 + 0 * uniform()")
    cell("def f(x) = k * x")
    assert shell.ev("f(2)") == 6
    with pytest.raises(pickle.PicklingError, match="names from other cells"):
        pickle.dumps(shell.ev("f"))
