"""Evaluating expressions."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mountain_goat.diagnostics import did_you_mean
from mountain_goat.elaborate import arithmetic, indexing, trees
from mountain_goat.elaborate.builtins import BUILTINS, CONSTANTS, FOREIGN_NAMES
from mountain_goat.elaborate.builtins.shapes import stack
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.scopes import Scope, Variable
from mountain_goat.elaborate.values import (
    Builtin,
    Closure,
    Figure,
    Flexible,
    Meaning,
    Namespace,
    Number,
    Setting,
    Tensor,
    Text,
    describe,
)
from mountain_goat.ir.known import constant_of, size_of
from mountain_goat.ir.types import BOOL, INT, Value, element_of, shape_of
from mountain_goat.syntax import tree

_WIDTH = re.compile(r"[<>]?[1-9][0-9]{0,2}")
_FORMAT = re.compile(r"[<>]?[+ ]?0?[0-9]{0,3}(\.[0-9]{1,2})?[defg%]?")


class Expressions(Context):
    @abstractmethod
    def choose(self, condition: Value, sides: Sequence[Callable[[], Meaning]]) -> Meaning:
        """Evaluate whichever of two sides the condition picks."""

    def evaluate(self, node: tree.Expression, scope: Scope) -> Meaning:
        match node:
            case tree.Name():
                return self.look_up(node, scope)
            case tree.Chain():
                value = self.evaluate(node.first, scope)
                for symbol, operand in node.rest:
                    right = self.evaluate(operand, scope)
                    self.at(
                        node.span._replace(end=operand.span.end) if node.rest[1:2] else node.span
                    )
                    value = arithmetic.binary(self, symbol, value, right)
                return value
            case tree.Call():
                return self._call(node, scope)
            case tree.Number():
                return Number.of(node.value)
            case tree.Unary():
                value = self.evaluate(node.operand, scope)
                self.at(node.span)
                return arithmetic.apply(self, "neg" if node.operator == "-" else "not", value)
            case tree.Bracket():
                return self._bracket(node, scope)
            case tree.Field():
                base = self.evaluate(node.base, scope)
                self.at(node.span)
                return self.field(base, node.name)
            case tree.Index():
                base, items = self.evaluate(node.base, scope), self.subscripts(node, scope)
                return self.index(base, items)
            case tree.Tuple():
                return tuple(self.member(item, scope) for item in node.items)
            case tree.Record():
                return {name: self.member(item, scope) for name, item in node.fields.items()}
            case tree.Comprehension():
                return tuple(self.member(node.item, inner) for inner in self.rounds(node, scope))
            case tree.Conditional():
                test = self.evaluate(node.condition, scope)
                self.at(node.span)
                sides = [
                    lambda: self.evaluate(node.then, scope),
                    lambda: self.evaluate(node.otherwise, scope),
                ]
                return self.choose(self.condition(test, "a condition"), sides)
            case tree.String():
                return self.joined([p for part in node.parts for p in self._piece(part, scope)])

    def member(self, node: tree.Expression, scope: Scope) -> Meaning:
        meaning = self.evaluate(node, scope)
        self.at(node.span)
        self.spend(self.tree_size(meaning))
        return self.settled(meaning)

    def tree_size(self, meaning: Meaning) -> int:
        parts = (
            meaning.values()
            if isinstance(meaning, dict)
            else meaning
            if isinstance(meaning, tuple)
            else ()
        )
        return 1 + sum(map(self.tree_size, parts))

    def rounds(self, node: tree.Comprehension | tree.RepeatedType, scope: Scope) -> list[Scope]:
        """A scope for each item that a comprehension goes over."""
        over = self.evaluate(node.over, scope)
        self.at(node.over.span)
        scopes = []
        for item in trees.items(self, over, "a comprehension"):
            scopes.append(Scope(scope, is_block=True))
            for name, part in self.destructure(node.pattern, item):
                scopes[-1].bind(name.name, part)
        return scopes

    def destructure(
        self, pattern: tree.Pattern, meaning: Meaning
    ) -> list[tuple[tree.Name, Meaning]]:
        if isinstance(pattern, tree.Name):
            return [(pattern, meaning)]
        parts = self.unpack(meaning, len(pattern))
        return [
            pair for inner, part in zip(pattern, parts) for pair in self.destructure(inner, part)
        ]

    def unpack(self, meaning: Meaning, count: int) -> tuple[Meaning, ...]:
        if not isinstance(meaning, tuple) or len(meaning) != count:
            raise self.error(f"cannot take {describe(meaning)} apart into {count} names")
        return meaning

    # Names

    def look_up(self, node: tree.Name, scope: Scope) -> Meaning:
        holder = scope.with_value(node.name)
        if holder is None:
            return self.function_named(node, scope, "name")
        meaning = holder.values[node.name]
        return self.variable(node, scope).value if isinstance(meaning, Variable) else meaning

    def variable(self, node: tree.Name, scope: Scope) -> Variable:
        self.at(node.span)
        name, holder = node.name, scope.with_value(node.name)
        if holder is None:
            help = did_you_mean(name, scope.variables()) or f"declare it: var {name} = ..."
            raise self.error(f"there is no var '{name}' to assign to", help)
        variable = holder.values[name]
        if not isinstance(variable, Variable):
            help = f"declare it with var; to change a parameter, first write var {name} = {name}"
            raise self.error(f"'{name}' is not a var, so it cannot be assigned to", help)
        if holder not in scope.body():
            help = "pass it as an argument, and return what changes"
            raise self.error(f"a def cannot use the var '{name}' from outside it", help)
        return variable

    def function_named(self, node: tree.Name, scope: Scope, what: str = "function") -> Meaning:
        name = node.name
        if holder := scope.with_function(name):
            return holder.functions[name]
        if name in BUILTINS:
            return BUILTINS[name]
        self.at(node.span)
        if scope.with_value(name):
            return self.look_up(node, scope)
        if name in CONSTANTS:
            value = CONSTANTS[name]
            return None if value is None else self.constant(value)
        if any(link.callee == name for link in self.site.chain()) or name == self.defining:
            help = "write the repetition as a for or while loop"
            raise self.error(f"'{name}' cannot call itself: there is no recursion", help)
        help = (
            FOREIGN_NAMES.get(name)
            or ("it ended with the braces that hold it" if name in self.ended else "")
            or did_you_mean(name, scope.names())
            or did_you_mean(name, BUILTINS if what == "function" else CONSTANTS)
        )
        raise self.error(f"unknown {what} '{name}'", help)

    def function(self, node: tree.Expression, scope: Scope) -> Meaning:
        """Evaluate `node` where a function is wanted, passing over a value of the same name."""
        if isinstance(node, tree.Name):
            return self.function_named(node, scope)
        if not isinstance(node, tree.Field):
            return self.evaluate(node, scope)
        base = self.evaluate(node.base, scope)
        self.at(node.span)
        if (
            isinstance(base, Namespace)
            and node.name[0] != "_"
            and node.name in base.scope.functions
        ):
            return base.scope.functions[node.name]
        return self.field(base, node.name)

    def _call(self, node: tree.Call, scope: Scope) -> Meaning:
        callee = self.function(node.callee, scope)
        arguments = [
            (self.function if _wants_function(callee, i) else self.evaluate)(argument, scope)
            for i, argument in enumerate(node.arguments)
        ]
        named = {name: self.evaluate(argument, scope) for name, argument in node.named.items()}
        self.at(node.span)
        return self.call(callee, arguments, named)

    # Parts of meanings

    def field(self, base: Meaning, name: str) -> Meaning:
        if isinstance(base, dict):
            if name in base:
                return base[name]
            help = did_you_mean(name, base) or f"its fields are {', '.join(base)}"
            raise self.error(f"this record has no field '{name}'", help)
        if isinstance(base, Namespace):
            members = {**base.scope.functions, **base.scope.values}
            public = {
                n: m for n, m in members.items() if n[0] != "_" and not isinstance(m, Variable)
            }
            if name in public:
                return public[name]
            help = did_you_mean(name, public) or FOREIGN_NAMES.get(name, "")
            raise self.error(f"the module {base.name} offers no '{name}'", help)
        help = FOREIGN_NAMES.get(f".{name}") or (f"write {name}(x)" if name in BUILTINS else "")
        raise self.error(f"{describe(base)} has no field '{name}'", help)

    def subscripts(self, node: tree.Index, scope: Scope) -> list[indexing.Item]:
        items: list[indexing.Item] = []
        for item in node.items:
            if isinstance(item, tree.Slice):
                bounds = (item.start, item.stop, item.step)
                items.append(
                    indexing.Cut(*(self.evaluate(x, scope) if x else None for x in bounds))
                )
            else:
                items.append(... if isinstance(item, tree.Dots) else self.evaluate(item, scope))
        self.at(node.span)
        return items

    def index(self, base: Meaning, items: list[indexing.Item]) -> Meaning:
        if isinstance(base, tuple):
            part: Meaning = base[self.position(base, items)]
            return part
        if isinstance(base, dict):
            return self.field(base, self.position(base, items))
        picked = indexing.read(self, self.tensor(base, purpose="indexing"), items)
        if isinstance(base, Flexible) and not shape_of(picked) and len(items) == base.whole.ndim:
            at = [
                size_of(self.ints(x, "an index")) for x in items if isinstance(x, Number | Tensor)
            ]
            if len(at) == len(items) and all(isinstance(i, int) for i in at):
                return Flexible(picked, np.asarray(base.whole[tuple(np.array(at))]))
        return picked

    def position(
        self, base: tuple[Meaning, ...] | dict[str, Meaning], items: list[indexing.Item]
    ) -> Any:
        """The key that `items` name in a tuple or a record."""
        item = items[0] if len(items) == 1 else ...
        if isinstance(item, indexing.Cut) and isinstance(base, tuple):
            start, stop, step = (x and self.constant_int(x, "a tuple's bound") for x in item)
            if step != 0 and all(abs(x or 0) <= len(base) for x in (start, stop)):
                return slice(start, stop, step)
            raise self.error(f"this slice does not fit {describe(base)}")
        if isinstance(item, Text) and isinstance(base, dict) and item.constant is not None:
            return item.constant
        if not isinstance(item, Number | Tensor):
            raise self.error(f"{describe(base)} takes one constant index")
        if not self.generic and not isinstance(size_of(self.ints(item, "an index")), int):
            help = "`for i, item in enumerate(t)` unrolls, and gives a constant i"
            raise self.error("a tuple's index must be a constant", help)
        index = self.constant_int(item, "a tuple's index")
        if isinstance(base, dict):
            return str(index)
        if not -len(base) <= index < len(base):
            raise self.error(f"index {index} is out of range for {describe(base)}")
        return index

    # Literals

    def _bracket(self, node: tree.Bracket, scope: Scope) -> Meaning:
        entries: list[Meaning] = []
        shape = self._entries(node, scope, entries)
        self.at(node.span)
        self.bounded(shape)
        numbers = [entry for entry in entries if isinstance(entry, Number)]
        if len(numbers) == len(entries):
            with np.errstate(over="ignore"):
                array = np.array([number.real for number in numbers], self.real)
            real = self.builder.constant(array.reshape(shape))
            wholes = [number.whole for number in numbers]
            if all(whole is not None and -(2**63) <= whole < 2**63 for whole in wholes):
                return Flexible(real, np.array(wholes, np.int64).reshape(shape))
            return real
        stacked = stack(self, tuple(entries))
        value = self.builder.reshape(stacked, self.bounded(shape + shape_of(stacked)[1:]))
        arrays = [constant_of(self.tensor(x, element_of(value) is INT)) for x in entries]
        if all(array is not None and not array.shape for array in arrays):
            return self.builder.constant(np.array(arrays, element_of(value)).reshape(shape))
        return value

    def _entries(self, node: tree.Bracket, scope: Scope, into: list[Meaning]) -> tuple[int, ...]:
        """Collect the innermost entries of nested brackets, and give the shape they are laid in."""
        rows = [item for item in node.items if isinstance(item, tree.Bracket)]
        if len(rows) < len(node.items) or not rows:
            into += [self._entry(item, scope) for item in node.items]
            return (len(node.items),)
        shapes = [self._entries(row, scope, into) for row in rows]
        for row, shape in zip(rows, shapes):
            if shape != shapes[0]:
                self.at(row.span)
                lengths = " and ".join("x".join(map(str, each)) for each in (shapes[0], shape))
                raise self.error(f"the rows of a matrix have different lengths: {lengths}")
        return (len(rows), *shapes[0])

    def _entry(self, node: tree.Expression, scope: Scope) -> Meaning:
        # Literals can hold a great many signed numbers, which have no need of general arithmetic.
        match node:
            case tree.Unary(operator="-", operand=tree.Number(value=value)):
                number = Number.of(value)
                return Number(-number.real, number.whole and -number.whole)
        return self.evaluate(node, scope)

    def _piece(self, part: str | tree.Hole, scope: Scope) -> Sequence[str | Setting | Figure]:
        if isinstance(part, str):
            return [part]
        meaning, spec = self.evaluate(part.value, scope), part.spec
        self.at(part.value.span)
        if isinstance(meaning, Text) and not spec:
            return meaning.parts
        if isinstance(meaning, Text) and meaning.constant is not None and _WIDTH.fullmatch(spec):
            return [format(meaning.constant, spec)]
        value = self.tensor(
            self.settled(meaning), purpose="a format" if spec else "a string's {...}"
        )
        if not _FORMAT.fullmatch(spec) or re.search(r"\..*d", spec):
            raise self.error(f"unknown format '{spec}'", "some formats are .4f, 8.2e, 5d and .1%")
        if spec.endswith("d"):
            value = self.ints(value, "a value with the format d")
        elif spec and (element_of(value) is BOOL or "." in spec or spec[-1] in "efg%"):
            value = self.reals(value)
        known = constant_of(value)
        if known is not None and element_of(value) is INT and not known.shape:
            return [format(int(known), spec)]
        return [Figure(value, spec)]


def _wants_function(callee: Meaning, position: int) -> bool:
    if isinstance(callee, Closure):
        parameters = callee.definition.parameters
        called = callee.definition.mentions.calls
        return position < len(parameters) and called.get(parameters[position].name, 0) > 0
    return (
        position == 0
        and isinstance(callee, Builtin)
        and callee.name in ("grad", "value_and_grad", "map")
    )
