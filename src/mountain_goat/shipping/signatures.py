"""A typed def as C sees it: sizes that the caller gives, then trees of buffers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from mountain_goat.elaborate.exports import Export, Exports
from mountain_goat.elaborate.patterns import Pattern, TensorPattern, tensor_patterns
from mountain_goat.elaborate.values import (
    Closure,
    Derived,
    Meaning,
    Tensor,
    children,
    is_tree,
    map_leaves,
    tensors_in,
)
from mountain_goat.ir import sizes
from mountain_goat.ir.cloning import varying_sizes
from mountain_goat.ir.types import INT, Type, Value, shape_of, type_of
from mountain_goat.shipping.names import Names

Tree: TypeAlias = "Type | list[Tree] | dict[str, Tree]"
"""A list stands for a tuple, since a `Type` is one itself."""


class Parameter(NamedTuple):
    name: str
    """In C. It is also the symbol of an int that is passed alone."""
    tree: Tree

    @property
    def is_int(self) -> bool:
        """Such a one may be used as a size, so the size query takes it too."""
        return self.tree == Type(INT)


@dataclass
class Signature:
    name: str
    extents: list[str]
    """The size variables and the `?`s, as they first appear. Each names a symbol."""
    parameters: list[Parameter]
    results: list[Parameter]
    export: Export

    @property
    def sizes(self) -> list[str]:
        return self.extents + [each.name for each in self.parameters if each.is_int]


def buffers(parameters: list[Parameter]) -> list[tuple[str, Type]]:
    """Each tensor with its dotted name, in the order of the compiled function and of a struct."""

    def walk(name: str, tree: Tree) -> Iterator[tuple[str, Type]]:
        if isinstance(tree, Type):
            yield name, tree
            return
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from walk(f"{name}.{key}", part)

    return [leaf for parameter in parameters for leaf in walk(*parameter)]


def signature_of(exports: Exports, name: str) -> Signature | None:
    """None unless each parameter has a stated rank, or else a default, which it then takes.
    C cannot lend a var."""
    closure: Meaning = exports.defs[name]
    while isinstance(closure, Derived) and closure.keeps_types:
        closure = closure.of
    if not isinstance(closure, Closure) or any(x.is_var for x in closure.definition.parameters):
        return None
    typed: dict[str, Pattern] = {}
    for parameter, pattern in zip(closure.definition.parameters, closure.patterns):
        if pattern is not None and not any(leaf.has_dots for leaf in tensor_patterns(pattern)):
            typed[parameter.name] = pattern
        elif parameter.default is None:
            return None
    return _Signer(exports, typed).sign(
        name, closure.definition.parameters[0].name if typed else ""
    )


class _Signer:
    def __init__(self, exports: Exports, typed: dict[str, Pattern]) -> None:
        self._exports, self._typed = exports, typed
        interface = exports.program.interface
        symbols = [option.symbol for option in interface.options if not option.is_const]
        ours = ["context", "workspace", "workspace_bytes", "extents"]
        self._names = Names([*ours, *symbols, *interface.lengths])
        self._spelt = {name: self._names.claim(name) for name in typed}
        self._extents: list[str] = []
        self._variables: dict[str, sizes.Size] = {
            name: sizes.symbol(self._spelt[name])
            for name, pattern in typed.items()
            if isinstance(pattern, TensorPattern) and pattern.element is INT and not pattern.sizes
        }
        self._ints = set(self._variables)

    def sign(self, name: str, first: str) -> Signature:
        parameters = [
            Parameter(self._spelt[key], self._tree(pattern, self._spelt[key]))
            for key, pattern in self._typed.items()
        ]

        def arguments(values: Iterator[Value]) -> tuple[list[Meaning], dict[str, Meaning]]:
            named = {key: _arranged(pattern, values) for key, pattern in self._typed.items()}
            for key in self._ints:
                named[key] = self._exports.program.builder.size(self._variables[key])
            return [named.pop(first)] if first in named else [], named

        export = self._exports.export(name, [type for _, type in buffers(parameters)], arguments)
        result = export.result
        if varying_sizes(value for value in tensors_in(result) if shape_of(value)):
            message = f"{name} gives a tensor whose size varies, so C cannot make room for it"
            raise self._exports.program.context.error(message, "give a whole tensor, and a length")
        parts = children(result) if isinstance(result, tuple) else [("", result)]
        results = [Parameter(self._names.claim(f"result{key}"), _types(x)) for key, x in parts]
        return Signature(name, self._extents, _holding(parameters), _holding(results), export)

    def _tree(self, pattern: Pattern, path: str) -> Tree:
        if isinstance(pattern, dict):
            return {key: self._tree(part, f"{path}_{key}") for key, part in pattern.items()}
        if isinstance(pattern, tuple):
            return [self._tree(part, f"{path}_{key}") for key, part in enumerate(pattern)]
        shape = (self._size(size, f"{path}_size{axis}") for axis, size in enumerate(pattern.sizes))
        return Type(pattern.element, tuple(shape))

    def _size(self, written: sizes.Size | None, name_if_unknown: str) -> sizes.Size:
        if written is None:
            return self._new_extent(name_if_unknown)
        for atom in sizes.atoms(written):
            if atom.provenance is sizes.Provenance.VARIABLE and atom.text not in self._variables:
                self._variables[atom.text] = self._new_extent(atom.text)
        return sizes.substitute(written, self._variables)

    def _new_extent(self, name: str) -> sizes.Size:
        self._extents.append(self._names.claim(name))
        return sizes.symbol(self._extents[-1])


def _arranged(pattern: Pattern, values: Iterator[Value]) -> Meaning:
    arranged: Meaning = map_leaves(lambda _: next(values), pattern)
    return arranged


def _types(meaning: Meaning) -> Tree:
    if isinstance(meaning, Tensor):
        return type_of(meaning).wide
    parts = {key: _types(part) for key, part in children(meaning)} if is_tree(meaning) else {}
    return list(parts.values()) if isinstance(meaning, tuple) else parts


def holds_tensors(tree: Tree) -> bool:
    return bool(buffers([Parameter("", tree)]))


def _holding(parameters: list[Parameter]) -> list[Parameter]:
    return [parameter for parameter in parameters if holds_tensors(parameter.tree)]
