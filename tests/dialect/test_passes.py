"""Each `.mlir` file here goes through the mg-opt of its RUN line, and then through filecheck."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from mountain_goat.cli import main as mgc
from mountain_goat.cli import opt

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]
EXAMPLES = [*ROOT.glob("examples/*.mg"), *ROOT.glob("examples/book/*.mg")]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.mlir")), ids=lambda path: path.stem)
def test_pass(path, capsys):
    flags = re.match(r"// RUN: mg-opt %s (.*) \| filecheck %s", path.read_text())[1]
    assert opt.main([str(path), *flags.split()]) == 0
    text = capsys.readouterr().out
    command = [sys.executable, "-m", "filecheck", path]
    checked = subprocess.run(command, input=text, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr + text


@pytest.mark.thinned(7)
@pytest.mark.parametrize("path", sorted(EXAMPLES), ids=lambda path: path.stem)
def test_an_example_survives_printing_and_parsing(path, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert mgc.execute(["mlir", str(path)]) == 0
    text = capsys.readouterr().out
    (tmp_path / "example.mlir").write_text(text)
    assert opt.main([str(tmp_path / "example.mlir")]) == 0
    assert capsys.readouterr().out == text


@pytest.mark.parametrize(
    "text", ["(", '"mg.nothing"() : () -> ()', '%0 = "mg.iota"() : () -> tensor<2xi64>']
)
def test_text_that_is_no_module_is_an_error(text, tmp_path, capsys):
    (tmp_path / "bad.mlir").write_text(text)
    assert opt.main([str(tmp_path / "bad.mlir")]) == 1
    assert "error" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["absent.mlir"], [str(FOLDER / "folding.mlir"), "-p", "magic"]])
def test_a_usage_error(words):
    assert opt.main(words) == 2
