"""Whole files: precision, imports, consts and params."""

from __future__ import annotations

import os
import re
from itertools import pairwise
from pathlib import Path

from mountain_goat.diagnostics import Source, UsageError, did_you_mean
from mountain_goat.elaborate.functions import Functions
from mountain_goat.elaborate.rerolling import execute_rerolled
from mountain_goat.elaborate.scopes import Scope
from mountain_goat.elaborate.values import (
    Meaning,
    Namespace,
    Number,
    Setting,
    Tensor,
    Text,
    describe,
)
from mountain_goat.interface import Interface
from mountain_goat.ir import control_ops, sizes
from mountain_goat.ir.known import constant_of, size_of
from mountain_goat.ir.types import BOOL, F32, F64, INT, Type, element_of, shape_of
from mountain_goat.settings import Option, Scalar
from mountain_goat.syntax import sources, tree
from mountain_goat.syntax.parser import parse

_PRECISIONS = {"f32": F32, "f64": F64}
_KINDS = {INT: "int", BOOL: "bool", F32: "real", F64: "real"}


class Program(Functions):
    """A program that has been elaborated into `builder`, with its top-level names in `scope`."""

    def __init__(
        self,
        source: Source,
        interface: Interface,
        precision: str | None = None,
        fix_params: bool = False,
        reroll: bool = True,
    ) -> None:
        """With `fix_params`, params are consts. Without `reroll`, each line keeps its own place."""
        super().__init__(interface)
        self.frame = self.new_frame()
        self.inferred, self.leaf_names = {}, {}
        self.scope = Scope()
        self._fix_params = fix_params
        self._modules: dict[str, Namespace | None] = {os.path.abspath(source.path): None}
        self._file = Namespace(re.sub(r"\W|^(?=\d)", "_", Path(source.path).stem), self.scope)
        self._folder = os.path.dirname(source.path)
        self.statements = parse(source)
        stated = [node.name for node in self.statements if isinstance(node, tree.Precision)]
        self.real = _PRECISIONS[precision or next(iter(stated), "f64")]
        self._run_file(self.statements, reroll)
        interface.check_settings()

    def _run_file(self, statements: list[tree.Statement], reroll: bool = False) -> None:
        """Only the main file is rerolled: a module's names can all be read from outside it."""
        for before, node in pairwise(statements):
            if isinstance(node, tree.Precision) and not isinstance(before, tree.Import):
                self.at(node.span)
                raise self.error("precision must be stated once, at the start of the program")
        execute = execute_rerolled if reroll else Functions.execute
        execute(self, statements, self._file.scope)

    def declare(self, node: tree.Import | tree.Precision, scope: Scope) -> None:
        self.at(node.span)
        if scope is not self._file.scope:
            raise self.error("import and precision belong at the top level of a file")
        if isinstance(node, tree.Import):
            scope.bind(node.name, self._import(node.name))

    def _import(self, name: str) -> Namespace:
        path = sources.find_module(name, self._folder)
        if path is None:
            places = (Path(self._folder), sources.LIBRARY)
            known = [file.stem for place in places for file in place.glob("*.mg")]
            message = f"there is no {name}.mg beside this file or in the standard library"
            raise self.error(message, did_you_mean(name, known))
        self.interface.imports.append((name, self._folder, path))
        key = os.path.abspath(path)
        if key not in self._modules:
            try:
                source = sources.read_source(path)
            except UsageError as error:
                raise self.error(str(error)) from None
            self.interface.sources[path] = source.text
            module, outer = Namespace(name, Scope()), (self._file, self._folder)
            self._modules[key], self._file, self._folder = None, module, os.path.dirname(path)
            self._run_file(parse(source))
            self._modules[key], (self._file, self._folder) = module, outer
        found = self._modules[key]
        if found is None:
            raise self.error(f"{name}.mg cannot be imported here, since that would be a circle")
        return found

    def setting(self, node: tree.Binding, default: Meaning, scope: Scope) -> Meaning:
        is_const = node.keyword == "const"
        if not isinstance(node.pattern, tree.Name):
            raise self.error(f"a {node.keyword} has one name")
        if not is_const and scope is not self._file.scope:
            raise self.error("a param belongs at the top level of a file")
        kind, value = self._described(default)
        if is_const and kind and value is None:
            raise self.not_constant("a const")
        if is_const and (not kind or scope is not self._file.scope):
            return self.settled(default)
        if not kind or (kind == "text" and value is None):
            message = f"a param is a number, a bool or a plain string, not {describe(default)}"
            raise self.error(message, "compute other values from params with let")
        name = f"{self._file.name}.{node.pattern.name}"
        if any(option.name == name for option in self.interface.options):
            raise self.error(f"'{node.pattern.name}' is already a const or a param")
        option = Option(name, kind, value, is_const or self._fix_params, scope is not self.scope)
        self.interface.options.append(option)
        if not option.is_const:
            return self._param(option, default)
        given = self.interface.given(option)
        if given is None:
            return self.settled(default)
        return Text((given,)) if isinstance(given, str) else self.constant(given)

    def _described(self, meaning: Meaning) -> tuple[str, Scalar | None]:
        """The kind of option that `meaning` could be the default of, and its value if known."""
        if isinstance(meaning, Text):
            return "text", meaning.constant
        if isinstance(meaning, Number) and meaning.whole is None:
            return "real", meaning.real
        value = self.settled(meaning)
        if not isinstance(value, Tensor) or shape_of(value):
            return "", None
        known = constant_of(value)
        return _KINDS[element_of(value)], None if known is None else known.item()

    def _param(self, option: Option, default: Meaning) -> Meaning:
        builder = self.builder
        if option.kind == "text":
            return Text((Setting(option.name),))
        computed = self.tensor(default, whole=True)
        if option.kind == "int":
            value = builder.size(sizes.symbol(option.symbol))
        else:
            details = {"what": "param", "name": option.name}
            [value] = builder.host(control_ops.Read, details, (), [Type(element_of(computed))])
        if option.default is not None:
            return value
        # The default depends on other params. This symbol is 1 if the user gave a value.
        given = sizes.symbol(f"{option.symbol}.given")
        if option.kind == "int" and (size := size_of(computed)) is not None:
            return builder.size(given * sizes.symbol(option.symbol) + (1 - given) * size)
        return builder.apply("select", self.compare("eq", given, 1), value, computed)
