"""Placing temporaries in one arena, so that those which are never live together share memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from mountain_goat.ir.sizes import Size
from mountain_goat.schedule.steps import Arena, ForEach, Loop, Step, bodies, touched
from mountain_goat.schedule.views import Buffer, Storage

ALIGNMENT = 64
_ABSURD = 1 << 60
"""Bytes. Planning goes on past any real memory, and the program is refused when it starts."""


def place_buffers(
    steps: list[Step], storage: Storage = Storage.TEMPORARY, given: Sequence[Buffer] = ()
) -> Arena:
    """Place the buffers of this storage. Those that are `given` are live from the start."""
    lifetimes = _Lifetimes(storage)
    for buffer in given:
        lifetimes.start[buffer.home] = lifetimes.end[buffer.home] = 0
    lifetimes.scan(steps)
    events = [(start, False, buffer) for buffer, start in lifetimes.start.items()]
    events += [(end, True, buffer) for buffer, end in lifetimes.end.items()]
    events.sort(key=lambda event: event[:2])

    arena, gaps = Arena(0, {}, [], {}), _Gaps()
    free_cells: dict[Size, list[int]] = {}
    for _, ends, buffer in events:
        size = buffer.bytes
        if isinstance(size, int):
            size = max(1, -(-min(size, _ABSURD) // ALIGNMENT)) * ALIGNMENT
            if ends:
                gaps.release(arena.offsets[buffer], size)
            else:
                arena.offsets[buffer] = gaps.take(size)
                arena.static_bytes = max(arena.static_bytes, arena.offsets[buffer] + size)
        elif ends:
            free_cells.setdefault(size, []).append(arena.cell_of[buffer])
        elif free_cells.get(size):
            arena.cell_of[buffer] = free_cells[size].pop()
        else:
            arena.cell_of[buffer] = len(arena.cells)
            arena.cells.append(buffer)
    return arena


class _Lifetimes:
    """The first and last step at which each buffer matters."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.start: dict[Buffer, int] = {}
        self.end: dict[Buffer, int] = {}
        self._now = 0

    def scan(self, steps: list[Step]) -> set[Buffer]:
        used: set[Buffer] = set()
        for step in steps:
            self._now = began = self._now + 1
            own = [b.home for b in touched(step) if b.home.storage is self._storage]
            for buffer in own:
                self.start.setdefault(buffer, began)
                self.end[buffer] = began
            used.update(own)
            inner = set().union(*map(self.scan, bodies(step)))
            used |= inner
            if isinstance(step, Loop | ForEach):
                # What a loop takes from outside is needed again on the next trip.
                for buffer in (*inner, *own):
                    if self.start[buffer] <= began:
                        self.end[buffer] = self._now
        return used


class _Gaps:
    """First fit, which keeps reusing the low addresses that are still in cache."""

    def __init__(self) -> None:
        self._gaps = [(0, _ABSURD**2)]

    def take(self, size: int) -> int:
        index, (start, end) = next((i, g) for i, g in enumerate(self._gaps) if g[1] - g[0] >= size)
        self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
        return start

    def release(self, start: int, size: int) -> None:
        first = last = bisect_left(self._gaps, (start, 0))
        end = start + size
        if first and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [(start, end)]
