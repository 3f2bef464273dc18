"""Like layers compile once: a `for` or a comprehension over a long tuple becomes `mg.for_each`.

The items are grouped into kinds by their types and constants, and the body is elaborated once for
each kind. A tuple that is only indexed by the loop's counter, as `cache[i]` is, is iterated with
them. This is only an optimisation: if a program could tell, the loop is unrolled instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, cast

from xdsl.ir import Block

from mountain_goat.diagnostics import CompileError
from mountain_goat.elaborate import control, members, narrowing, places
from mountain_goat.elaborate.context import Context, Undecidable
from mountain_goat.elaborate.values import (
    Builtin,
    Meaning,
    Scope,
    Tensor,
    Text,
    Variable,
    children,
    is_tree,
    leaves,
    replace_tensors,
    tensors_in,
)
from mountain_goat.ir import control_ops, intervals
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.cloning import binders, varying_sizes
from mountain_goat.ir.for_each import Columns, Trip, build_for_each
from mountain_goat.ir.known import constant_of, size_of, splat_of
from mountain_goat.ir.operation import Op, walk
from mountain_goat.ir.types import Value, element_of, shape_of, type_of
from mountain_goat.syntax import tree

FEWEST_ITEMS = 8
"""Fewer are quick to compile anyway, and tiling gains from seeing across them."""
_FEWEST_OPERATIONS = 32
"""A shorter body with no matrix product is unrolled, so that it can fuse with its neighbours."""

_Loop: TypeAlias = tree.For | tree.Comprehension
_Path: TypeAlias = tuple[str, ...]
"""A name followed by field names, as in `state.cache`."""


class _MustUnroll(Exception):
    pass


class _IndexedTuple(NamedTuple):
    """A tuple that the body only indexes by the loop's counter, as in `cache[i]`."""

    uses: list[tree.Index]
    items: tuple[Meaning, ...]
    place: places.Place | None
    """Where it is, if it is in a var."""
    formats: Any
    """For each item, the formats that the var rounds to, if it rounds."""


def rolled(
    context: Context,
    node: _Loop,
    scope: Scope,
    items: Sequence[Meaning],
    body: Callable[[Scope], Meaning],
) -> list[Meaning] | None:
    """What the body gives for each item. None, with nothing changed, if the loop must unroll."""
    fewest = 2 if context.inquiry else FEWEST_ITEMS  # A check generates no code to tune.
    if len(items) < fewest or (isinstance(node, tree.For) and node.body.breaks):
        return None
    state = [*scope.variables_named(_assigned(node)), context.stream]
    before, site = [x.value for x in state], context.site
    errors = context.inquiry.errors if context.inquiry else []
    known_errors = len(errors)
    try:
        return _RolledLoop(context, node, scope, items, state).build(body)
    except (_MustUnroll, CompileError, Undecidable):
        control.restore(state, before)
        del errors[known_errors:]
        return None
    finally:
        context.builder.site = site


class _RolledLoop:
    def __init__(
        self,
        context: Context,
        node: _Loop,
        scope: Scope,
        items: Sequence[Meaning],
        state: list[Variable],
    ) -> None:
        self._context, self._node, self._scope, self._state = context, node, scope, state

        parts = [dict(members.destructure(context, node.pattern, item)) for item in items]
        self._names = list(parts[0])
        self._counters = [
            x for x in self._names if all(_is_number(each[x], i) for i, each in enumerate(parts))
        ]
        self._indexed = list(chain(*(self._indexed_by(x, len(items)) for x in self._counters)))
        self._items = [
            (*each.values(), *(x.items[i] for x in self._indexed)) for i, each in enumerate(parts)
        ]
        """For each trip: the values of the pattern's names, and then the indexed tuples' items."""
        self._results: list[Meaning] = []
        """For each kind: what the body gives, and then the new items of the indexed tuples."""

    def _indexed_by(self, counter: tree.Name, count: int) -> Iterator[_IndexedTuple]:
        context, scope = self._context, self._scope
        for (name, *fields), uses in _subscripts(self._node, counter.name).items():
            if (holder := scope.with_value(name)) is None:
                raise _MustUnroll
            root = holder.values[name]
            place = places.Place(name, root, fields) if isinstance(root, Variable) else None
            if place:
                found = places.read(context, place)
            else:
                found = places.part_of(context, cast(Meaning, root), fields)
            if isinstance(found, tuple) and len(found) == count:
                formats = place and place.variable.formats
                formats = formats and places.part_of(context, formats, fields)
                yield _IndexedTuple(uses, found, place, formats)

    def build(self, body: Callable[[Scope], Meaning]) -> list[Meaning]:
        context, kinds = self._context, self._kinds()
        number_of = {trip: number for number, trips in enumerate(kinds) for trip in trips}
        initial = control.flattened(self._state)
        bodies: list[tuple[Columns, Trip]] = []
        for trips in kinds:
            items_by_trip = (tensors_in(self._items[trip]) for trip in trips)
            bodies.append((list(zip(*items_by_trip)), partial(self._trip, body, trips[0], initial)))
        order = [number_of[trip] for trip in range(len(self._items))]
        formats = narrowing.kept_by(self._state)
        final, columns = build_for_each(context.builder, order, initial, bodies, formats)
        control.refill(self._state, final)
        rows = [zip(*each) for each in columns]
        given = [
            replace_tensors(self._results[number], iter(next(rows[number], ()))) for number in order
        ]
        results, *changed = zip(*cast(list[tuple[Meaning, ...]], given))
        for place, items in zip((x.place for x in self._indexed if x.place), changed):
            places.modify(context, place, partial(lambda new, _: new, items))
        return list(results)

    def _kinds(self) -> list[list[int]]:
        """Group the trips that can share a body: those whose items have the same signature."""
        names = [*self._names, *[None] * len(self._indexed)]
        kinds: dict[object, list[int]] = {}
        for trip, parts in enumerate(self._items):
            others = tuple(part for name, part in zip(names, parts) if name not in self._counters)
            formats = tuple(x.formats[trip] for x in self._indexed if x.formats)
            kinds.setdefault(_signature((others, formats)), []).append(trip)
        if len(kinds) * 2 > len(self._items):
            raise _MustUnroll
        return list(kinds.values())

    def _trip(
        self,
        body: Callable[[Scope], Meaning],
        first: int,
        initial: list[Value],
        state: Sequence[Value],
        items: Sequence[Value],
    ) -> list[Value]:
        """Elaborate the body for the kind of the trip `first`."""
        context, inner = self._context, Scope(self._scope, is_block=True)
        parts = cast(tuple[Meaning, ...], replace_tensors(self._items[first], iter(items)))
        counters = tensors_in(tuple(x for n, x in zip(self._names, parts) if n in self._counters))
        for counter in counters:
            intervals.counts(counter, *map(intervals.of_size, (0, len(self._items))))
        for name, part in zip(self._names, parts):
            inner.bind(name.name, part)
            context.observe(name.span, part)
        variables = []
        for each, part in zip(self._indexed, parts[len(self._names) :]):
            current: Meaning | Variable = part
            if each.place:
                current = Variable(part, each.formats and each.formats[first])
                inner.values[f"{each.place.name}[{each.uses[0].span.start}]"] = current
                variables.append(current)
            inner.current_items.update(dict.fromkeys(each.uses, current))

        given: list[Meaning] = []
        control.iterate(context, self._state, state, lambda: given.append(body(inner)))
        results = (*given, *(variable.value for variable in variables))
        following = control.flattened(self._state)
        for x in (x for x in leaves(results) if not isinstance(x, Tensor)):
            if not (_is_trip_invariant(x) or any(x is y for y in leaves(parts))):
                raise _MustUnroll  # A closure or a string may hold tensors of this one trip.
        # Leave out the random stream's two ints, which nothing needs as constants.
        pairs = list(zip(initial, state, following))[:-2]
        constants = [argument for start, argument, _ in pairs if _is_known(start)]
        changed = [new for _, old, new in pairs if new is not old]
        block = context.builder.innermost
        _require_rollable(block, counters + constants, changed, tensors_in(results))
        self._results.append(results)
        return following + tensors_in(results)


def _require_rollable(
    block: Block, constants: list[Value], state: list[Value], results: list[Value]
) -> None:
    """Give up if rolling would hide a constant, or give slower code.

    The `constants` are arguments of the block that unrolling would have known. What follows from
    them alone must not outlast the trip. If it is a single number or an int, it may be used only
    in ways that are sure to mean the same whether or not it is known.
    """
    known, operations = set(constants), list(walk(block))
    for op in operations:
        used = [x for x in op.operands if x in known]
        is_telling = any(not shape_of(x) or not element_of(x).is_real for x in used)
        if isinstance(op, control_ops.Read | control_ops.Save) or (
            is_telling and not _is_blind(op)
        ):
            raise _MustUnroll
        if (
            used
            and isinstance(op, ops.Elementwise | ops.Reshaping)
            and all(x in known or _is_known(x) for x in op.operands)
        ):
            known.add(op.result)
    has_product = any(isinstance(x, ops.Matmul) for x in operations)
    is_light = 0 < len(operations) < _FEWEST_OPERATIONS and not has_product
    copies_a_view = any(_is_outside_view(x, block) for x in results)
    size_escapes = not binders(block).keys().isdisjoint(varying_sizes(results))
    hides_a_constant = any(map(_is_known, state)) or not known.isdisjoint(state + results)
    if is_light or copies_a_view or size_escapes or hides_a_constant:
        raise _MustUnroll


def _is_blind(op: Op) -> bool:
    """Whether the elaborator builds it alike for a constant operand and for any other."""
    if isinstance(op, ops.Elementwise):
        return op.primitive in ("add", "sub", "mul", "div", "neg", "convert", "minimum", "maximum")
    if isinstance(op, ops.Slice):
        return not _is_known(op.input)  # An entry of a literal may be an int or a real.
    return isinstance(op, ops.Reshaping | ops.Update | control_ops.Print | control_ops.Yield)


def _is_outside_view(x: Value, block: Block) -> bool:
    """Whether `x` is only a view of an item or of an outer value, which yielding would copy."""
    if not (isinstance(op := x.owner, ops.TensorOp) and op.VIEW and op.parent is block):
        return False
    source = op.operands[0]
    is_made_here = isinstance(source.owner, Op) and source.owner.parent is block
    return not is_made_here or _is_outside_view(source, block)


def _is_number(x: Meaning, number: int) -> bool:
    return isinstance(x, Tensor) and size_of(x) == number


def _is_known(x: Value) -> bool:
    return any(known(x) is not None for known in (size_of, splat_of, constant_of))


def _is_trip_invariant(x: Meaning) -> bool:
    """Whether `x` is sure to hold no tensor, and so is the same on every trip."""
    return x is None or isinstance(x, Builtin) or (isinstance(x, Text) and x.constant is not None)


def _signature(x: Meaning) -> object:
    """All that elaborating can learn about `x`. Transposed quantised tensors are each distinct,
    since a product must see the transpose to find their blocks."""
    if is_tree(x):
        return type(x), *[(name, _signature(child)) for name, child in children(x)]
    if not isinstance(x, Tensor) or _is_known(x):
        return x
    format = type_of(x.owner.input).format if isinstance(x.owner, ops.Transpose) else None
    return x if format and format.coding else type_of(x)


@lru_cache(maxsize=256)
def _assigned(node: _Loop) -> set[str]:
    if isinstance(node, tree.For):
        return node.body.assigned
    arguments = (x for x in tree.walk(node.item) if isinstance(x, tree.VarArgument))
    return {x.name for x in tree.walk(list(arguments)) if isinstance(x, tree.Name)}


@lru_cache(maxsize=256)
def _subscripts(node: _Loop, counter: str) -> dict[_Path, list[tree.Index]]:
    """Each `a.b[counter]` in the body, provided that `a.b` is mentioned in no other way."""
    nodes = list(tree.walk(node.body.statements if isinstance(node, tree.For) else node.item))
    declared = {name for each in nodes for name in tree.declared(each)}
    declared |= tree.declared(node).keys() - {counter}
    uses: dict[_Path, list[tree.Index]] = {}
    for each in nodes if counter not in declared else ():
        match each:
            case tree.Index(base=base, items=[tree.Name(name=name)]) if name == counter:
                if (path := _path(base)) and path[0] not in {*declared, counter}:
                    uses.setdefault(path, []).append(each)
    bases = {x.base for x in nodes if isinstance(x, tree.Field)}
    bases.update(x.base for found in uses.values() for x in found)
    others = {path for each in nodes if each not in bases and (path := _path(each))}

    def is_mentioned_otherwise(path: _Path) -> bool:
        return any(x[: len(path)] == path[: len(x)] for x in others | uses.keys() - {path})

    return {path: found for path, found in uses.items() if not is_mentioned_otherwise(path)}


def _path(node: object) -> _Path:
    if isinstance(node, tree.Field) and (base := _path(node.base)):
        return (*base, node.name)
    return (node.name,) if isinstance(node, tree.Name) else ()
