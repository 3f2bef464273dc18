"""`-m NAME`, and the models that can be imported, in a standard library made for the test."""

from pathlib import Path

import pytest

from mountain_goat.elaborate import prelude  # noqa: F401  # It must find the real library first.
from mountain_goat.syntax import sources

FILES = {
    "tools.mg": "const unit = 1",
    "models/toy.mg": "import tools\ndef twice(x) = 2 * x * tools.unit",
    "programs/double.mg": "import toy\nparam n = 1\nparam by = 1\nreport(y = toy.twice(n) // by)",
}


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    folder = tmp_path / "package" / "stdlib"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.setattr(sources, "LIBRARY", folder)
    monkeypatch.setattr(sources, "MODULE_FOLDERS", (folder, folder / "models"))


@pytest.mark.parametrize("line", ["-m double n=8 by=2", "n=8 -m double by=2", "n=1 n=4 -m double"])
def test_settings_go_anywhere(mgc, line):
    assert mgc(f"run {line}") == (0, "y=8\n", "")


@pytest.mark.parametrize("command", ["check", "explain", "mlir", "emit schedule", "sweep"])
def test_every_command_takes_one(mgc, command):
    if command == "sweep":  # Its workers would find the real library.
        (sources.LIBRARY / "programs" / "double.mg").write_text("param n = 1\nreport(y = n)")
    assert mgc(f"{command} -m double n=2").status == 0


def test_an_executable_takes_its_name(mgc):
    assert mgc("build -m double").status == 0
    assert Path("double").is_file()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run -m triple", "there is no 'triple'; choose from double"),
        ("run -m double f.mg", "'f.mg' must be of the form name=value"),
        ("run", "required: file"),
        ("run -m double unit=2", "no const or param 'unit'"),
    ],
)
def test_refusals(mgc, line, said):
    status, _, err = mgc(line)
    assert (status, said in err) == (2, True), err


def test_an_error_has_its_place(mgc):
    assert mgc("run -m double by=0").err.startswith("stdlib/programs/double.mg:4: error: ")


def test_a_file_beside_the_program_hides_a_model(mgc):
    assert mgc("run f.mg", "import toy\nprint toy.twice(int(4))").out == "8\n"
    Path("toy.mg").write_text("def twice(x) = x")
    assert mgc("run f.mg").out == "4\n"
