"""Replacing each `Transform` with ordinary operations, innermost first.

So a transformation only ever meets plain IR, and nested ones cannot confuse their arguments. The
two that matter only to a backward pass stay until no other is left.
"""

from collections.abc import Callable, Sequence

from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir.blocks import Role
from mountain_goat.ir.cloning import Cloner, clone_function
from mountain_goat.ir.operation import Op, walk
from mountain_goat.ir.types import Value
from mountain_goat.transforms import batching, differentiate, tangents

_EXPANSIONS: dict[type[Op], Callable[[Cloner, Block, list[Value]], list[Value]]] = {
    control.Grad: differentiate.gradient,
    control.Jvp: tangents.directional_derivative,
    control.Vmap: batching.batched,
}
"""Each clones a body, with what the given cloner knows of the values around it."""


def expand(function: control.Function) -> control.Function:
    kinds = {type(op) for op in walk(function.body.block)}
    if kinds & _EXPANSIONS.keys():
        function = clone_function(function, _Expander)
    if kinds & {control.Checkpoint, control.CustomGrad, control.ExactGrad}:
        function = clone_function(function, _Unwrapper)
    return function


class _Expander(Cloner):
    def operation(self, op: Op) -> Sequence[Value]:
        if type(op) not in _EXPANSIONS:
            return super().operation(op)
        expansion, body, inputs = _EXPANSIONS[type(op)], op.regions[0].block, self.all(op.operands)
        if not any(type(inner) in _EXPANSIONS for inner in walk(body)):
            return expansion(self, body, inputs)
        with self.builder.region(Role.ROOT, list(map(self.type_of, body.args))) as plain:
            self.builder.finish(plain, self.block(body, plain.args))
        results = expansion(Cloner(self.builder), plain, inputs)
        plain.drop_all_references()
        return results


class _Unwrapper(Cloner):
    def operation(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, control.Transform):
            return super().operation(op)
        with self.builder.without_reuse():
            return self.block(op.body.block, self.all(op.inputs))
