"""`%%mg`, in a real IPython shell."""

import pytest
from IPython.core.interactiveshell import InteractiveShell


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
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


def test_an_error_names_the_cells_line_and_has_no_traceback(shell, capsys):
    assert not shell.run_cell("%%mg\nprint 1\nprint nope").success
    assert capsys.readouterr().out.startswith("<cell>:3: error: unknown name 'nope'")
