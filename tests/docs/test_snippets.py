"""Every `mg` and `python` block of the README and the docs runs, each in a folder of its own.

A `text` block directly below one is exactly what it writes: its output, and then its error if it
has one. Without such a block it only has to succeed.
"""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from mountain_goat.cli.main import execute

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(
    r"^```(?P<language>mg|python)\n(?P<code>.*?)^```$(?:\s*^```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)


class Snippet(NamedTuple):
    place: str
    code: str
    output: str | None


def snippets(language, pages=PAGES):
    for page in pages:
        text = page.read_text(encoding="utf-8")
        for match in SNIPPET.finditer(text):
            if match["language"] == language:
                line = text.count("\n", 0, match.start()) + 1
                place = f"{page.relative_to(ROOT)}:{line}"
                yield pytest.param(Snippet(place, match["code"], match["output"]), id=place)


def lines(text):
    """Editors strip the spaces that end a printed tensor's lines, so those are not compared."""
    return [line.rstrip(" ") for line in text.split("\n")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def check_program(snippet, capsys):
    Path("example.mg").write_text(snippet.code, encoding="utf-8")
    status = execute(["run", "example.mg"])
    out, err = capsys.readouterr()
    if snippet.output is None:
        assert (status, err) == (0, "")
    else:
        assert lines(out + err) == lines(snippet.output)
        assert status in ((1, 3) if err else (0,))


def check_python(snippet, capsys):
    exec(compile(snippet.code, snippet.place, "exec"), {"__name__": "__main__"})
    if snippet.output is not None:
        assert lines(capsys.readouterr().out) == lines(snippet.output)


@pytest.mark.parametrize("snippet", list(snippets("mg")))
def test_program(snippet, capsys):
    check_program(snippet, capsys)


@pytest.mark.parametrize("snippet", list(snippets("python")))
def test_python(snippet, capsys):
    check_python(snippet, capsys)
