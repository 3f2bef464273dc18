"""A program's defs as functions of their own, for callers in Python and in C.

The top-level values that defs use are computed once, by a function made for that, and are then
passed to each def as hidden arguments. So is the random stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from mountain_goat.abi.requests import Load, ReadBytes
from mountain_goat.elaborate import coerce
from mountain_goat.elaborate.program import Program
from mountain_goat.elaborate.values import (
    Closure,
    Derived,
    Figure,
    Flexible,
    Lines,
    Meaning,
    Namespace,
    Reference,
    Scope,
    Tensor,
    Text,
    Variable,
    leaves,
    tensors_in,
)
from mountain_goat.formats import BAND
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner, binders, captured, varying_sizes
from mountain_goat.ir.known import size_of
from mountain_goat.ir.liveness import Liveness
from mountain_goat.ir.operation import Op, operations, walk
from mountain_goat.ir.types import INT, Type, Value, shape_of, type_of

_SOURCES = ops.Constant | ops.SizeOf | ops.Iota


@dataclass
class Export:
    function: control.Function
    """Takes the caller's tensors, then `bindings`, then the stream's two ints if it `draws`.
    Gives the new values of its var arguments, the tensors in `result`, and then the stream."""
    result: Meaning
    bindings: list[int]
    """Positions among the results of `Exports.bindings`."""
    draws: bool
    types: list[Type]
    """The types of its results, without the var arguments."""


class Exports:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.defs = {
            n: f for n, f in program.scope.functions.items() if isinstance(f, Closure | Derived)
        }
        self.values = {
            name: x.value if isinstance(x, Variable) else x
            for name, x in program.scope.values.items()
        }
        root = program.builder.root
        used = list(_values_used(list(self.defs.values()), set()))
        reads = [op for op in operations(root) if isinstance(op, control.Read)]
        self._files = {
            op.outputs[-1]: op.request.path
            for op in reads
            if isinstance(op.request, ReadBytes | Load) and op.outputs
        }
        used += self._measured(Liveness(root, used, []).values)
        self._binders = binders(root)
        used += (self._binders[size].input for size in varying_sizes(used))
        self.shared = list(dict.fromkeys(v for v in used if not isinstance(v.owner, _SOURCES)))
        program.builder.finish(root, self.shared)
        self._stream = tensors_in(program.context.stream.value)
        state = [n for n in map(size_of, self._stream) if isinstance(n, int)]
        self.stream = state if len(state) == len(self._stream) else None
        """Where the top level leaves the random stream, if that is known without running it."""

    def _measured(self, values: Iterable[Value]) -> list[Value]:
        """The files whose lengths these values depend on. A length is known before its file is
        read, but only reading it says whether the file is there."""
        extents = [size for value in values for size in (size_of(value) or 0, *shape_of(value))]
        names = {atom.text for size in extents for atom in sizes.atoms(size)}
        paths = {path for n, (_, path) in self.program.interface.lengths.items() if n in names}
        return [value for value, path in self._files.items() if path in paths]

    def bindings(self, performs: bool = False) -> control.Function:
        builder, root = Builder(), self.program.builder.root
        values = Cloner(builder).block(root) if performs else self._computed(builder, self.shared)
        pairs = zip(values, map(_shared_type, self.shared))
        results = [x if type.narrow else builder.widened(x) for x, type in pairs]
        return builder.function("main" if performs else "bindings", results)

    def first_stream(self) -> control.Function:
        builder = Builder()
        return builder.function("stream", self._computed(builder, self._stream))

    def value(self, meaning: Meaning) -> control.Function:
        builder = Builder()
        values = self._computed(builder, _shown(meaning))
        return builder.function("value", list(map(builder.widened, values)))

    def _computed(self, builder: Builder, values: list[Value]) -> list[Value]:
        """Copy the top level, cut down to what gives these values."""
        root = self.program.builder.root
        live = Liveness(root, values + self._measured(Liveness(root, values, []).values), [])
        cloner = _EffectFreeCloner(builder, live, set(self.program.context.findings.checks))
        cloner.block(root)
        return cloner.all(values)

    def export(
        self,
        name: str,
        types: Sequence[Type],
        arguments: Callable[[Iterator[Value]], tuple[list[Meaning], dict[str, Meaning]]],
        gives_text: bool = False,
        keeps_formats: bool = False,
        derived: Closure | Derived | None = None,
    ) -> Export:
        """`arguments` arranges tensors of these types as positional and named arguments. With
        `gives_text`, the tensors inside the result's strings are results too. `derived` takes the
        place of the def."""
        program, context, function = self.program, self.program.context, derived or self.defs[name]
        inner: Meaning = function
        while isinstance(inner, Derived):
            inner = inner.of
        with program.builder.scratch([*types, Type(INT), Type(INT)]) as block:
            context.at(
                inner.definition.span if isinstance(inner, Closure) else program.statements[0].span
            )
            *given, key, drawn = cast(list[Value], block.args)
            context.stream.value = before = (key, drawn)
            positional, named = arguments(iter(given))
            lent = [x for x in (*positional, *named.values()) if isinstance(x, Reference)]
            result = coerce.concrete(context, context.call(function, positional, named))
            old_values = tensors_in(tuple(x.value for x in lent))
            pairs = zip(old_values, tensors_in(tuple(x.variable.value for x in lent)))
            updated = {given.index(old): new for old, new in pairs if new is not old}
            draws = context.stream.value is not before
            gives = _shown(result) if gives_text else tensors_in(result)
            gives += tensors_in(context.stream.value) if draws else ()
            program.builder.finish(block, [*updated.values(), *gives])

            used = list(_ancestors(captured([block]), self.shared))
            varying = varying_sizes([*used, *(x for op in walk(block) for x in op.results)])
            cuts = [op.result for size, op in self._binders.items() if size in varying]
            outside = _ancestors(cuts + used, self.shared)
            needed = {*outside, *self._measured(_values_used([function], set()))}
            hidden = [value for value in self.shared if value in needed]
            stream = before if draws else ()
            inputs = [*given, *hidden, *stream]
            builder = Builder([*types, *map(_shared_type, hidden), *map(type_of, stream)])
            cloner = Cloner(builder)
            cloner.mapping.update(zip(inputs, builder.root.args))
            cloner.bring(outside)
            results = cloner.block(block)
            kept = [x if keeps_formats and _can_be_kept(x) else x.wide for x in map(type_of, gives)]
            for index, type in enumerate(kept, len(updated)):
                results[index] = results[index] if type.narrow else builder.widened(results[index])
            made = builder.function(name, results, list(updated))
        return Export(made, result, [self.shared.index(value) for value in hidden], draws, kept)


def _can_be_kept(type: Type) -> bool:
    """Whether a `Kept` can hold this in its narrow format. A quantised tensor needs a static shape,
    since its padded rows of blocks do not tell it."""
    return type.format is not None and (type.format.block == 1 or type.is_static)


def _shared_type(shared: Value) -> Type:
    """The type in which a top-level value is passed to the defs. In C it may get only the wide
    tensor's memory, so a quantised one with fewer rows than a band is passed wide."""
    type = type_of(shared)
    rows = sizes.product(type.shape[:-1])
    fills_a_band = isinstance(rows, int) and rows >= BAND
    return type.wide if type.format and type.format.block > 1 and not fills_a_band else type


def _shown(meaning: Meaning) -> list[Value]:
    """The tensors in `meaning`, including those interpolated into its strings."""
    data: list[Meaning] = [x for x in leaves(meaning) if isinstance(x, Tensor | Flexible | Text)]
    return list(_values_used(data, set()))


def _values_used(meanings: list[Meaning], seen: set[Scope]) -> Iterator[Value]:
    for leaf in leaves(tuple(meanings)):
        match leaf:
            case Tensor():
                yield leaf
            case Flexible():
                yield leaf.real
            case Text():
                yield from (part.value for part in leaf.parts if isinstance(part, Figure))
            case Lines():
                yield from _values_used([leaf.path], seen)
            case Derived():
                yield from _values_used([leaf.of, leaf.holds], seen)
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


class _EffectFreeCloner(Cloner):
    """Leaves out each effect, but for the reads and the checks that live values rely on."""

    def __init__(self, builder: Builder, live: Liveness, guards: set[Value]) -> None:
        super().__init__(builder)
        self.live, self.guards = live, guards

    def operation(self, op: Op) -> Sequence[Value]:
        is_effect = isinstance(op, control.Host) or bool(op.regions)
        if is_effect and op not in self.live.operations and not self._guards(op):
            return [self.builder.zeros(self.type_of(result)) for result in op.results]
        return super().operation(op)

    def _guards(self, op: Op) -> bool:
        """Whether `op` is a check that looks only at live values and sizes."""
        if not isinstance(op, control.Check) or op.inputs[0] not in self.guards:
            return False
        sources = _ancestors([op.inputs[0]], list(self.live.values))
        live = [v for v in sources if v in self.live.values]
        live = [v for v in live if not isinstance(v.owner, ops.Constant)]
        others = [value.owner for value in sources if value not in self.live.values]
        cheap = _SOURCES | ops.Elementwise | ops.Reduce | ops.Reshape | ops.Broadcast
        about_sizes = any(isinstance(owner, ops.SizeOf) for owner in others)
        return (bool(live) or about_sizes) and all(isinstance(owner, cheap) for owner in others)


def has_untaped_loop(function: control.Function) -> bool:
    """Whether a gradient goes through a loop whose trip count is not a size. Such a loop has no
    tape, so its backward pass takes quadratic time."""
    gradients = (op for op in walk(function.body.block) if isinstance(op, control.Grad))
    inside = (op for gradient in gradients for op in walk(gradient.body.block))
    return any(isinstance(op, control.For) and size_of(op.trips) is None for op in inside)
