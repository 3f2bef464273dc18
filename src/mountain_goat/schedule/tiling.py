"""Running neighbouring kernels block by block, with no barrier between them.

Kernels that can be cut into the same number of blocks go together if each block of one touches only
what that block of the others does. What they pass among themselves then needs only a block's room,
in a thread's own memory, where it is still in cache when it is read. A kernel that sums across
blocks leaves one partial sum for each, and those are added afterwards, in order.

The blocks follow from shapes and the target alone, so any number of threads gives the same bits.
"""

from __future__ import annotations

import math
from collections import Counter
from itertools import takewhile
from typing import Literal

from mountain_goat.abi import requests
from mountain_goat.ir import sizes
from mountain_goat.ir.sizes import Size
from mountain_goat.schedule.arena import place_buffers
from mountain_goat.schedule.kernels import BLOCK, Fold, Form, Kernel, cost_of
from mountain_goat.schedule.machines import WORTH_SHARING
from mountain_goat.schedule.nodes import Node, Reduce
from mountain_goat.schedule.outlining import launch
from mountain_goat.schedule.splitting import Split, splits
from mountain_goat.schedule.steps import Address, Call, Launch, Step, Tiled, bodies, touched, walk
from mountain_goat.schedule.views import Buffer, Storage, View

# The model that weighs a run, in cycles.
_START = 4000
_BARRIER = 3000
_LAUNCH = 40
_BYTES_PER_CYCLE = 16
"""For memory beyond the second-level cache."""

_MOST_PASSED_OVER = 12
_LARGEST_BLOCK = 8
"""As a multiple of the cache's size."""
_MOST_BLOCKS = 1024
_UNKNOWN = 1024
"""The estimate for a size that is unknown until start-up."""


def tile(steps: list[Step], cache: int) -> list[Step]:
    """`cache` is the bytes of a core's second-level cache."""
    uses = Counter(buffer.home for step in walk(steps) for buffer in touched(step))

    def within(steps: list[Step]) -> list[Step]:
        for body in (body for step in steps for body in bodies(step)):
            body[:] = within(body)
        done: list[Step] = []
        ahead: list[_Run] = []
        while len(done) < len(steps):
            runs, ahead = ahead or _runs(steps, len(done), cache), []
            best = max(runs, key=lambda run: run.gain, default=None)
            if best is None or best.gain <= 0:
                skipped = 1 + max((run.reach for run in runs), default=0) // 4
                done += steps[len(done) : len(done) + skipped]
                continue
            # A first kernel that splits in few ways must not keep the rest from a better way.
            following = _runs(steps, len(done) + 1, cache)
            if any(run.gain > best.gain for run in following):
                done.append(steps[len(done)])
                ahead = following
                continue
            end = len(done) + best.length
            before, tiled, after = best.finished(uses)
            steps[len(done) : end] = [*before, tiled, *after]
            done += [*before, tiled]
        return done

    return within(steps)


def _runs(steps: list[Step], first: int, cache: int) -> list[_Run]:
    counts = _counts(step, cache) if isinstance(step := steps[first], Launch) else ()
    return [_Run(blocks, cache).grown(steps, first) for blocks in counts]


def _counts(first: Launch, cache: int) -> list[int]:
    """How many blocks to try: the fewest, one for each matrix, and enough to fit the cache."""
    shape = first.kernel.shape
    leading = list(takewhile(lambda size: isinstance(size, int), shape[: len(shape) - 1 or 1]))
    total = math.prod(n for n in leading if isinstance(n, int))
    even = [n for n in range(2, min(total, _MOST_BLOCKS) + 1, 2) if total % n == 0]
    largest = max((_estimate(buffer.bytes) for buffer, _ in first.operands), default=0)
    fitting = [n for n in even if largest <= n * cache // 4] or even[-1:]
    matrices = [
        n for n in [sizes.product(shape[:-2])] if isinstance(n, int) and 1 < n <= _MOST_BLOCKS
    ]
    return list(dict.fromkeys([*even[:1], *matrices, *fitting[:1]]))


class _Effects:
    def __init__(self, step: Launch | Call | None = None) -> None:
        self.touched = {buffer.home for buffer in touched(step)} if step else set()
        self.written: set[Buffer] = set()
        if isinstance(step, Launch):
            self.written = {_home(step, index) for index in step.kernel.written}

    def conflicts_with(self, other: _Effects) -> bool:
        return bool(self.written & other.touched or other.written & self.touched)

    def include(self, other: _Effects) -> None:
        self.touched |= other.touched
        self.written |= other.written


class _Run:
    def __init__(self, blocks: int, cache: int) -> None:
        self.blocks, self._cache = blocks, cache
        self.gain = self.length = self.reach = 0
        """The most cycles saved, the steps that it takes to save them, and the steps looked at."""
        self._placed: list[tuple[Launch | Call, Split | Literal["before", "after"]]] = []
        self._inside, self._after = _Effects(), _Effects()
        self._crossed: set[Buffer] = set()
        """The buffers that some block touches outside its own part."""

    def grown(self, steps: list[Step], first: int) -> _Run:
        gain, misses = -_START, 0
        for step in (steps[index] for index in range(first, len(steps))):
            is_check = isinstance(step, Call) and isinstance(step.request, requests.Check)
            if not isinstance(step, Launch | Call) or not (is_check or isinstance(step, Launch)):
                break
            effects = _Effects(step)
            is_free = not self._after.conflicts_with(effects)
            if is_free and isinstance(step, Launch) and (split := self._fitting(step, effects)):
                gain, misses = gain + self._gain_of(step, split), 0
                self._join(step, split, effects)
                if gain > self.gain and self.reach:
                    self.gain, self.length = gain, len(self._placed)
            elif not self._placed or misses == _MOST_PASSED_OVER:
                break
            elif is_free and not self._inside.conflicts_with(effects):
                self._placed.append((step, "before"))
                misses += 1
            elif is_check:  # What follows may rely on it.
                break
            else:
                self._placed.append((step, "after"))
                self._after.include(effects)
                misses += 1
            self.reach += 1
        return self

    def _crossed_by(self, step: Launch, split: Split) -> set[Buffer]:
        return {
            _home(step, index)
            for index, offset in enumerate(split.offsets)
            if step.kernel.accesses[index].operand is not None
            and offset * self.blocks != BLOCK * sizes.product(_home(step, index).shape)
        }

    def _fitting(self, step: Launch, effects: _Effects) -> Split | None:
        largest = max(_estimate(buffer.bytes) for buffer in effects.written)
        if largest > self.blocks * self._cache * _LARGEST_BLOCK:
            return None
        shared = effects.written & self._inside.touched | self._inside.written & effects.touched
        for split in splits(step.kernel, self.blocks):
            if split.summed is not None:
                kernel, total = step.kernel, _home(step, split.summed)
                count = sizes.product(kernel.shape[0 if kernel.factors else -1 :])
                if count != sizes.product(total.shape) or not isinstance(count, int):
                    continue
            if shared.isdisjoint(self._crossed | self._crossed_by(step, split)):
                return split
        return None

    def _join(self, step: Launch, split: Split, effects: _Effects) -> None:
        self._placed.append((step, split))
        self._crossed |= self._crossed_by(step, split)
        self._inside.include(effects)
        if split.summed is not None:
            self._after.written.add(_home(step, split.summed))
            self._after.touched.add(_home(step, split.summed))

    def _gain_of(self, step: Launch, split: Split) -> int:
        kernel, blocks = step.kernel, self.blocks
        work = _cycles(kernel)
        gain = (_BARRIER if work >= WORTH_SHARING else work // 2) - _LAUNCH * blocks
        for buffer in {buffer.home for buffer in touched(step)} & self._inside.written:
            if self._cache < (size := _estimate(buffer.bytes)) <= self._cache * blocks:
                gain += size // _BYTES_PER_CYCLE
        if split.summed is not None:
            gain -= _estimate(_home(step, split.summed).bytes) * blocks * 2 // _BYTES_PER_CYCLE
        elif kernel.factors and split.offsets[kernel.factors.right] == 0:
            # Each block packs the whole right factor. Otherwise each thread would, or if it is
            # wide, only its own columns.
            count = _estimate(kernel.factors.depth * kernel.shape[-1])
            gain -= count * (blocks - 2 + (count * 4 > self._cache)) // 2
        return gain

    def finished(self, uses: Counter[Buffer]) -> tuple[list[Step], Tiled, list[Step]]:
        placed = self._placed[: self.length]
        inside = [(s, how) for s, how in placed if isinstance(s, Launch) and isinstance(how, Split)]
        here = Counter(buffer.home for step, _ in inside for buffer in touched(step))
        own = {
            buffer: _local(buffer, count // self.blocks)
            for buffer, times in here.items()
            if buffer.storage is Storage.TEMPORARY and times == uses[buffer]
            if buffer in self._inside.written and buffer not in self._crossed
            if isinstance(count := sizes.product(map(sizes.bound_of, buffer.shape)), int)
        }
        before: list[Step] = [step for step, how in placed if how == "before"]
        body: list[Step] = []
        after: list[Step] = []
        for step, how in placed:
            if isinstance(step, Launch) and isinstance(how, Split):
                body.append(self._one_block(step, how, own, after, uses))
            elif how == "after":
                after.append(step)
        return before, Tiled(self.blocks, body, place_buffers(body, Storage.LOCAL)), after

    def _one_block(
        self,
        step: Launch,
        split: Split,
        own: dict[Buffer, Buffer],
        after: list[Step],
        uses: Counter[Buffer],
    ) -> Launch:
        operands, accesses = list(step.operands), []
        for index, (access, offset) in enumerate(zip(split.kernel.accesses, split.offsets)):
            if access.operand is not None:
                buffer, start = operands[access.operand]
                if index == split.summed:
                    count = sizes.product(buffer.shape)
                    parts = Buffer(buffer.element, (self.blocks, count), buffer.site)
                    total = View(buffer, (count,), (1,))
                    add = Reduce(Fold.SUM, (0,))
                    node = Node(add, parts.shape, [parts.view()], total, step.nodes[-1].site)
                    after.append(launch(Form.COLUMNS, parts.shape, [node], [buffer]))
                    uses[parts] = 2
                    operands[access.operand], offset = Address(parts, start), BLOCK * count
                elif buffer.home in own:
                    operands[access.operand], offset = Address(own[buffer.home], start), 0
                    access = access._replace(local=True)
            accesses.append(access._replace(offset=access.offset + offset))
        kernel = split.kernel._replace(accesses=tuple(accesses))
        return Launch(kernel, operands, step.nodes, step.why_unfused)


def _local(buffer: Buffer, count: int) -> Buffer:
    return Buffer(buffer.element, (count,), buffer.site, Storage.LOCAL, format=buffer.format)


def _home(step: Launch, access: int) -> Buffer:
    operand = step.kernel.accesses[access].operand
    assert operand is not None
    return step.operands[operand].buffer.home


def _estimate(size: Size) -> int:
    if isinstance(size, int):
        return size
    most = sizes.bound_of(size)
    return sizes.evaluate(most, dict.fromkeys((atom.text for atom in sizes.atoms(most)), _UNKNOWN))


def _cycles(kernel: Kernel) -> int:
    depth = _estimate(kernel.factors.depth) if kernel.factors else 0
    return _estimate(sizes.product(kernel.shape)) * (depth + 2 * cost_of(*kernel.body) + 4) // 8
