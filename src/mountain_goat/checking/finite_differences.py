"""Checking a gradient against central differences, leaf by leaf.

At a kink, such as relu's, a correct gradient and a difference can disagree. So an entry that fails
is retried at a nearby point, where the kink is gone and a mistake is not. It must pass on both
sides, since a mistake such as a forgotten mask shows on only one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from mountain_goat.ir.types import Array

TOLERANCE = 1e-6
"""Relative to the largest entry in the leaf."""

_EVERY_ENTRY_UP_TO = 256
_SAMPLED_ENTRIES = 12
_ATTEMPTS = ((0, 1e-5), (1e-4, 1e-6), (1e-3, 1e-7), (1e-2, 1e-4))
"""How far to move the point, and the step to take there, relative to a leaf's typical entry."""
_ULPS = 64
"""The rounding error allowed in the loss, in ulps."""

Point = list[Array]


@dataclass(frozen=True)
class LeafCheck:
    """The worst entry of one leaf."""

    name: str
    index: tuple[int, ...] | None
    """None for the slope along a random direction through the whole leaf."""
    gradient: float
    difference: float
    error: float
    """Relative to the leaf's largest entry, and beyond what rounding explains."""
    moved: bool = False
    """Whether these figures are from a short way off the point, to be clear of a kink."""

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE

    def __str__(self) -> str:
        place = " along a random direction" if self.index is None else str(list(self.index or ""))
        return (
            f"{self.name}{place.removesuffix('[]')}: {'just off the point, ' * self.moved}"
            f"the gradient is {self.gradient:.9g} and differences give {self.difference:.9g} "
            f"(relative error {self.error:.2g}, beyond rounding)"
        )


@dataclass(frozen=True)
class GradientCheck:
    """True if every leaf passed."""

    leaves: tuple[LeafCheck, ...]

    def __bool__(self) -> bool:
        return all(leaf.passed for leaf in self.leaves)

    @property
    def worst(self) -> LeafCheck:
        return max(self.leaves, key=lambda leaf: (leaf.error, abs(leaf.gradient - leaf.difference)))

    def __str__(self) -> str:
        wrong = sum(not leaf.passed for leaf in self.leaves)
        verdict = f"WRONG in {wrong} of" if wrong else "right in all"
        worst = f"; the worst is {self.worst}" if self.leaves else ""
        return f"{verdict} {len(self.leaves)} leaves{worst}"

    __repr__ = __str__


def check_gradient(
    loss: Callable[[Point], float],
    gradient: Callable[[Point], Sequence[Array]],
    point: Sequence[Array],
    names: Sequence[str],
) -> GradientCheck:
    random = np.random.default_rng(0)

    @cache
    def place(attempt: int, side: int) -> tuple[Point, Sequence[Array]]:
        generator, distance = np.random.default_rng(attempt), side * _ATTEMPTS[attempt][0]
        shifts = (distance * _magnitude(x) * generator.uniform(-1, 1, x.shape) for x in point)
        moved = [np.array(x + shift, float) for x, shift in zip(point, shifts)]
        return moved, gradient(moved)

    def probe(leaf: int, index: tuple[int, ...] | None, attempt: int, side: int) -> LeafCheck:
        at, slopes = place(attempt, side)
        x, slope = at[leaf], np.asarray(slopes[leaf], float)
        direction = np.zeros(x.shape)
        if index is None:
            direction[...] = random.normal(size=x.shape) / math.sqrt(x.size)
        else:
            direction[index] = 1
        step = _ATTEMPTS[attempt][1] * _magnitude(x)
        above, below = (
            loss([*at[:leaf], x + s * direction, *at[leaf + 1 :]]) for s in (step, -step)
        )
        claimed = float(np.sum(slope * direction) if index is None else slope[index])
        found = (above - below) / (2 * step)
        rounding = _ULPS * math.ulp(max(abs(above), abs(below))) / (2 * step)
        largest = float(np.max(np.abs(slope), initial=0, where=np.isfinite(slope)))
        error, scale = abs(claimed - found) - rounding, max(largest, abs(found), 1e-300)
        relative = max(0, error) / scale if math.isfinite(error) else math.inf
        return LeafCheck(names[leaf], index, claimed, found, relative, moved=attempt > 0)

    def checks(leaf: int) -> Iterator[LeafCheck]:
        for index in _entries(np.asarray(place(0, 0)[1][leaf]), random):
            first = probe(leaf, index, 0, 0)
            again = (
                GradientCheck((probe(leaf, index, attempt, 1), probe(leaf, index, attempt, -1)))
                for attempt in range(1, len(_ATTEMPTS))
            )
            retries = not first.passed and math.isfinite(first.gradient)
            yield next((sides.worst for sides in again if sides), first) if retries else first

    with np.errstate(all="ignore"):
        filled = (leaf for leaf, x in enumerate(point) if x.size)
        return GradientCheck(tuple(GradientCheck(tuple(checks(leaf))).worst for leaf in filled))


def _magnitude(x: Array) -> float:
    """A leaf's typical magnitude, by which steps are scaled."""
    typical = float(np.mean(np.abs(x))) if x.size else 0
    return typical if 0 < typical < math.inf else 1


def _entries(slope: Array, random: np.random.Generator) -> list[tuple[int, ...] | None]:
    """Every entry of a small leaf. Of a large one: the largest, some others, and all together."""
    if slope.size <= _EVERY_ENTRY_UP_TO:
        return list(np.ndindex(slope.shape))
    flat = [int(np.argmax(np.abs(slope))), *random.integers(slope.size, size=_SAMPLED_ENTRIES)]
    return [None, *(tuple(map(int, np.unravel_index(index, slope.shape))) for index in flat)]
