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
from mountain_goat.transforms.unrolling import Unroller, uneven_loops, unroll_nested

_EXPANSIONS: dict[type[Op], Callable[[Cloner, Block, list[Value]], list[Value]]] = {
    control.Grad: differentiate.gradient,
    control.Jvp: tangents.directional_derivative,
    control.Vmap: batching.batched,
}
"""Each clones a body, with what the given cloner knows of the values around it."""


def expand(function: control.Function) -> control.Function:
    function = unroll_nested(function)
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
        cloner: Cloner = self
        drafts: list[Block] = []

        def redraft(by: Cloner) -> tuple[Cloner, Block]:
            with self.builder.region(Role.ROOT, list(map(by.type_of, body.args))) as draft:
                self.builder.finish(draft, by.block(body, draft.args))
            drafts.append(draft)
            return Cloner(self.builder), draft

        if any(type(inner) in _EXPANSIONS for inner in walk(body)):
            cloner, body = redraft(self)
        while isinstance(op, control.Grad) and (loops := uneven_loops(body)):
            cloner, body = redraft(Unroller(self.builder, loops).following(cloner))
        results = expansion(cloner, body, inputs)
        for draft in drafts:
            draft.drop_all_references()
        return results


class _Unwrapper(Cloner):
    def operation(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, control.Transform):
            return super().operation(op)
        with self.builder.without_reuse():
            return self.block(op.body.block, self.all(op.inputs))
