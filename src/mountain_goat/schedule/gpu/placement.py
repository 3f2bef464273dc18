"""Which numbers the host works out for itself, so that it never waits for the device to know them.

Counters, schedules, random keys and range checks follow from params and from each other. Each
single number is taken to be the host's until something from the device flows into it.
"""

from __future__ import annotations

from mountain_goat.abi import requests
from mountain_goat.ir.sizes import Size, of_atom, varying_in
from mountain_goat.schedule.nodes import Node
from mountain_goat.schedule.steps import (
    Bind,
    Branch,
    Call,
    Copy,
    Loop,
    Parallel,
    Step,
    bodies,
    outline,
)
from mountain_goat.schedule.views import Buffer, Storage, View


def place_scalars(steps: list[Step]) -> set[Size]:
    """Moves buffers to `Storage.HOST`. Gives the sizes that vary with values on the device."""
    placement, count = _Placement(), -1
    while count != (count := len(placement.on_device)):
        placement.scan(steps, False)
    for buffer in placement.written - placement.on_device:
        buffer.storage = Storage.HOST
    return {size for size in placement.on_device if not isinstance(size, Buffer)}


def can_be_predicated(branch: Branch) -> bool:
    """Whether the device can take the branch by itself, by skipping the kernels of one side."""
    return not any(
        isinstance(step, Loop) or (isinstance(step, Call) and not is_plain_check(step))
        for step in outline([branch])
    )


def is_plain_check(call: Call) -> bool:
    """Whether its message can be made later, from nothing but what is in memory."""
    shapes = (size for each in call.inputs for size in each.shape)
    return isinstance(call.request, requests.Check) and not varying_in(shapes)


class _Placement:
    def __init__(self) -> None:
        self.on_device: set[Buffer | Size] = set()
        self.written: set[Buffer] = set()

    def scan(self, steps: list[Step], is_predicated: bool) -> None:
        for step in steps:
            is_free = not is_predicated
            match step:
                case Node():
                    views = (step.target, *step.inputs)
                    is_free = is_free and not step.shape and all(map(self._knows, views))
                    self._write([step.target.buffer], is_free)
                case Copy():
                    self._write([step.target], is_free and self._has(step.source))
                case Call():
                    self._write([each.address.buffer for each in step.outputs], True)
                case Parallel():
                    self._write(step.writes, False)
                case Bind() if not (is_free and self._has(step.source.buffer)):
                    self.on_device.add(step.size)
                case Loop(counter=Buffer() as counter):
                    self._write([counter], True)
                case Branch() if not self._has(step.condition.buffer):
                    is_free = is_free and not can_be_predicated(step)
            for body in bodies(step):
                self.scan(body, is_predicated or (isinstance(step, Branch) and not is_free))

    def _write(self, buffers: list[Buffer], by_host: bool) -> None:
        self.written.update(buffers)
        self.on_device.update(x for x in buffers if not (by_host and self._has(x)))

    def _has(self, buffer: Buffer) -> bool:
        if buffer.storage is Storage.TEMPORARY:
            return not buffer.shape and buffer not in self.on_device
        return buffer.storage not in (Storage.INPUT, Storage.OUTPUT)

    def _knows(self, view: View) -> bool:
        sizes = varying_in([view.offset, *(stride for _, stride in view.shifts)])
        return (
            self._has(view.buffer)
            and self.on_device.isdisjoint(map(of_atom, sizes))
            and all(self._knows(index) for index, _ in view.shifts)
        )
