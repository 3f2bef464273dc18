"""Builds for macOS link, and are Mach-O for the right processor. None has been run."""

import struct
from pathlib import Path

import pytest

from tests.shipping.shipped import mgc, succeed

pytest.importorskip("ziglang")
KINDS = {"object": 1, "executable": 2, "library": 6}


@pytest.mark.thinned(2)
@pytest.mark.parametrize(("family", "cpu"), [("aarch64", 0x100000C), ("x86_64", 0x1000007)])
def test_they_link(family, cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.mg").write_text(
        "def f(x: tensor[n, n]) = sin(x @ x)\nprint all_sum(f(ones(99, 99))[0])"
    )
    for command in ("build", "lib"):
        succeed(mgc(command, "m.mg", "--target", f"{family}-macos"))
    for name, kind in zip(("m.o", "m", "libm.dylib"), KINDS.values()):
        assert struct.unpack_from("<II4xI", Path(name).read_bytes()) == (0xFEEDFACF, cpu, kind)
