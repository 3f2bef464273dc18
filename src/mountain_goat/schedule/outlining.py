"""From a group of nodes to a kernel and the operands to launch it with."""

from __future__ import annotations

from collections.abc import Container

from mountain_goat.ir.sizes import Shape, Size, bound_of, terms
from mountain_goat.schedule.kernels import (
    DEEPEST_UNSTORED_PRODUCT,
    Access,
    Apply,
    Factors,
    Form,
    Immediate,
    Instruction,
    Kernel,
    Product,
    Read,
    Reduction,
    Rounding,
    Store,
)
from mountain_goat.schedule.nodes import (
    Dedicated,
    Gather,
    Map,
    Move,
    Multiply,
    Node,
    Reduce,
    Round,
    Scatter,
)
from mountain_goat.schedule.steps import Address, Launch
from mountain_goat.schedule.views import Buffer, Storage, View, merge_axes


def launch(form: Form, shape: Shape, nodes: list[Node], stored: Container[Buffer]) -> Launch:
    """`nodes` are in order. Of what they compute, the buffers in `stored` are written."""
    draft = _KernelBuilder(len(shape), max(node.parts for node in nodes))
    if form is Form.PRODUCT:
        nodes.sort(key=lambda node: not isinstance(node.work, Multiply))
    for node in nodes:
        draft.add(node, node.target.buffer in stored)
    reduced = nodes[-1].reduced if form is Form.COLUMNS else ()
    return Launch(draft.kernel(form, shape, reduced), draft.operands, nodes)


class _KernelBuilder:
    def __init__(self, rank: int, parts: int) -> None:
        self.rank, self.parts = rank, parts
        self.operands: list[Address] = []
        self.accesses: list[Access] = []
        self.strides: list[Shape] = []
        self.body: list[Instruction] = []
        self.stores: list[Store] = []
        self.factors: Factors | None = None
        self.computed: dict[Buffer, int] = {}
        self.loaded: dict[View, int] = {}
        self.by_row = False

    def add(self, node: Node, store: bool) -> None:
        for earlier in node.prologue:
            self.add(earlier, False)
        target, inputs = node.target, node.inputs
        element = target.buffer.element
        match node.work:
            case Multiply() if node.has_blocks:
                self.multiply(node, None)
                value = self.emit(Product(element))
            case Multiply(one_pass=one_pass):
                depth = bound_of(node.shape[-1])
                deep = not isinstance(depth, int) or depth > DEEPEST_UNSTORED_PRODUCT
                self.multiply(node, target if store or (deep and not one_pass) else None)
                self.computed[target.buffer] = self.emit(Product(element))
                return
            case Scatter(spacing, adds):
                value, *rest = map(self.value, inputs)
                self.stores.append(Store(self.access(target), value, tuple(rest), spacing, adds))
                return
            case Gather(spacing):
                indices = tuple(map(self.value, inputs[1:]))
                value = self.emit(Read(element, self.access(inputs[0]), indices, spacing))
            case Move() | Dedicated():  # Its form of kernel does the work between load and store.
                value, *_ = map(self.value, inputs)
            case Round(format):
                value = self.emit(Rounding(element, format, (self.value(inputs[0]),)))
            case Map(primitive):
                value = self.emit(Apply(element, primitive, tuple(map(self.value, inputs))))
            case Reduce(kind):
                value = self.emit(Reduction(element, kind, tuple(map(self.value, inputs))))
        self.computed[target.buffer] = value
        self.by_row |= len(target.shape) < self.rank
        if store:
            strides = list(target.strides)
            for axis in node.reduced:
                strides.insert(axis, 0)
            self.stores.append(
                Store(self.access(target, tuple(strides)), value, adds=node.work == Move(True))
            )

    def multiply(self, node: Node, result: View | None) -> None:
        left, right = node.inputs
        self.factors = Factors(
            node.shape[-1],
            self.access(left, left.strides[:-1]),
            left.strides[-1],
            self.access(right, right.strides[:-1]),
            right.strides[-1],
            result and self.access(result),
            isinstance(node.work, Multiply) and node.work.may_round,
        )

    def emit(self, instruction: Instruction) -> int:
        self.body.append(instruction)
        return len(self.body) - 1

    def value(self, view: View) -> int:
        buffer = view.buffer
        value = self.computed.get(buffer, self.loaded.get(view))
        if value is None:
            if buffer.storage is Storage.LITERAL:
                instruction: Instruction = Immediate(buffer.element, buffer.data)
            else:
                instruction = Read(buffer.element, self.access(view))
            value = self.loaded[view] = self.emit(instruction)
        return value

    def access(self, view: View, strides: Shape | None = None) -> int:
        buffer, offset, operand = view.buffer, view.offset, None
        shifts = tuple([(self.access(index), stride) for index, stride in view.shifts])
        if buffer.storage is not Storage.COUNTING:
            # The constant part of an offset goes with the operand, so more kernels are alike.
            operand, constant = len(self.operands), _constant_part(offset)
            self.operands.append(Address(buffer, constant))
            offset = offset - constant
        strides = view.strides if strides is None else strides
        self.accesses.append(Access(operand, buffer.element, offset, shifts, buffer.format))
        self.strides.append(strides + (0,) * (self.rank - len(strides)))
        return len(self.accesses) - 1

    def kernel(self, form: Form, shape: Shape, reduced: tuple[int, ...]) -> Kernel:
        """Put the axes in the order that the form wants, and merge those that can be."""
        strides, rank, count = tuple(self.strides), len(shape), 0
        if form is Form.COLUMNS:
            kept = [axis for axis in range(rank) if axis not in reduced]
            inner = [kept.pop()] if rank - 1 in kept else []
            outer = _arranged(shape, strides, kept)
            middle = _arranged(shape, strides, list(reduced))
            last = _arranged(shape, strides, inner) if inner else _unit(strides)
            shape, strides, count = *_joined(outer, middle, last), len(middle[0])
        elif form is Form.PRODUCT:
            assert self.factors
            rows = _arranged(shape, strides, list(range(rank - 1)))
            if not rows[0] or rows[1][self.factors.right][-1] != 0:
                rows = _joined(rows, _unit(strides))
            shape, strides = _joined(rows, _arranged(shape, strides, [rank - 1]))
        elif not shape:
            shape, strides = _unit(strides)
        else:
            rowwise = self.by_row or form is not Form.ROWS
            shape, strides = merge_axes(shape, strides, (rank - 1,) if rowwise else ())
        accesses, body, stores = tuple(self.accesses), tuple(self.body), tuple(self.stores)
        return Kernel(form, shape, accesses, strides, body, stores, count, self.factors, self.parts)


_Axes = tuple[Shape, tuple[Shape, ...]]


def _arranged(shape: Shape, strides: tuple[Shape, ...], axes: list[int]) -> _Axes:
    picked = tuple([tuple([each[axis] for axis in axes]) for each in strides])
    return merge_axes(tuple([shape[axis] for axis in axes]), picked)


def _unit(strides: tuple[Shape, ...]) -> _Axes:
    return (1,), ((0,),) * len(strides)


def _joined(*parts: _Axes) -> _Axes:
    shapes, strides = zip(*parts)
    return sum(shapes, ()), tuple([sum(each, ()) for each in zip(*strides)])


def _constant_part(size: Size) -> int:
    return size if isinstance(size, int) else dict(terms(size)).get((), 0)
