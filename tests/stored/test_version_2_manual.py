"""Every program in the manual of version 2 still runs, and prints what it did."""

from pathlib import Path

import pytest

from tests.docs.test_snippets import check_program, check_python, snippets

MANUAL = [Path(__file__).parent / "version2" / "manual.md"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.thinned(4)
@pytest.mark.parametrize("snippet", list(snippets("mg", MANUAL)))
def test_program(snippet, capsys):
    check_program(snippet, capsys)


@pytest.mark.thinned(3)
@pytest.mark.parametrize("snippet", list(snippets("python", MANUAL)))
def test_python(snippet, capsys):
    check_python(snippet, capsys)
