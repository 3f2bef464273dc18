"""Checking values against their type annotations, and inferring size variables on the way."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from mountain_goat.diagnostics import Note, did_you_mean
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import (
    Pattern,
    TensorPattern,
    as_record,
    show_pattern,
    tuple_like,
)
from mountain_goat.elaborate.values import Flexible, Meaning, Number, Tensor
from mountain_goat.ir import sizes
from mountain_goat.ir.printing import show_shape, show_size
from mountain_goat.ir.sizes import Provenance, Shape, Size
from mountain_goat.ir.types import INT, Value, element_of, shape_of


class Role(NamedTuple):
    """What is being matched, in the words of an error."""

    found: str
    wanted: str


ARGUMENT = Role("argument", "parameter")
RESULT = Role("result", "the declared")
VALUE = Role("value", "the declared")


@dataclass
class Matcher:
    """Infers size variables from values, and then checks the values against their patterns."""

    context: Context
    variables: frozenset[str] = frozenset()
    bound: dict[str, Size] = field(default_factory=dict)
    dots: Shape | None = None
    _witnesses: dict[str, tuple[Value, int]] = field(default_factory=dict)
    _deferred: list[tuple[Size, Size]] = field(default_factory=list)

    def infer(self, pattern: Pattern, meaning: Meaning) -> None:
        """Bind what `meaning` shows. Whatever does not fit is left for `fit` to report."""
        if isinstance(pattern, dict) and isinstance(record := as_record(meaning), dict):
            for name in (name for name in pattern if name in record):
                self.infer(pattern[name], record[name])
        elif isinstance(pattern, tuple) and isinstance(meaning, tuple):
            for part, item in zip(pattern, meaning):
                self.infer(part, item)
        elif isinstance(pattern, TensorPattern) and isinstance(meaning, Tensor | Flexible):
            value = coerce.tensor(self.context, meaning)
            shape = shape_of(value)
            for axis in range(-min(len(shape), len(pattern.sizes)), 0):
                size = pattern.sizes[axis]
                if isinstance(size, sizes.Polynomial):
                    self._infer_size(size, value, axis)

    def _infer_size(self, size: Size, value: Value, axis: int) -> None:
        atom, actual = sizes.as_atom(size), shape_of(value)[axis]
        if atom and atom.function == "dynamic":
            atom, actual = sizes.as_atom(atom.arguments[0]), sizes.dynamic(actual)
        if not atom or atom.text not in self.variables:
            self._deferred.append((size, actual))
        elif atom.text not in self.bound:
            self.bound[atom.text] = actual
            self._witnesses[atom.text] = value, axis

    def solve(self) -> None:
        """Bind the variables that appear only inside sizes such as `2 * n + 1`."""
        for size, actual in self._deferred * len(self.variables - self.bound.keys()):
            unknown = {a.text for a in sizes.atoms(size)} & self.variables - self.bound.keys()
            if len(unknown) == 1:
                [name] = unknown
                at_0, at_1 = (sizes.substitute(size, {**self.bound, name: n}) for n in (0, 1))
                self.bound[name] = sizes.floordiv(actual - at_0, at_1 - at_0)

    def fit(self, pattern: Pattern, meaning: Meaning, role: Role, path: str) -> Meaning:
        """`meaning` as the pattern has it: with the stated element types, sizes and field order."""
        if isinstance(pattern, TensorPattern):
            if isinstance(meaning, Tensor | Flexible | Number):
                return self._fit_tensor(pattern, meaning, role, path)
        elif isinstance(pattern, tuple):
            if isinstance(meaning, tuple) and len(meaning) == len(pattern):
                parts = enumerate(zip(pattern, meaning))
                items = (self.fit(p, item, role, f"{path}[{i}]") for i, (p, item) in parts)
                return tuple_like(meaning, items)
        elif isinstance(meaning := as_record(meaning), dict):
            if meaning.keys() == pattern.keys():
                return {n: self.fit(p, meaning[n], role, f"{path}.{n}") for n, p in pattern.items()}
            missing = [name for name in pattern if name not in meaning]
            extra = [name for name in meaning if name not in pattern]
            if extra:
                message = f"the type of {path} has no field '{extra[0]}'"
                raise self.context.error(message, did_you_mean(extra[0], missing))
            raise self.context.error(f"{path} lacks the field '{missing[0]}'")
        raise self.context.error(f"{path} must be {show_pattern(pattern)}, not {describe(meaning)}")

    def _fit_tensor(self, pattern: TensorPattern, meaning: Meaning, role: Role, path: str) -> Value:
        context = self.context
        value = coerce.tensor(context, meaning, whole=pattern.element is INT)
        value = coerce.reals(context, value) if pattern.element.is_real else value
        shape = shape_of(value)
        if shape == pattern.sizes and element_of(value) is pattern.element and not self.variables:
            return value
        notes = [Note(pattern.span, f"{path} is declared here")]
        if element_of(value) is not pattern.element:
            help = "int(x) truncates" if pattern.element is INT else ""
            raise context.error(f"{path} must be {pattern}, not {describe(value)}", help, notes)
        complaint = (
            f"{role.found} shape {show_shape(shape)} does not fit "
            f"{role.wanted} {pattern.shown_shape()}"
        )
        extra = len(shape) - len(pattern.sizes)
        if pattern.has_dots and self.dots is None and extra >= 0:
            self.dots = shape[:extra]
        leading = (self.dots or ()) if pattern.has_dots else ()
        if extra != len(leading):
            shown = f", where ... is {show_shape(leading)}" if leading else ""
            raise context.error(complaint + shown, notes=notes)
        wanted = list(leading)
        for size, actual in zip(pattern.sizes, shape[extra:]):
            wanted.append(
                sizes.dynamic(actual) if size is None else sizes.substitute(size, self.bound)
            )
        for axis, (size, actual) in enumerate(zip(wanted, shape)):
            written = pattern.sizes[axis - extra] if axis >= extra else size
            if written is not None and size not in (actual, sizes.dynamic(actual)):
                if axis < extra:
                    complaint += f", where ... is already {show_shape(leading)}"
                self._reconcile(written, size, value, axis, complaint, notes)
        return context.builder.reshape(value, tuple(wanted))

    def _reconcile(
        self, written: Size, size: Size, value: Value, axis: int, complaint: str, notes: list[Note]
    ) -> None:
        context, actual = self.context, shape_of(value)[axis]
        notes = [*notes, *checks.origin(context, value, axis)]
        names = [a.text for a in sizes.atoms(written) if a.provenance is Provenance.VARIABLE]
        for name in dict.fromkeys(name for name in names if name in self._witnesses):
            notes += checks.origin(context, *self._witnesses[name])
        if checks.differ(size, actual):
            where = f", where {written} is {show_size(size)}" if written != size else ""
            raise context.error(complaint + where, notes=notes)
        message = [f"{complaint}: a size of ", actual, " should be ", size]
        checks.require_equal(context, size, actual, message, notes=notes)
