"""Horizontal fusion: independent launches of one kernel become one launch with a taller grid.

An optimiser's updates, and the casts of the weights, then cost a launch for each shape rather than
for each tensor. A launch moves up to join an earlier one, or the earlier one moves down, provided
that this keeps little more memory alive.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from mountain_goat.schedule.gpu.tiles import planned
from mountain_goat.schedule.kernels import Form
from mountain_goat.schedule.steps import Call, Dispatch, Launch, Parallel, walk
from mountain_goat.schedule.views import Buffer

_LITTLE, _MODEST = 1 << 20, 16 << 20
"""The bytes that may be written early, and that may be read late."""
_MOST_MEMBERS = 4096

_Place = tuple[Buffer, int | None]
"""One element of a buffer, or else any of them."""


@dataclass(eq=False)
class _Batch:
    dispatch: Dispatch
    position: int
    can_sink: bool


def batched(dispatches: list[Dispatch]) -> list[Dispatch]:
    batches: list[_Batch] = []
    latest: dict[Hashable, _Batch] = {}
    readers: dict[Buffer, list[tuple[int | None, _Batch]]] = defaultdict(list)
    writers: dict[Buffer, list[tuple[int | None, _Batch]]] = defaultdict(list)
    last_check = -1
    for position, dispatch in enumerate(dispatches):
        [step], (reads, writes) = dispatch.members, effects(dispatch)
        needed = {
            batch
            for users, places in ((writers, reads + writes), (readers, writes))
            for buffer, at in places
            for other, batch in users[buffer]
            if None in (at, other) or at == other
        }
        for each in needed:
            each.can_sink = False
        key = dispatch.kernel or step, dispatch.predicate
        batch, is_light = latest.get(key), _bytes(reads) <= _MODEST
        if batch and len(batch.dispatch.members) < _MOST_MEMBERS:
            assert isinstance(step, Launch)
            room = _LITTLE if step.kernel.factors else max(_LITTLE, _bytes(reads))
            earliest = max([last_check, *(each.position for each in needed)])
            can_rise = earliest < batch.position and _bytes(writes) <= room
            if not can_rise and batch.can_sink:
                batch.position = position
            elif not can_rise:
                batch = None
        else:
            batch = None
        if batch:
            batch.dispatch.members += dispatch.members
            batch.dispatch.operands += dispatch.operands
            batch.can_sink &= is_light
        else:
            batches.append(batch := _Batch(dispatch, position, is_light))
            latest[key] = batch
        if any(isinstance(inner, Call) for inner in walk([step])):
            last_check = position
        for buffer, at in writes:
            if at is None:  # Whatever follows it, follows all of these too.
                readers[buffer], writers[buffer] = [], []
        for users, places in ((readers, reads), (writers, writes)):
            for buffer, at in places:
                users[buffer].append((at, batch))
    return [batch.dispatch for batch in sorted(batches, key=lambda batch: batch.position)]


def effects(dispatch: Dispatch) -> tuple[list[_Place], list[_Place]]:
    """What its members read, and what they write."""
    step, operands = dispatch.members[0], [x for row in dispatch.operands for x in enumerate(row)]
    written: dict[int | None, bool] = {}
    """For each operand, whether it is just one element that is written."""
    if isinstance(step, Launch):
        kernel = step.kernel
        for index in kernel.written:
            access = kernel.accesses[index]
            is_fixed = kernel.form is Form.ROWS and access.offset == 0 and not access.shifts
            written[access.operand] = is_fixed and set(kernel.strides[index]) == {0}
    elif isinstance(step, Parallel):
        written = {len(step.reads) + index: False for index in range(len(step.writes))}
    read = [x for i, x in operands if i not in written]
    return (
        [(buffer.home, None) for buffer, _ in (*read, *filter(None, [dispatch.predicate]))],
        [(x.buffer.home, x.offset if written[i] else None) for i, x in operands if i in written],
    )


def _bytes(places: Iterable[_Place]) -> int:
    return sum(planned(buffer.bytes, 2 * _MODEST) for buffer in {buffer for buffer, _ in places})
