"""Copies of the book's examples and of nn.mg, with edits made to them."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mountain_goat.syntax.sources import LIBRARY

BOOK = Path(__file__).parents[2] / "examples" / "book"


class Edit(NamedTuple):
    file: str
    old: str
    new: str


class EditDidNotApply(Exception):
    """Not an `AssertionError`, so that it can never pass for a mistake being caught."""


def variant(folder: Path, edits: Iterable[Edit] = ()) -> Path:
    """The copy of nn.mg lies beside the programs, so they import it in place of the library's."""
    folder.mkdir(exist_ok=True)
    for path in (*BOOK.glob("*.mg"), LIBRARY / "nn.mg"):
        shutil.copy(path, folder)
    for file, old, new in edits:
        text = (folder / file).read_text()
        if text.count(old) != 1 or old == new:
            raise EditDidNotApply(f"{old!r} must be in {file} once, and change")
        (folder / file).write_text(text.replace(old, new))
    return folder
