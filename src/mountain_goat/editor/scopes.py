"""Where names are declared, from the syntax tree alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from mountain_goat.diagnostics import Source, Span
from mountain_goat.syntax import sources, tree
from mountain_goat.syntax.parser import parse


def offered(source: Source) -> dict[str, Span]:
    declared = (pair for node in parse(source) for pair in tree.declared(node).items())
    return {name: span for name, span in declared if name[0] != "_"}


@cache
def _prelude() -> dict[str, Span]:
    return offered(sources.read_source(str(sources.LIBRARY / "prelude.mg")))


def visible(statements: Sequence[tree.Statement], offset: int, is_called: bool) -> dict[str, Span]:
    """The names in scope at `offset`. For a name that `is_called`, defs win over plain values."""
    names, defs = dict(_prelude()), dict(_prelude())
    for node in _declaring(statements, offset):
        names |= tree.declared(node)
        defs |= tree.declared(node) if isinstance(node, tree.Def | tree.Parameter) else {}
    return names | defs if is_called else names


def _declaring(statements: Sequence[tree.Statement], offset: int) -> Iterator[object]:
    before = [node for node in statements if node.span.start <= offset]
    yield from (node for node in before[:-1] if not isinstance(node, tree.For))
    if not before:
        return
    node = before[-1]
    passed = node.span.source.text[node.span.start : offset]
    is_open = passed.count("{") > passed.count("}")
    is_within = is_open or "\n" not in passed or passed.count("(") > passed.count(")")
    is_value = isinstance(node, tree.Binding) and is_within and offset >= node.value.span.start
    if not is_value and (is_within or not isinstance(node, tree.For)):
        yield node
    if not is_within:
        return
    match node:
        case tree.Def():
            yield from (*node.parameters, *_declaring(node.body, offset))
        case tree.If():
            is_else = node.otherwise and node.otherwise[0].span.start <= offset
            yield from _declaring(node.otherwise if is_else else node.then, offset)
        case tree.For() | tree.While():
            yield from _declaring(node.body.statements, offset)
        case _:
            for part in tree.walk(node):
                if not isinstance(part, tree.Comprehension | tree.Def):
                    continue
                if part.span.start <= offset <= part.span.end:
                    yield from part.parameters if isinstance(part, tree.Def) else [part]
