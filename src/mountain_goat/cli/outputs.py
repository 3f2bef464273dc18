"""Refusing a file that a flag names, before a long run rather than after."""

import os
from pathlib import Path

from mountain_goat.diagnostics import UsageError
from mountain_goat.interface import Interface


def check_output(flag: str, path: str, suffixes: tuple[str, ...]) -> None:
    if Path(path).suffix.lower() not in suffixes:
        raise UsageError(f"{flag} writes {' or '.join(suffixes)}, which {path} is not")
    folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
    if Path(path).is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"{flag} cannot write {path}")


def check_unread(flag: str, path: str | None, interface: Interface) -> None:
    if path and os.path.realpath(path) in map(os.path.realpath, interface.data_files()):
        raise UsageError(f"{flag} would replace {path}, which the program reads")
