"""Removing copies by giving their two buffers the same memory.

This is register coalescing, on tensors. Two buffers interfere if one is written while the other is
live; a copy is removed unless its ends interfere. It is the one mechanism by which loop state,
`x[i] = row` and a function's results all come to be written in place.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from mountain_goat.schedule.kernels import Form, Read
from mountain_goat.schedule.narrow import reading_blocks
from mountain_goat.schedule.nodes import Move, Node
from mountain_goat.schedule.outlining import launch
from mountain_goat.schedule.steps import (
    Bind,
    Branch,
    Call,
    Copy,
    ForEach,
    Launch,
    Loop,
    Parallel,
    Step,
    bodies,
)
from mountain_goat.schedule.views import Buffer, Storage, counting

_WRITABLE = (Storage.TEMPORARY, Storage.OUTPUT, Storage.HOST)


def remove_copies(
    steps: list[Step], outputs: list[Buffer], writable: Container[Storage] = _WRITABLE
) -> list[Step]:
    copies = [copy for _, copy in sorted(_copies(steps, 0), key=lambda pair: -pair[0])]
    candidates = [
        copy
        for copy in copies
        if copy.source.storage in writable
        and (copy.source.storage is Storage.HOST) == (copy.target.storage is Storage.HOST)
    ]
    if candidates:
        interference = _Interference(
            buffer for copy in candidates for buffer in (copy.target, copy.source)
        )
        interference.scan(steps, interference.mask(outputs))
        _merge(candidates, interference)
    return _launch_copies(steps) if copies else steps


def _copies(steps: list[Step], depth: int) -> Iterator[tuple[int, Copy]]:
    for step in steps:
        if isinstance(step, Copy):
            yield depth, step
        for body in bodies(step):
            yield from _copies(body, depth + isinstance(step, Loop | ForEach))


class _Interference:
    """The interference graph, from backward liveness analysis. Sets of buffers are bit masks."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.bits = {buffer: 1 << index for index, buffer in enumerate(dict.fromkeys(buffers))}
        self.interferes = dict.fromkeys(self.bits, 0)
        """For each buffer, those that are live at some write to it."""
        self._needs: dict[Loop | ForEach, int] = {}

    def mask(self, buffers: Iterable[Buffer]) -> int:
        total = 0
        for buffer in buffers:
            total |= self.bits.get(buffer, 0)
        return total

    def scan(self, steps: list[Step], live: int, recording: bool = True) -> int:
        """What is live before `steps`, given what is live after."""
        for step in reversed(steps):
            if isinstance(step, Branch):
                sides = [self.scan(body, live, recording) for body in bodies(step)]
                live = sides[0] | sides[1] | self.mask([step.condition.buffer])
            elif isinstance(step, Loop):
                if step not in self._needs:
                    self._needs[step] = self.scan(step.body, 0, recording=False)
                live |= self._needs[step] | self.mask([step.limit.buffer])
                if recording:
                    self.scan(step.body, live)
                    self._write(step.counter, live)
                live &= ~self.mask([step.counter or step.limit.buffer])
            elif isinstance(step, ForEach):
                live = self._scan_trips(step, live, recording)
            else:
                reads, writes = _effects(step)
                for buffer in writes if recording else ():
                    if buffer in self.bits:
                        unsafe = [read for read in reads if not _may_overwrite(step, buffer, read)]
                        kept = live & ~self.mask([step.source]) if isinstance(step, Copy) else live
                        self._write(buffer, kept | self.mask([*unsafe, *writes]))
                live = live & ~self.mask(writes) | self.mask(reads)
        return live

    def _scan_trips(self, step: ForEach, after: int, recording: bool) -> int:
        """Every buffer behind a pointer is live throughout the loop. A pointer moves between trips,
        so it interferes with whatever is live from one trip to the next."""
        pointers = [self.mask(each.pointers) for each in step.subroutines]
        if step not in self._needs:
            self._needs[step] = self.mask(step.reads)
            for each, own in zip(step.subroutines, pointers):
                self._needs[step] |= self.scan(each.body, own, recording=False) & ~own
        written = self.mask(step.writes)
        live = after | self._needs[step] | written
        for each, own in zip(step.subroutines, pointers) if recording else ():
            self.scan(each.body, live | own)
            for pointer in each.pointers:
                self._write(pointer, live | own)
        for buffer in step.writes if recording else ():
            self._write(buffer, live)
        return after & ~written | self._needs[step]

    def _write(self, buffer: Buffer | None, live: int) -> None:
        if buffer in self.bits:
            self.interferes[buffer] |= live & ~self.bits[buffer]


def _effects(step: Step) -> tuple[list[Buffer], list[Buffer]]:
    """What a step reads and writes. Writing part of a buffer needs the rest, so it is both."""
    if isinstance(step, Copy):
        return [step.source], [step.target]
    if isinstance(step, Call):
        return [a.address.buffer for a in step.inputs], [a.address.buffer for a in step.outputs]
    if isinstance(step, Bind):
        return [step.source.buffer], []
    if isinstance(step, Parallel):
        return step.reads, step.writes
    assert isinstance(step, Launch)
    written = [step.kernel.accesses[index].operand for index in step.kernel.written]
    reads = [buffer for i, (buffer, _) in enumerate(step.operands) if i not in written]
    reads += [node.target.buffer for node in step.nodes if node.partial]
    return reads, [buffer for i, (buffer, _) in enumerate(step.operands) if i in written]


def _may_overwrite(step: Step, written: Buffer, read: Buffer) -> bool:
    """Whether the step reads each element of `read` just before it writes that of `written`."""
    if not isinstance(step, Launch):
        return isinstance(step, Copy)
    kernel = step.kernel
    if kernel.form not in (Form.ROWS, Form.PRODUCT):
        return False
    elementwise = {
        each.access for each in kernel.body if isinstance(each, Read) and not each.arguments
    }
    elementwise.update(store.access for store in kernel.stores)
    patterns = set()
    for index, access in enumerate(kernel.accesses):
        if access.operand is not None and step.operands[access.operand][0] in (written, read):
            if index not in elementwise or access.shifts:
                return False
            patterns.add((kernel.strides[index], access.offset, step.operands[access.operand][1]))
    return len(patterns) == 1


def _merge(copies: list[Copy], interference: _Interference) -> None:
    members = {buffer: [buffer] for buffer in interference.bits}
    bits, interferes = dict(interference.bits), interference.interferes
    for copy in copies:
        a, b = copy.target.home, copy.source.home
        interfere = interferes[a] & bits[b] or interferes[b] & bits[a]
        if a is b or interfere or a.storage is b.storage is Storage.OUTPUT:
            continue
        is_smaller = a.storage is b.storage and len(members[a]) < len(members[b])
        if b.storage is Storage.OUTPUT or is_smaller:
            a, b = b, a
        for member in members[b]:
            member.home = a
        members[a] += members[b]
        bits[a] |= bits[b]
        interferes[a] |= interferes[b]


def _launch_copies(steps: list[Step]) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        for body in bodies(step):
            body[:] = _launch_copies(body)
        if not isinstance(step, Copy):
            kept.append(step)
        elif step.target.home is not step.source.home and 0 not in step.target.shape:
            kept.append(_launch_copy(step.target, step.source))
    return kept


def _launch_copy(target: Buffer, source: Buffer) -> Launch:
    shape, site = target.shape, target.site
    if target.format and target.format.coding:
        node = reading_blocks(Form.REPACK, source, counting(shape), shape, target, 0, site)
        return launch(Form.REPACK, shape, [node], [target])
    node = Node(Move(), shape, [target.view()._replace(buffer=source)], target.view(), site)
    return launch(Form.ROWS, shape, [node], [target])
