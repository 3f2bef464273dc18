"""Running a step table on a GPU.

The arena stays on the device. The host follows the loops and branches, and each unbroken run of
launches and checks in a loop becomes one graph. It waits for the device only to read a condition, a
trip count, or what a request needs; and only then does it learn of a failed check.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from mountain_goat.codegen import abi
from mountain_goat.codegen.abi import Slot, resolve
from mountain_goat.diagnostics import RunError
from mountain_goat.formats import dtype_of
from mountain_goat.runtime.cuda import Launch, Queue
from mountain_goat.runtime.formatting import Array, amount
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.native import Native, out_of_memory, start_slots

Action = Callable[[], object]

_TRIPS_IN_FLIGHT = 64
"""How far the host may run ahead, which bounds how long Ctrl-C and a failure go unnoticed."""


class GpuWorkspace:
    def __init__(self, native: Native, host: Host, symbols: Mapping[str, int]) -> None:
        self._artifact = artifact = native.artifact
        self._native, self.host, self._symbols = native, host, symbols
        self._varies = False
        self._queue = queue = Queue(artifact.ptx)
        self._slots = start_slots(artifact, symbols)
        self.slots = slots = self._slots.data
        size = native.prepare(self._slots.ctypes.data)
        try:
            if size < 0:
                raise MemoryError
            slots[Slot.ARENA], slots[Slot.IMAGE] = map(queue.allocate, (size, len(artifact.image)))
            self._frame = queue.allocate(self._slots.nbytes)
        except MemoryError:
            raise out_of_memory(artifact, slots, size, "GPU memory") from None
        native.prepare(self._slots.ctypes.data)
        slots[Slot.FRAME] = self._frame
        queue.upload(slots[Slot.IMAGE], np.frombuffer(artifact.image, np.uint8))
        self._table: list[int] = np.frombuffer(
            artifact.image, np.int64, slots[Slot.TABLE_WORDS]
        ).tolist()
        self._steps = self._translate(0, len(self._table), depth=0)

    def resize(self, symbols: Mapping[str, int]) -> GpuWorkspace:
        """Its graphs hold their grids' sizes, so other sizes take a new workspace."""
        return self if symbols == self._symbols else GpuWorkspace(self._native, self.host, symbols)

    def run(self, tensors: Sequence[Array] = ()) -> None:
        """Takes the inputs and then the outputs, all dense."""
        queue, slots, artifact = self._queue, self.slots, self._artifact
        inputs, outputs = tensors[: len(artifact.inputs)], tensors[len(artifact.inputs) :]
        queue.enter()
        for slot, array in zip([*artifact.inputs, *artifact.outputs], tensors):
            try:
                slots[slot] = slots[slot] or queue.allocate(array.nbytes)
            except MemoryError:
                raise RunError(
                    f"out of GPU memory for a tensor of {amount(array.nbytes)}"
                ) from None
        for slot, array in zip(artifact.inputs, inputs):
            queue.upload(slots[slot], array)
        queue.upload(self._frame, self._slots)
        _perform(self._steps)
        self._catch_up()
        for slot, array in zip(artifact.outputs, outputs):
            queue.download(slots[slot], array)

    def _translate(
        self, at: int, end: int, depth: int, first: Sequence[Launch] = ()
    ) -> list[Action]:
        """The records from `at` up to `end`, which are inside `depth` loops, as things to do."""
        table, queue = self._table, self._queue
        actions: list[Action] = []
        pending = list(first)

        def flush() -> None:
            replays = depth and len(pending) > 1
            actions.extend(
                [queue.record(pending)] if replays else [partial(queue.launch, x) for x in pending]
            )
            pending.clear()

        while at < end:
            record, rest, following = abi.decode(table, at)
            if isinstance(record, abi.Launch):
                if (blocks := resolve(self.slots, record.units)) > 0:
                    pending.append(self._launch(f"kernel{table[at]}", rest, blocks))
            elif isinstance(record, abi.Check | abi.Bind):
                self._varies |= isinstance(record, abi.Bind)
                pending.append(self._launch(type(record).__name__.lower(), at))
            else:
                flush()
                actions.append(self._control(at, depth))
            at = following
        flush()
        return actions

    def _launch(self, name: str, words: int, blocks: int = 1) -> Launch:
        parameters = self._frame, self.slots[Slot.IMAGE] + words * 8
        return Launch(self._queue.function(name), blocks, parameters)

    def _control(self, at: int, depth: int) -> Action:
        record, rest, end = abi.decode(self._table, at)
        match record:
            case abi.If(condition, length):
                then = self._translate(rest, rest + length, depth)
                otherwise = self._translate(rest + length, end, depth)
                return lambda: _perform(then if self._read(condition, "bool") else otherwise)
            case abi.While(flag):
                return partial(self._repeat, flag, self._translate(rest, end, depth + 1))
            case abi.For(trips, _, label):
                place = None if depth else self._artifact.loops[label - 1]
                body = self._translate(rest, end, depth + 1, [self._launch("count", at)])
                return partial(self._count, trips, self._launch("restart", at), place, body)
        assert isinstance(record, abi.Call)
        return partial(self._call, record.request)

    def _call(self, request: int) -> None:
        self._catch_up()
        self._serve(request)

    def _count(self, limit: int, restart: Launch, place: str | None, body: list[Action]) -> None:
        trips = self._read(limit, "int64")
        self._queue.launch(restart)
        for trip in range(trips):
            _perform(body)
            if (trip + 1) % _TRIPS_IN_FLIGHT == 0:
                self._catch_up()
            if place:
                self.host.console.progress(place, trip, trips)

    def _repeat(self, flag: int, body: list[Action]) -> None:
        _perform(body)
        while self._read(flag, "bool"):
            _perform(body)

    def _fetch(self, address: int, element: str) -> int:
        value = np.empty((), element)
        self._queue.download(address, value)
        return int(value)

    def _read(self, word: int, element: str) -> int:
        self._catch_up()
        return self._fetch(resolve(self.slots, word), element)

    def _catch_up(self) -> None:
        """Wait for the device, and raise the error of any check that failed there."""
        if failed := self._fetch(self._frame + Slot.REQUEST * 8, "int64"):
            self._serve(failed - 1)

    def _serve(self, number: int) -> None:
        request, operands, given = self._artifact.calls[number]
        frame = self._slots.copy()
        if self._varies:
            self._queue.download(self._frame, frame)
        shapes = [[resolve(frame.data, word) for word in operand.shape] for operand in operands]
        arrays = [
            np.empty(shape, dtype_of(operand.element)) for shape, operand in zip(shapes, operands)
        ]
        places = [(resolve(self.slots, x.address), array) for x, array in zip(operands, arrays)]
        for place in places[:given]:
            self._queue.download(*place)
        self.host.serve(request, arrays)
        for place in places[given:]:
            self._queue.upload(*place)


def _perform(actions: list[Action]) -> None:
    for action in actions:
        action()
