"""The Python interface: a program's defs as callables on NumPy arrays."""

from __future__ import annotations

import os

from mountain_goat.abi.settings import Scalar
from mountain_goat.api.arguments import keep
from mountain_goat.api.checking import gradcheck
from mountain_goat.api.kept import Kept
from mountain_goat.api.modules import Module
from mountain_goat.driver.programs import Options
from mountain_goat.syntax.sources import read_source, source_from_text

__all__ = ["Kept", "Module", "compile", "gradcheck", "keep", "load"]


def load(
    path: str | os.PathLike[str],
    /,
    *,
    precision: str | None = None,
    optimise: bool = True,
    threads: int | None = None,
    device: str = "cpu",
    check_nan: bool = False,
    **settings: Scalar,
) -> Module:
    """The program in a file. Other keywords set its consts and params."""
    options = Options(settings, precision, optimise, device=device, check_nan=check_nan)
    return Module(read_source(os.fspath(path)), options, threads)


def compile(
    source: str,
    /,
    *,
    precision: str | None = None,
    optimise: bool = True,
    threads: int | None = None,
    device: str = "cpu",
    check_nan: bool = False,
    **settings: Scalar,
) -> Module:
    """The program in a string. It finds its imports in the working folder."""
    options = Options(settings, precision, optimise, device=device, check_nan=check_nan)
    return Module(source_from_text(source, "<source>"), options, threads)
