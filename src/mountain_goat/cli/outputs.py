"""Checks on a command's output files, made before a long run rather than after it."""

import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mountain_goat.diagnostics import RunError, UsageError
from mountain_goat.environment.interface import Interface


def check_output(flag: str, path: str, suffixes: tuple[str, ...]) -> None:
    if Path(path).suffix.lower() not in suffixes:
        raise UsageError(f"{flag} writes {' or '.join(suffixes)}, which {path} is not")
    folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
    if Path(path).is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"{flag} cannot write {path}")


def check_unread(arguments: Namespace, flags: Iterable[str], interface: Interface) -> None:
    for flag in flags:
        if (path := getattr(arguments, flag)) and interface.reads(path, or_writes=True):
            raise UsageError(f"--{flag} would replace {path}, which the program reads")


@contextmanager
def failing_on_broken_pipe(saves: bool) -> Iterator[None]:
    """Make a broken pipe an error if the program `saves` files, which it may not have written."""
    try:
        yield
    except BrokenPipeError:
        if not saves:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # What is still buffered has nowhere to go.
        raise RunError(
            "the output was closed, so the program stopped and may not have written its files"
        ) from None
