"""Users' texts, checked and made into rows of token ids."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from mountain_goat.diagnostics import UsageError

Ids = NDArray[np.int64]
_Row = TypeVar("_Row")
_BLOCK = 1024
"""Texts that are sorted into batches together. Each is padded to the longest of them."""


def numbered(texts: Iterable[str]) -> list[tuple[int, str]]:
    """The texts with their indexes, once all are known to be strings."""
    if isinstance(texts, str):
        raise UsageError("texts must be a list of strings, not one string", "write [text]")
    return [(i, checked(text, f"texts[{i}]")) for i, text in enumerate(texts)]


def blocks(rows: Sequence[_Row], size: int = _BLOCK) -> Iterator[Sequence[_Row]]:
    return (rows[first : first + size] for first in range(0, len(rows), size))


def checked(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise UsageError(f"{name} must be a string, not {type(text).__name__}")
    return text


def report_cut(index: int, limit: int, truncate: bool) -> None:
    problem = f"texts[{index}] does not fit in the model's {limit} tokens"
    if not truncate:
        raise UsageError(problem)
    warnings.warn(f"{problem}, and is cut", stacklevel=4)


def padded(rows: Sequence[Ids]) -> tuple[Ids, NDArray[np.int64]]:
    """The rows as one matrix, and their lengths."""
    lengths = np.array([len(row) for row in rows])
    ids = np.zeros((len(rows), lengths.max(initial=1)), np.int64)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return ids, lengths
