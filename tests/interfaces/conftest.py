"""Each test works in a folder of its own."""

from pathlib import Path
from typing import NamedTuple

import pytest

from mountain_goat.cli.main import execute


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mgc(capfd):
    """Run a command line in this process, first writing `source`, if given, to f.mg."""

    def call(line, source=None):
        if source is not None:
            Path("f.mg").write_bytes(source if isinstance(source, bytes) else source.encode())
        return Outcome(execute(line.split()), *capfd.readouterr())

    return call
