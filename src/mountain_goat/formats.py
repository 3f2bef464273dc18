"""Narrow formats. They are a matter of storage alone: whatever reads one widens it as it loads."""

from typing import NamedTuple


class Format(NamedTuple):
    name: str
    bytes: int


BYTE = Format("uint8", 1)
