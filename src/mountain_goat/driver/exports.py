"""A program's defs as functions of their own, for callers in Python and in C.

The top-level values that defs use are computed once, by a function made for that, and are then
passed to each def as hidden arguments. So is the random stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mountain_goat.elaborate import coerce
from mountain_goat.elaborate.program import Program
from mountain_goat.elaborate.values import (
    Closure,
    Figure,
    Flexible,
    Gradient,
    Meaning,
    Namespace,
    Scope,
    Tensor,
    Text,
    Variable,
    leaves,
    tensors_in,
)
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.copying import Copier, captured
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import Op, walk
from mountain_goat.ir.types import INT, Type, Value, type_of
from mountain_goat.transforms.dead_code import Liveness

_SOURCES = ops.Constant | ops.SizeOf | ops.Iota


@dataclass
class Export:
    function: control.Function
    """Takes the caller's tensors, then `bindings`, then the stream's two ints if it `draws`.
    Gives the tensors in `result`, then the stream."""
    result: Meaning
    bindings: list[int]
    """Positions among the results of `Exports.bindings`."""
    draws: bool


class Exports:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.defs = {
            n: f for n, f in program.scope.functions.items() if isinstance(f, Closure | Gradient)
        }
        used = _values_used(list(self.defs.values()), set())
        self.shared = list(dict.fromkeys(v for v in used if not isinstance(v.owner, _SOURCES)))
        program.builder.finish(program.builder.root, self.shared)
        state = [size_of(value) for value in tensors_in(program.context.stream.value)]
        self.stream = (
            [n for n in state if isinstance(n, int)]
            if all(isinstance(n, int) for n in state)
            else [0, 0]
        )
        """Where the top level leaves the random stream, if that is known without running it."""

    def bindings(self) -> control.Function:
        """The top level, cut down to what gives the values that defs use."""
        root, builder = self.program.builder.root, Builder()
        results = _Quiet(builder, Liveness(root, self.shared, [])).block(root)
        return builder.function("bindings", results)

    def export(
        self,
        name: str,
        types: Sequence[Type],
        arguments: Callable[[Iterator[Value]], tuple[list[Meaning], dict[str, Meaning]]],
    ) -> Export:
        """`arguments` arranges tensors of these types as positional and named arguments."""
        program, function = self.program, self.defs[name]
        inner: Meaning = function
        while isinstance(inner, Gradient):
            inner = inner.of
        with program.builder.scratch([*types, Type(INT), Type(INT)]) as block:
            program.context.at(
                inner.definition.span if isinstance(inner, Closure) else program.statements[0].span
            )
            *given, key, drawn = block.args
            program.context.stream.value = before = (key, drawn)
            result = coerce.solid(
                program.context, program.context.call(function, *arguments(iter(given)))
            )
            draws = program.context.stream.value is not before
            program.builder.finish(
                block, tensors_in((result, program.context.stream.value if draws else ()))
            )

            outside = _ancestors(captured([block]), self.shared)
            hidden = [value for value in self.shared if value in outside]
            inputs = [*given, *hidden, *(before if draws else ())]
            builder = Builder([type_of(value) for value in inputs])
            copier = Copier(builder)
            copier.mapping.update(zip(inputs, builder.root.args))
            copier.bring(outside)
            made = builder.function(name, copier.block(block))
        return Export(made, result, [self.shared.index(value) for value in hidden], draws)


def _values_used(meanings: list[Meaning], seen: set[Scope]) -> Iterator[Value]:
    for leaf in leaves(tuple(meanings)):
        match leaf:
            case Tensor():
                yield leaf
            case Flexible():
                yield leaf.real
            case Text():
                yield from (part.value for part in leaf.parts if isinstance(part, Figure))
            case Gradient():
                yield from _values_used([leaf.of], seen)
            case Closure() if leaf.scope not in seen:
                seen.add(leaf.scope)
                yield from _values_used(list(_mentioned(leaf)), seen)


def _mentioned(closure: Closure) -> Iterator[Meaning]:
    """What a def captured, and the members of modules that it may name."""
    fields = sorted(closure.definition.mentions.fields)
    for member in (*closure.scope.values.values(), *closure.scope.functions.values()):
        if isinstance(member, Namespace):
            for names in (member.scope.values, member.scope.functions):
                yield from (x for n in fields if not isinstance(x := names.get(n), Variable))
        elif not isinstance(member, Variable):
            yield member


def _ancestors(values: list[Value], boundary: list[Value]) -> dict[Value, None]:
    """`values` and what they are computed from, back to `boundary`, each after its operands."""
    found: dict[Value, None] = {}
    stops = set(boundary)

    def visit(value: Value) -> None:
        if value not in found:
            if value not in stops and isinstance(op := value.owner, Op):
                for operand in op.operands:
                    visit(operand)
            found[value] = None

    for value in values:
        visit(value)
    return found


class _Quiet(Copier):
    """Leaves out each effect, but for the reads and the checks that live values rely on."""

    def __init__(self, builder: Builder, live: Liveness) -> None:
        super().__init__(builder)
        self.live = live

    def operation(self, op: Op) -> Sequence[Value]:
        is_effect = isinstance(op, control.Host) or bool(op.regions)
        if is_effect and op not in self.live.operations and not self._guards(op):
            return [self.builder.like(0, result) for result in op.results]
        return super().operation(op)

    def _guards(self, op: Op) -> bool:
        """Whether `op` is a check that looks only at live values and sizes."""
        if not isinstance(op, control.Check):
            return False
        sources = _ancestors([op.inputs[0]], list(self.live.values))
        live = [
            v for v in sources if v in self.live.values and not isinstance(v.owner, ops.Constant)
        ]
        others = [value.owner for value in sources if value not in self.live.values]
        cheap = _SOURCES | ops.Elementwise | ops.Reduce | ops.Reshape | ops.Broadcast
        about_sizes = any(isinstance(owner, ops.SizeOf) for owner in others)
        return (bool(live) or about_sizes) and all(isinstance(owner, cheap) for owner in others)


def has_unplanned_history(function: control.Function) -> bool:
    """Whether a gradient goes through a loop whose count is no size, which takes quadratic time."""
    gradients = (op for op in walk(function.body.block) if isinstance(op, control.Grad))
    inside = (op for gradient in gradients for op in walk(gradient.body.block))
    return any(isinstance(op, control.For) and size_of(op.trips) is None for op in inside)
