"""Who has which pages and recurrent states, and the reuse of what earlier sequences have read.

A full page and a state never change, so any number of sequences may share them.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mountain_goat.models.network import PAGE, Network


class FullError(Exception):
    """Running sequences hold all that there is."""


@dataclass(eq=False)
class Prefix:
    """The part of the cache that holds some tokens."""

    ids: list[int] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)
    states: dict[int, int] = field(default_factory=dict)
    """By position. A recurrent model can go on only from one of these, or from 0."""


class _Pool:
    """The lowest numbers go first, so that the memory behind the highest is never touched."""

    def __init__(self, numbers: range) -> None:
        self.free = list(numbers)
        self._holders: Counter[int] = Counter()

    def share(self, numbers: Iterable[int]) -> None:
        self._holders.update(numbers)

    def release(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._holders[number] -= 1
            if not self._holders[number]:
                heapq.heappush(self.free, number)


class Prefixes:
    def __init__(self, network: Network, retained: int) -> None:
        """Finished sequences keep up to `retained` tokens between them."""
        self._network, self._retained = network, retained
        self._pages, self._states = _Pool(range(network.pages)), _Pool(range(1, network.states))
        self._running: list[Prefix] = []
        self._finished: list[Prefix] = []
        """The least recently used is first."""

    def open(self, ids: Sequence[int]) -> Prefix:
        """With as many of `ids` as some other sequence has read."""
        wanted = np.asarray(ids, np.int64)
        found = ((self._usable(x, wanted), x) for x in (*self._running, *self._finished[::-1]))
        count, source = max(found, key=lambda pair: pair[0], default=(0, Prefix()))
        if count and source in self._finished:
            self._finished.append(self._finished.pop(self._finished.index(source)))
        states = {at: state for at, state in source.states.items() if at <= count}
        kept = {min(states, default=0), count}
        prefix = Prefix(list(ids[:count]), source.pages[: -(-count // PAGE)])
        prefix.states = {at: state for at, state in states.items() if at in kept}
        self._pages.share(prefix.pages)
        self._states.share(prefix.states.values())
        self._running.append(prefix)
        if count % PAGE:  # It will write to its last page.
            try:
                own = self._take(self._pages)
            except FullError:
                self.close(prefix, retains=False)
                raise
            self._network.copy(prefix.pages[-1], own)
            self._pages.release([prefix.pages.pop()])
            prefix.pages.append(own)
        return prefix

    def _usable(self, prefix: Prefix, ids: np.ndarray) -> int:
        count = min(len(prefix.ids), len(ids))
        differences = np.flatnonzero(np.asarray(prefix.ids[:count], np.int64) != ids[:count])
        common = int(differences[0]) if len(differences) else count
        if not self._network.is_recurrent:
            return common
        return max((at for at in prefix.states if at <= common), default=0)

    def make_room(self, prefix: Prefix, end: int) -> tuple[int, int]:
        """For tokens up to `end`. Gives the state to go on from, and a new one to leave."""
        while len(prefix.pages) * PAGE < end:
            prefix.pages.append(self._take(self._pages))
        if not self._network.is_recurrent:
            return 0, 0
        prefix.states[end] = self._take(self._states)
        return prefix.states.get(len(prefix.ids), 0), prefix.states[end]

    def extend(self, prefix: Prefix, ids: Sequence[int], marks: Iterable[int]) -> None:
        """These have been read, and perhaps some more that proved wrong. Only the states at the
        end and at the `marks` stay."""
        if not self._network.is_recurrent or len(prefix.ids) + len(ids) in prefix.states:
            prefix.ids += ids
        for at in prefix.states.keys() - {len(prefix.ids), *marks}:
            self._states.release([prefix.states.pop(at)])

    def close(self, prefix: Prefix, retains: bool) -> None:
        self._running.remove(prefix)
        if not retains:
            self._forget(prefix)
            return
        for at in [at for at in prefix.states if at > len(prefix.ids)]:
            self._states.release([prefix.states.pop(at)])
        for old in [x for x in self._finished if x.ids == prefix.ids[: len(x.ids)]]:
            self._finished.remove(old)
            self._forget(old)
        self._finished.append(prefix)
        while len({page for x in self._finished for page in x.pages}) * PAGE > self._retained:
            self._forget(self._finished.pop(0))

    def _take(self, pool: _Pool) -> int:
        while not pool.free:
            if not self._finished:
                raise FullError
            self._forget(self._finished.pop(0))
        pool.share([number := heapq.heappop(pool.free)])
        return number

    def _forget(self, prefix: Prefix) -> None:
        self._pages.release(prefix.pages)
        self._states.release(prefix.states.values())
