"""What stands at the top level of a file: imports, consts and params."""

from __future__ import annotations

import os
from itertools import pairwise
from pathlib import Path

from mountain_goat.abi.requests import Param, ReadParam
from mountain_goat.abi.settings import Option, Scalar
from mountain_goat.diagnostics import UsageError, did_you_mean
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.context import Context, Execute
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Meaning, Namespace, Number, Plain, Scope, Tensor, Text
from mountain_goat.ir import sizes
from mountain_goat.ir.known import constant_of, size_of
from mountain_goat.ir.types import BOOL, F32, F64, INT, Type, element_of, shape_of
from mountain_goat.syntax import sources, tree
from mountain_goat.syntax.parser import parse_module

_KINDS = {INT: "int", BOOL: "bool", F32: "real", F64: "real"}


def declare(context: Context, node: tree.Import | tree.Precision, scope: Scope) -> None:
    context.at(node.span)
    if scope is not context.file.scope:
        raise context.error("import and precision belong at the top level of a file")
    if isinstance(node, tree.Import):
        scope.bind(node.name, module := import_module(context, node.name))
        context.observe(node.span, module)


def import_module(context: Context, name: str) -> Namespace:
    path = sources.find_module(name, context.file.folder)
    if path is None:
        places = (Path(context.file.folder), *sources.MODULE_FOLDERS)
        known = [file.stem for place in places for file in place.glob("*.mg")]
        message = f"there is no {name}.mg beside this file or in the standard library"
        raise context.error(message, did_you_mean(name, known))
    context.interface.imports.append((name, context.file.folder, path))
    key = os.path.abspath(path)
    if key not in context.modules:
        try:
            source = sources.read_source(path, context.inquiry.unsaved if context.inquiry else {})
        except UsageError as error:
            raise context.error(str(error)) from None
        context.interface.sources[path] = source.text
        source, statements = parse_module(source)
        module, outer = Namespace(name, Scope(), source), context.file
        context.modules[key], context.file = None, module
        try:
            run_file(context, statements, context.execute)
        finally:
            del context.modules[key]
        context.modules[key], context.file = module, outer
    found = context.modules[key]
    if found is None:
        raise context.error(f"{name}.mg cannot be imported here, since that would be a circle")
    return found


def setting(context: Context, node: tree.Binding, default: Meaning, scope: Scope) -> Meaning:
    is_const = node.keyword == "const"
    if not isinstance(node.pattern, tree.Name):
        raise context.error(f"a {node.keyword} has one name")
    if not is_const and scope is not context.file.scope:
        raise context.error("a param belongs at the top level of a file")
    kind, value = _described(context, default)
    if is_const and kind and value is None:
        raise coerce.not_constant(context, "a const")
    if is_const and (not kind or scope is not context.file.scope or node.span.source.library):
        return coerce.settled(context, default)
    if not kind or (kind == "text" and value is None):
        message = f"a param is a number, a bool or a plain string, not {describe(default)}"
        raise context.error(message, "compute other values from params with let")
    name = f"{context.file.name}.{node.pattern.name}"
    if any(option.name == name for option in context.interface.options):
        raise context.error(f"'{node.pattern.name}' is already a const or a param")
    option = Option(
        name, kind, value, is_const or context.fix_params, scope is not context.main.scope
    )
    context.interface.options.append(option)
    if not option.is_const:
        return _param(context, option, default)
    given = context.interface.given(option)
    if kind == "text" and not is_const:
        return Text((Plain(value if given is None else given),))
    if given is None:
        return coerce.settled(context, default)
    return Text((given,)) if isinstance(given, str) else context.constant(given)


def _described(context: Context, meaning: Meaning) -> tuple[str, Scalar | None]:
    """The kind of option that `meaning` could be the default of, and its value if known."""
    if isinstance(meaning, Text):
        return "text", meaning.constant
    if isinstance(meaning, Number) and meaning.whole is None:
        return "real", meaning.real
    value = coerce.settled(context, meaning)
    if not isinstance(value, Tensor) or shape_of(value):
        return "", None
    known = constant_of(value)
    return _KINDS[element_of(value)], None if known is None else known.item()


def _param(context: Context, option: Option, default: Meaning) -> Meaning:
    builder = context.builder
    if option.kind == "text":
        return Text((Param(option.name),))
    computed = coerce.tensor(context, default, whole=True)
    if option.kind == "int":
        value = builder.size(sizes.symbol(option.symbol))
    else:
        [value] = builder.host(ReadParam(option.name), (), [Type(element_of(computed))])
    if option.default is not None:
        return value
    # The default depends on other params. This symbol is 1 if the user gave a value.
    given = sizes.symbol(f"{option.symbol}.given")
    if option.kind == "int" and (size := size_of(computed)) is not None:
        return builder.size(given * sizes.symbol(option.symbol) + (1 - given) * size)
    return builder.apply("select", checks.compare(context, "eq", given, 1), value, computed)


def run_file(context: Context, statements: list[tree.Statement], execute: Execute) -> None:
    for before, node in pairwise(statements):
        if isinstance(node, tree.Precision) and not isinstance(before, tree.Import | tree.Broken):
            context.at(node.span)
            raise context.error("precision must be stated once, at the start of the program")
    execute(statements, context.file.scope)
