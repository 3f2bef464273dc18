"""What an editor asks about one version of a text. Places are offsets in it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from mountain_goat.checking.errors import Examination
from mountain_goat.diagnostics import CompileError, Source, Span
from mountain_goat.editor import scopes
from mountain_goat.elaborate import expressions
from mountain_goat.elaborate.builtins import BUILTINS, CONSTANTS
from mountain_goat.elaborate.context import Inquiry
from mountain_goat.elaborate.definitions import signature
from mountain_goat.elaborate.messages import show_tree
from mountain_goat.elaborate.values import (
    Builtin,
    Closure,
    Derived,
    Meaning,
    Namespace,
    Number,
    Scope,
)
from mountain_goat.environment.interface import Interface
from mountain_goat.syntax import sources, tree
from mountain_goat.syntax.expressions import ExpressionParser
from mountain_goat.syntax.parser import KEYWORDS

_CALLS_SHOWN = 8
_LONGEST_HINT, _LONGEST_TYPE = 60, 1500
_CHAIN = re.compile(r"(?<![\w.\]])[^\W\d]\w*(?:\.\w+|\[[^\[\]\n]*\])*\Z")


class Analysis:
    def __init__(self, source: Source, unsaved: dict[str, str]) -> None:
        self.source = source
        self._seen: dict[Span, list[Any]] = {}
        inquiry = Inquiry(unsaved=unsaved, seen=self._seen)
        self.examination = Examination(source, Interface(), None, inquiry)
        self._program = self.examination.program
        self._statements = self._program.statements if self._program else []

    def hover(self, offset: int) -> tuple[Span, str, str] | None:
        """The innermost thing there, its type, and the comment on it if it is a def."""
        around = [x for x in self._seen if x.source is self.source and x.start <= offset < x.end]
        if not around:
            return None
        span = min(around, key=lambda span: span.end - span.start)
        types, meaning = self._types(span), self._seen[span][0][0]
        lines = [f"{shown}  # {calls}" if calls else shown for shown, calls in types.items()]
        is_def = isinstance(meaning, Closure)
        comment = sources.comment_above(meaning.definition.span) if is_def else ""
        return span, "\n".join(lines[:_CALLS_SHOWN]), comment

    def hints(self, start: int, end: int) -> Iterator[tuple[int, str]]:
        """The type of each `let` and `var` that states none."""
        for node in tree.walk(self._statements):
            if isinstance(node, tree.Binding) and node.keyword in ("let", "var") and not node.type:
                for span in tree.declared(node).values():
                    if start <= span.end <= end and span in self._seen:
                        yield span.end, _shortened(" | ".join(self._types(span)), _LONGEST_HINT)

    def definition(self, offset: int) -> Span | None:
        text = self.source.text
        words = re.compile(r"\w+").finditer(text, text.rfind("\n", 0, offset) + 1, offset + 200)
        word = next((x for x in words if x.start() <= offset <= x.end()), None)
        if not word:
            return None
        if text[: word.start()].endswith("."):
            module = self._meaning_before(word.start() - 1)
            return (
                scopes.offered(module.source).get(word[0])
                if isinstance(module, Namespace)
                else None
            )
        is_called = text[word.end() :].startswith("(")
        span = scopes.visible(self._statements, word.start(), is_called).get(word[0])
        meaning = self._seen[span][0][0] if span in self._seen and span else None
        return Span(meaning.source, 0, 0) if isinstance(meaning, Namespace) else span

    def completions(self, offset: int) -> dict[str, Meaning]:
        start = offset - len(
            re.findall(r"\w*\Z", self.source.text[max(offset - 99, 0) : offset])[0]
        )
        if not self.source.text[:start].endswith("."):
            declared = scopes.visible(self._statements, start, False)
            own = {name: self._seen.get(span, [(None,)])[0][0] for name, span in declared.items()}
            return {**dict.fromkeys([*KEYWORDS, *CONSTANTS]), **BUILTINS, **own}
        base = self._meaning_before(start - 1)
        if isinstance(base, Namespace):
            return base.public
        return base if isinstance(base, dict) else {}

    def call_at(self, offset: int) -> tuple[str, list[str], int] | None:
        """The signature of the call that is being written, its parameters, and the current one."""
        opened: list[tuple[int, list[int]]] = []
        text = self.source.text
        for mark in re.finditer(r'#.*|"(?:[^"\\\n]|\\.)*"|[][(){},]', text[:offset]):
            if mark[0] in "([{":
                opened.append((mark.start(), [mark.end()]))
            elif opened and mark[0] == ",":
                opened[-1][1].append(mark.end())
            elif opened and mark[0] in ")]}":
                opened.pop()
        for at, arguments in reversed(opened):
            function = self._meaning_before(at, True) if text[at] == "(" else None
            while isinstance(function, Derived):
                function = function.of
            if isinstance(function, Closure | Builtin):
                names = _parameters(function)
                given = re.match(r"\s*(\w+)\s*=(?!=)", text[arguments[-1] : offset])
                index = names.index(given[1]) if given and given[1] in names else len(arguments) - 1
                return self.shown(function), names, index
        return None

    def shown(self, meaning: Meaning) -> str:
        if isinstance(meaning, Closure) and self._program:
            return signature(self._program.context, meaning)
        if isinstance(meaning, Builtin):
            return f"{meaning.name}({', '.join(_parameters(meaning))})"
        if isinstance(meaning, Number):
            return "tensor" if meaning.whole is None else "int"
        return _shortened(show_tree(meaning), _LONGEST_TYPE)

    def _types(self, span: Span) -> dict[str, str]:
        """Each that was found there, with the calls that it was found in. Those of a def that was
        checked for all sizes are in its own terms."""
        own = [each for each in self._seen[span] if each[1] is None]
        found: dict[str, dict[int, None]] = {}
        for meaning, caller in (own or self._seen[span])[:200]:
            links = (
                (x.span for x in caller.chain() if x.span.source is self.source) if caller else ()
            )
            found.setdefault(self.shown(meaning), {}).update(
                {x.line: None for x in islice(links, 1)}
            )
        return {
            shown: f"called on line {', '.join(map(str, lines))}" if lines else ""
            for shown, lines in found.items()
        }

    def _meaning_before(self, end: int, is_called: bool = False) -> Meaning:
        """Of the `a.b[0]` that ends there, in a statement that need not parse."""
        chain = _CHAIN.search(self.source.text, self.source.text.rfind("\n", 0, end) + 1, end)
        if not chain or not self._program:
            return None
        context, scope = self._program.context, Scope()
        with suppress(CompileError), context.builder.scratch():
            parser = ExpressionParser(self.source, *chain.span())
            node = parser.expression()
            declared = scopes.visible(self._statements, chain.start(), is_called)
            for name in parser.mentions.names & declared.keys():
                for meaning, _ in self._seen.get(declared[name], ())[:1]:
                    scope.bind(name, meaning)
            return expressions.evaluate(context, node, scope)
        return None


def _parameters(function: Closure | Builtin) -> list[str]:
    if isinstance(function, Closure):
        return [parameter.name for parameter in function.definition.parameters]
    written = list(inspect.signature(function.function).parameters.values())[1:]
    return [each.name + "..." * (each.kind is each.VAR_POSITIONAL) for each in written]


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
