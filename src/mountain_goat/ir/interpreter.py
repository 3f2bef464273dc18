"""The meaning of the IR, in NumPy. It is the oracle for the back ends, and never the fast path."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import elementwise, sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.operation import Op, operations
from mountain_goat.ir.types import BOOL, INT, Array, Element, Value, element_of, shape_of

Serve = Callable[[dict[str, Any], list[Array]], None]
"""Answers a host request, given its inputs followed by the outputs to fill."""


class Interpreter:
    def __init__(self, symbols: Mapping[str, int], serve: Serve) -> None:
        self.symbols = symbols
        self.serve = serve
        self.values: dict[Value, Array] = {}

    def call(self, function: control.Function, arguments: Sequence[Array] = ()) -> list[Array]:
        with np.errstate(all="ignore"):
            return self.block(function.body.block, arguments)

    def block(self, block: Block, arguments: Sequence[Array] = ()) -> list[Array]:
        self.values.update(zip(block.args, arguments))
        for op in operations(block)[:-1]:
            operands = [self.values[operand] for operand in op.operands]
            self.values.update(zip(op.results, self.operation(op, operands)))
        return [self.values[value] for value in control.yielded(block)]

    def shape(self, value: Value) -> tuple[int, ...]:
        return tuple(sizes.evaluate(size, self.symbols) for size in shape_of(value))

    def operation(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        match op:
            case ops.TensorOp():
                return [np.asarray(self.tensor_operation(op, operands), element_of(op.result))]
            case control.Check() if operands[0]:
                return []
            case control.Host():
                outputs = [np.empty(self.shape(out), element_of(out)) for out in op.outputs]
                self.serve(op.request, [*operands, *outputs])
                return outputs
            case control.If():
                return self.block(op.regions[0 if operands[0] else 1].block)
            case control.For():
                trips, *state = operands
                for counter in range(trips):
                    state = self.block(op.body.block, [np.array(counter), *state])
                return state
            case control.While():
                again, state = np.array(True), operands
                while again:
                    again, *state = self.block(op.body.block, state)
                return state
        raise AssertionError(f"{op.name} has no NumPy meaning")

    def tensor_operation(self, op: ops.TensorOp, operands: list[Array]) -> Any:
        element, shape = element_of(op.result), self.shape(op.result)
        match op:
            case ops.Constant():
                return op.array
            case ops.SizeOf():
                return (sizes.evaluate(op.value.data, self.symbols) + 2**63) % 2**64 - 2**63
            case ops.Iota():
                return np.arange(shape[0])
            case ops.Elementwise():
                return elementwise.apply(op.primitive, element, *operands)
            case ops.Broadcast():
                return np.broadcast_to(operands[0], shape)
            case ops.Reshape():
                return operands[0].reshape(shape)
            case ops.Transpose():
                return operands[0].transpose(op.order)
            case ops.Slice():
                return operands[0][_box(op, operands[1:], shape)]
            case ops.Update():
                result = operands[0].copy()
                result[_box(op, operands[2:], operands[1].shape)] = operands[1]
                return result
            case ops.Gather():
                return operands[0][tuple(operands[1:])]
            case ops.Scatter():
                result = _wide(operands[0]).copy()
                if op.kind.data == "add":
                    np.add.at(result, tuple(operands[2:]), operands[1])
                else:
                    for at in np.ndindex(operands[2].shape):
                        result[tuple(index[at] for index in operands[2:])] = operands[1][at]
                return result
            case ops.Concat():
                return np.concatenate(operands, op.axis)
            case ops.Reduce():
                kind = op.kind.data
                function = {"sum": np.add, "max": np.maximum, "min": np.minimum}[kind]
                start = identity(kind, element)
                return function.reduce(_wide(operands[0]), op.axes, keepdims=True, initial=start)
            case ops.Matmul():
                return _wide(operands[0]) @ _wide(operands[1])
            case ops.Cumsum():
                return np.cumsum(_wide(operands[0]), -1)
            case ops.Argsort():
                return np.argsort(operands[0], -1, stable=True)
        raise AssertionError(f"{op.name} has no NumPy meaning")


def identity(kind: str, element: Element) -> float:
    """What a reduction gives for no elements."""
    if kind not in ("max", "min"):
        return 0
    low, high = {BOOL: (False, True), INT: (-(2**63), 2**63 - 1)}.get(element, (-np.inf, np.inf))
    return low if kind == "max" else high


def _wide(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def _box(op: ops.Window, starts: list[Array], shape: tuple[int, ...]) -> tuple[Array, ...]:
    axes = zip(starts, op.steps.get_values(), shape)
    return np.ix_(*(start + step * np.arange(length) for start, step, length in axes))
