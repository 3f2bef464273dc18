"""Python serves a program's requests under `mgc run`, and C does in a built program."""

import io
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.shipping.shipped import STRICT, mgc, start, succeed


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The executable for a text that is now in program.mg. Each text is built once."""

    @cache
    def executable(text):
        path = tmp_path_factory.mktemp("built") / "program"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CC", " ".join((os.environ.get("CC", "cc"), *STRICT)))
            succeed(mgc("build", "program.mg", "-o", path))
        return path

    return executable


@pytest.fixture(params=["python", "c"])
def host(request, built, tmp_path, monkeypatch):
    """`host(text, *words)` runs a program in a fresh folder, and gives its `Outcome`."""
    if request.param == "c" and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    monkeypatch.chdir(tmp_path)

    def run(text, *words, given=b""):
        Path("program.mg").write_text(text, encoding="utf-8")
        if request.param == "c":
            return start(built(text), *words, input=given)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given)))
        return mgc("run", "program.mg", *words)

    run.name = request.param
    return run
