"""A notebook's cells. Each is compiled as a program, which starts with what earlier ones defined.

Names cannot simply be kept, as their tensors are values in an earlier program's IR. So a cell ends
by saving its tensors to a temporary file, and each of its definitions becomes a `Saved`: a function
that makes it again in a later cell. No earlier statement is ever run twice.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from safetensors import safe_open

from mountain_goat.diagnostics import Source, Span
from mountain_goat.elaborate import definitions, narrowing
from mountain_goat.elaborate.builtins import data
from mountain_goat.elaborate.context import Execute
from mountain_goat.elaborate.program import Program
from mountain_goat.elaborate.values import (
    Builtin,
    Closure,
    Derived,
    Figure,
    Flexible,
    Lines,
    Meaning,
    NamedType,
    Namespace,
    Range,
    Scope,
    Tensor,
    Text,
    Variable,
    Vocabulary,
    tensors_in,
)
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.known import constant_of, size_of
from mountain_goat.ir.types import Value, element_of
from mountain_goat.syntax import tree

Saved: TypeAlias = Callable[["Cell"], Any]


@dataclass
class Definitions:
    """What one cell left for the others."""

    values: dict[str, Saved] = field(default_factory=dict)
    functions: dict[str, Saved] = field(default_factory=dict)
    types: dict[str, Saved] = field(default_factory=dict)
    precision: str | None = None


class _TensorFile:
    """A cell's tensors, by number. The file is removed when no definition needs it any more."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="mgc-cell-")
        self.path = os.path.join(folder, "tensors.safetensors")
        weakref.finalize(self, _remove, folder, os.getpid())


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker leaves it to the notebook.
        shutil.rmtree(folder, ignore_errors=True)


class Cell(Program):
    """`earlier` is in the order that the cells ran, and `stream` is where they left the random
    stream. They are changed only by `commit`, so a cell that fails changes nothing."""

    def __init__(
        self,
        source: Source,
        interface: Interface,
        precision: str | None,
        earlier: Sequence[Definitions],
        stream: Saved | None,
    ) -> None:
        self._earlier, self.stream = earlier, stream
        self._file, self._tensors = _TensorFile(), list[Value]()
        self._restored: dict[Saved, Any] = {}
        self._saved: dict[int, tuple[object, Saved]] = {}
        """By identity. Holding each object stops its id from being used again."""
        self._derivations: dict[Derived, tuple[Any, ...]] = {}
        """For each function such as `grad(f)`: the built-in's call, and the stream at the time."""
        super().__init__(source, interface, precision, fix_params=True, reroll=False)

    def run(self, execute: Execute) -> None:
        context, scope = self.context, self.scope
        self._record_derivations()
        context.at(Span(context.main.source, 0, 0))
        if self.stream:
            context.stream.value = self._restore(self.stream)
        variables = self._inherit(set(re.findall(r"\w+", context.main.source.text)))
        super().run(execute)
        for name, (_, variable) in variables.items():
            if scope.values[name] is variable:
                del scope.values[name]
        self._assigned = [(owner, n, self._save(x)) for n, (owner, x) in variables.items()]
        stated = (node.name for node in self.statements if isinstance(node, tree.Precision))
        self._own = replace(self._save_names(scope), precision=next(stated, None))
        self.stream = self._save(context.stream.value)
        if self._tensors:
            data.save(context, Text((self._file.path,)), tuple(self._tensors))

    def commit(self) -> Definitions:
        """Once the cell has run, update the earlier cells' vars, and give its own definitions."""
        for owner, name, saved in self._assigned:
            owner.values[name] = saved
        return self._own

    def _inherit(self, words: set[str]) -> dict[str, tuple[Definitions, Variable]]:
        """Restore those of the earlier names that the cell mentions, and give the vars."""
        outer = self.scope.parent = Scope()
        for name in sorted(words):
            for group in ("values", "functions", "types"):
                if owner := self._owner(name, group):
                    getattr(outer, group)[name] = self._restore(getattr(owner, group)[name])
                    self.is_standalone = False
        # Only a var in the cell's own scope can be assigned to.
        variables = {n: x for n, x in outer.values.items() if isinstance(x, Variable)}
        self.scope.values.update(variables)
        return {n: (o, x) for n, x in variables.items() if (o := self._owner(n, "values"))}

    def _owner(self, name: str, group: str) -> Definitions | None:
        return next((x for x in reversed(self._earlier) if name in getattr(x, group)), None)

    def _record_derivations(self) -> None:
        context, call = self.context, self.context.call

        def recording(
            function: Meaning, arguments: Sequence[Meaning], named: Mapping[str, Meaning]
        ) -> Meaning:
            result = call(function, arguments, named)
            if isinstance(function, Builtin) and isinstance(result, Derived):
                how = function, tuple(arguments), dict(named), context.stream.value
                self._derivations.setdefault(result, how)
            return result

        context.call = recording

    def _restore(self, saved: Saved) -> Any:
        if saved not in self._restored:
            self._restored[saved] = restored = saved(self)
            if not isinstance(restored, Variable):
                self._saved[id(restored)] = restored, saved
        return self._restored[saved]

    def _save(self, x: object) -> Saved:
        if id(x) not in self._saved:
            self._saved[id(x)] = x, self._saver(x)
        return self._saved[id(x)][1]

    def _saver(self, x: Any) -> Saved:
        match x:
            case Tensor():
                return self._save_tensor(x)
            case tuple():
                items = list(map(self._save, x))
                return lambda cell: tuple(map(cell._restore, items))
            case dict():
                fields = {name: self._save(item) for name, item in x.items()}

                def as_record(cell: Cell) -> Any:
                    cell.interface.chats |= self.interface.chats  # It may be a whole template.
                    return {name: cell._restore(item) for name, item in fields.items()}

                return as_record
            case Closure():
                # Defining it again settles its types anew, for the later cell's precision.
                node, scope = x.definition, self._save(x.scope)
                return lambda cell: cell._define(node, cell._restore(scope))
            case Derived():
                how = self._save(self._derivations[x])
                return lambda cell: cell._derive(*cell._restore(how))
            case Vocabulary(name) | Figure(tokenizer=str() as name):
                tokenizer, rest = self.interface.tokenizers[name], self._save_fields(x)

                def with_tokenizer(cell: Cell) -> Any:
                    cell.interface.tokenizers.setdefault(name, tokenizer)
                    return rest(cell)

                return with_tokenizer
            case Scope() | Variable() | Namespace() | NamedType() | Range() | Flexible():
                return self._save_fields(x)
            case Text() | Figure() | Lines():
                return self._save_fields(x)
        return lambda _: x

    def _save_fields(self, x: object) -> Saved:
        kind, fields = type(x), self._save(vars(x))
        return lambda cell: kind(**cell._restore(fields))

    def _save_names(self, scope: Scope) -> Definitions:
        groups: list[Mapping[str, object]] = [scope.values, scope.functions, scope.types]
        values, functions, types = ({n: self._save(x) for n, x in g.items()} for g in groups)
        return Definitions(values, functions, types)

    def _save_tensor(self, value: Value) -> Saved:
        is_real, element = element_of(value).is_real, element_of(value)
        if (array := constant_of(value)) is not None:
            return lambda cell: cell.builder.constant(
                array.astype(cell.context.real if is_real else element)
            )
        file, name = self._file, str(len(self._tensors))
        is_size, format = size_of(value) is not None, narrowing.asked_format(value)
        self._tensors.append(value)

        def load(cell: Cell) -> Meaning:
            context, builder = cell.context, cell.builder
            with safe_open(file.path, "numpy") as stored:
                if is_size:
                    return builder.size(int(stored.get_tensor(name)))
                shape = tuple(stored.get_slice(name).get_shape())
            model: Meaning = {name: builder.full(0, context.real if is_real else element, shape)}
            [loaded] = tensors_in(data.load_like(context, Text((file.path,)), model))
            return narrowing.narrow(context, loaded, Text((format.name,))) if format else loaded

        return load

    def _define(self, node: tree.Def, captured: Scope) -> Meaning:
        scope = Scope(captured)
        definitions.define(self.context, node, scope)
        return scope.functions[node.name]

    def _derive(
        self, f: Builtin, arguments: Sequence[Meaning], named: dict[str, Meaning], stream: Meaning
    ) -> Meaning:
        context = self.context
        now, context.stream.value = context.stream.value, stream
        derived = context.call(f, arguments, named)
        context.stream.value = now
        return derived
