"""A random program while it is written: its lines, and the names and sizes that are in scope."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

MOST_ELEMENTS = 150_000


class Size(NamedTuple):
    text: str
    value: int
    """The most that it can be, if it is cut."""
    is_cut: bool = False
    """Whether only the run tells it, and only the block that made it can see it."""
    filled: bool = False
    """Whether such a length is sure not to be 0."""

    @property
    def least(self) -> int:
        return int(self.filled) if self.is_cut else self.value

    def grown(self, text: str, value: int) -> Size:
        """A size that is computed from this one."""
        return Size(text, value, self.is_cut)


Shape = tuple[Size, ...]
ONE = Size("1", 1)


class Value(NamedTuple):
    text: str
    shape: Shape
    exact: bool
    bound: float
    mutable: bool = False


class Line(NamedTuple):
    text: str
    simpler: str = ""
    """What a shrinker may try in its place."""


def count_of(shape: Shape) -> int:
    return math.prod(max(1, size.value) for size in shape)


def listed(shape: Shape) -> str:
    return ", ".join(size.text for size in shape)


def random_tensor(shape: Shape) -> str:
    return f"tensor(random_int({listed((Size('7', 7), *shape))}) - 3)"


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def at(axis: int, index: str) -> str:
    return f"[{':, ' * axis}{index}]"


class Draft:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.pick = self.random.choice
        self.head: list[Line] = []
        self.lines: list[Line] = []
        self.sizes: list[Size] = []
        self.wholes: dict[Size, Size] = {}
        """For each size that is cut, the axis that it is part of."""
        self.inputs: list[Value] = []
        self.scope: list[Value] = []
        self.counters: list[str] = []
        self.names = 0
        self.nesting = 0
        self.differentiating = False

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, text: str, simpler: str = "") -> None:
        indent = "  " * self.nesting
        self.lines.append(Line(indent + text, simpler and indent + simpler))

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.emit(opening + " {")
        visible = list(self.scope), list(self.counters), list(self.sizes)
        self.nesting += 1
        yield
        self.nesting -= 1
        self.scope, self.counters, self.sizes = visible
        self.emit("}")

    def size(self, beside: Shape, least: int = 0) -> Size:
        fitting = [s for s in self.sizes if count_of((*beside, s)) <= MOST_ELEMENTS]
        return self.pick([s for s in fitting if s.least >= least] or [ONE])

    def shape(self) -> Shape:
        shape: Shape = ()
        for _ in range(self.pick((0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4))):
            shape += (ONE if self.chance(0.08) else self.size(shape),)
        return shape

    def axis(self, shape: Shape, extra: int = 0) -> int:
        return self.random.randrange(len(shape) + extra)

    def index(self, size: Size, negative: bool = True) -> str:
        moving = [f"{counter} % {size.text}" for counter in (*self.counters * 3, "trips")]
        return self.pick(["0", *moving, *["-1"] * negative])
