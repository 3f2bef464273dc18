"""The meaning of the IR, in NumPy. It is the oracle for the back ends, and never the fast path."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block

from mountain_goat.abi.requests import Request
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.operation import Op, operations
from mountain_goat.ir.types import Array, Value, element_of, shape_of

Serve = Callable[[Request, list[Array]], None]
"""Answers a host request, given its inputs followed by the outputs to fill."""


class Interpreter:
    def __init__(self, symbols: Mapping[str, int], serve: Serve) -> None:
        self.symbols = dict(symbols)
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
            case ops.BindSize():
                self.symbols[str(op.value.data)] = int(operands[0])
                return operands
            case ops.TensorOp():
                settings = {name: self._evaluated(each) for name, each in op.settings.items()}
                return [np.asarray(op.meaning(*operands, **settings), element_of(op.result))]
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
            case control.ForEach():
                state = operands[: len(op.initial)]
                for block, takes, results in op.trips():
                    gives = self.block(block, [*state, *(self.values[x] for x in takes)])
                    self.values.update(zip(results, gives[len(state) :]))
                    state = gives[: len(state)]
                return [*state, *(self.values[x] for x in op.outputs[len(state) :])]
            case control.Tabulate():
                stacks = [np.empty(self.shape(out), element_of(out)) for out in op.outputs]
                for index in np.ndindex(*map(int, operands)):
                    items = self.block(op.body.block, list(map(np.array, index)))
                    for stack, item in zip(stacks, items):
                        stack[index] = item
                return stacks
            case control.While():
                again, state = np.array(True), operands
                while again:
                    again, *state = self.block(op.body.block, state)
                return state
        raise AssertionError(f"{op.name} has no NumPy meaning")

    def _evaluated(self, setting: Any) -> Any:
        return sizes.within(setting, lambda size: sizes.evaluate(size, self.symbols))
