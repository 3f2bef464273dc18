"""Partitioning a plan into the host's steps and the CUDA graphs that it replays.

The host's steps need a kernel's result only through a `Download`, so in straight-line code they all
come first. Each host scalar that a kernel needs is staged at the kernel's place in the order, and
reaches the device in the graph's *mailbox*. So one graph serves every trip of a loop.
"""

from __future__ import annotations

from dataclasses import replace

from mountain_goat.abi import requests
from mountain_goat.ir.sizes import Shape, Size, varying_in
from mountain_goat.ir.types import BOOL, INT
from mountain_goat.schedule.gpu.batching import batched
from mountain_goat.schedule.gpu.bundling import bundled
from mountain_goat.schedule.gpu.placement import can_be_predicated, is_plain_check
from mountain_goat.schedule.gpu.sharing import shareable
from mountain_goat.schedule.kernels import Form, Kernel, generalised
from mountain_goat.schedule.nodes import Map, Move, Node, Work
from mountain_goat.schedule.outlining import launch
from mountain_goat.schedule.steps import (
    Address,
    Bind,
    Branch,
    Call,
    Dispatch,
    Download,
    Graph,
    Launch,
    Loop,
    Parallel,
    Stage,
    Step,
    outline,
    touched,
)
from mountain_goat.schedule.views import Buffer, Storage, View

_MOST_SKIPPED = 64
"""The most launches to predicate. Skipping more is slower than downloading the condition."""
_MOST_REPEATED = 4
"""The most launches to repeat in a graph that runs only before a failure."""


def make_graphs(steps: list[Step], sizes_on_device: set[Size], optimise: bool) -> list[Step]:
    cells = {size: Address(Buffer(INT, ())) for size in sizes_on_device}
    return _Block(cells, optimise).of(steps)


def is_on_host(address: Address) -> bool:
    return address.buffer.storage in (Storage.HOST, Storage.SIZE, Storage.CONSTANT)


class _Block:
    def __init__(self, cells: dict[Size, Address], optimise: bool) -> None:
        """`cells` holds each size that only the device knows."""
        self._cells, self._optimise = cells, optimise
        self._done: list[Step] = []
        self._waiting: list[Dispatch] = []
        self._mailbox = Buffer(INT, (0,))
        self._staged: dict[object, Address] = {}
        self._count = 0

    def of(self, steps: list[Step]) -> list[Step]:
        for step in steps:
            self._add(step)
        self._flush()
        return self._done

    def _inner(self, steps: list[Step]) -> list[Step]:
        return _Block(self._cells, self._optimise).of(steps)

    def _add(self, step: Step) -> None:
        if self._runs_on_host(step):
            # An earlier check must be able to fail before a later one does, or a loop never ends.
            if any(isinstance(x, Call | Loop) for x in outline([step])):
                step = self._after_checks(step)
            self._done.append(step)
            self._forget(step)
        elif isinstance(step, Branch) and not self._is_worth_predicating(step):
            self._flush()
            condition = self._downloaded(step.condition)
            self._done.append(
                Branch(condition, self._inner(step.then), self._inner(step.otherwise))
            )
        elif isinstance(step, Loop):
            self._flush()
            inner = _Block(self._cells, self._optimise)
            inner.of(step.body)
            step.limit = (self if step.counter else inner)._downloaded(step.limit)
            step.body = inner._done
            self._done.append(step)
        elif isinstance(step, Call) and (is_on_host_check(step) or not is_plain_check(step)):
            self._flush()
            sizes = (size for each in (*step.inputs, *step.outputs) for size in each.shape)
            for size in filter(self._cells.__contains__, dict.fromkeys(sizes)):
                self._done.append(Bind(size, self._downloaded(self._cells[size])))
            if isinstance(step.request, requests.Check):
                condition = self._downloaded(step.inputs[0].address)
                step.inputs[0] = step.inputs[0]._replace(address=condition)
            self._done.append(step)
        else:
            self._dispatch(step, None)

    def _runs_on_host(self, step: Step) -> bool:
        """Whether the step needs no device, and has no effect other than a failed check."""
        return all(
            not (isinstance(x, Bind) and x.size in self._cells)
            and not (isinstance(x, Call) and not isinstance(x.request, requests.Check))
            and not isinstance(x, Parallel)
            and all(is_on_host(Address(buffer)) for buffer in touched(x))
            for x in outline([step])
        )

    def _after_checks(self, step: Step) -> Step:
        """Queue the device's checks before the host takes this step. If it is a check itself, and
        they come early in the graph, that need happen only when it is about to fail."""
        checks = (i for i, x in enumerate(self._waiting, 1) if not isinstance(x.members[0], Launch))
        count = max(checks, default=0)
        if 0 < count <= _MOST_REPEATED and isinstance(step, Call) and self._optimise:
            first = (
                replace(x, members=[*x.members], operands=[*x.operands])
                for x in self._waiting[:count]
            )
            return Branch(step.inputs[0].address, [], [Graph([*first], self._mailbox), step])
        if count:
            self._flush()
        return step

    def _is_worth_predicating(self, step: Branch) -> bool:
        if is_on_host(step.condition) or not can_be_predicated(step):
            return False
        trial = _Block(self._cells, self._optimise)
        trial._dispatch(step, None)
        return len(batched(trial._waiting)) <= _MOST_SKIPPED

    def _dispatch(self, step: Step, predicate: Address | None) -> None:
        if isinstance(step, Branch):
            chosen, other = self._predicates(step.condition, predicate)
            for body, own in ((step.then, chosen), (step.otherwise, other)):
                for inner in body:
                    self._dispatch(inner, own)
            return
        if isinstance(step, Bind):
            step = _scalar_kernel(Move(), self._cells[step.size].buffer, step.source)
        kernel: Kernel | None = None
        given: Shape = ()
        if isinstance(step, Launch):
            kernel, operands, lengths = shareable(step)
            kernel, given = generalised(kernel)
            operands += (lengths.get(size) or self._size(size) for size in given)
        elif isinstance(step, Parallel):
            operands = [*map(Address, touched(step)), *map(self._size, step.sizes)]
        else:
            assert isinstance(step, Call)
            operands = [each.address for each in step.inputs]
        sent = list(map(self._sent, operands))
        bounds = tuple(x.arguments[1] for x in varying_in(given))
        self._waiting.append(Dispatch([step], [sent], predicate, kernel, bounds))

    def _predicates(self, condition: Address, outer: Address | None) -> list[Address]:
        """Whether each side runs. They are copies, since a side may overwrite the condition."""
        sides = []
        for work in (Move(), Map("not")):
            side = Address(Buffer(BOOL, ()))
            self._dispatch(_scalar_kernel(work, side.buffer, condition), None)
            if outer:
                self._dispatch(_scalar_kernel(Map("and"), side.buffer, side, outer), None)
            sides.append(side)
        return sides

    def _size(self, size: Size) -> Address:
        return self._cells.get(size) or Address(Buffer(INT, (), None, Storage.SIZE, size))

    def _sent(self, address: Address) -> Address:
        buffer = address.buffer.home
        if buffer.storage not in (Storage.HOST, Storage.SIZE):
            return address
        key = buffer.data if buffer.storage is Storage.SIZE else buffer
        if key not in self._staged:
            self._done.append(Stage(address, self._count))
            self._staged[key] = Address(self._mailbox, self._count)
            self._count += 1
        return self._staged[key]

    def _forget(self, step: Step) -> None:
        """Invalidate the staged scalars that this step may change."""
        for inner in outline([step]):
            changed = [inner.size] if isinstance(inner, Bind) else [x.home for x in touched(inner)]
            for key in changed:
                self._staged.pop(key, None)

    def _downloaded(self, address: Address) -> Address:
        if is_on_host(address):
            return address
        target = Address(Buffer(address.buffer.element, (), storage=Storage.HOST))
        self._done.append(Download(target, address))
        return target

    def _flush(self) -> None:
        if self._waiting:
            self._mailbox.shape = (self._count,)
            body = bundled(batched(self._waiting)) if self._optimise else self._waiting
            self._done.append(Graph(list(body), self._mailbox))
        self._waiting, self._mailbox, self._staged, self._count = [], Buffer(INT, (0,)), {}, 0


def is_on_host_check(call: Call) -> bool:
    return bool(call.inputs) and is_on_host(call.inputs[0].address)


def _scalar_kernel(work: Work, target: Buffer, *sources: Address) -> Launch:
    inputs = [View(buffer, (), (), offset) for buffer, offset in sources]
    return launch(Form.ROWS, (), [Node(work, (), inputs, target.view(), None)], [target])
