"""The grammar of expressions, by recursive descent."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from mountain_goat import limits
from mountain_goat.diagnostics import Source, Span, refusal
from mountain_goat.syntax import tree
from mountain_goat.syntax.lexer import END, Cursor, is_name, too_deep

_T = TypeVar("_T")

_NOT, _COMPARISON, _NEGATION = 3, 4, 7
_PRECEDENCE = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], _COMPARISON),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/", "//", "%", "@"], 6),
}
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", '\\"': '"', "\\\\": "\\", "{{": "{", "}}": "}"}
_STRING_PIECE = re.compile(r"\\.|\{\{|\}\}|\{([^{}]*)\}|[{}]|[^\\{}]+")
_HOLE = re.compile(r"(.*?)(?::([^\[\]():]*))?")
_LONGEST_WHOLE_NUMBER = 300


class ExpressionParser(Cursor):
    def __init__(
        self, source: Source, start: int = 0, end: int | None = None, recovers: bool = False
    ) -> None:
        super().__init__(source, start, end, recovers)
        self.mentions = tree.Mentions(set(), Counter(), set(), set())
        self.depth = 0
        self.own_names: set[str] = set()
        """Every name declared so far, in any scope."""

    # expression = lambda_def | operation ["if" operation "else" expression]
    def expression(self) -> tree.Expression:
        start = self.start
        if self.next_token == "=>" or (self.token == "(" and self.opens_parameters()):
            return self.lambda_def()
        value = self.operation(1)
        if self.token != "if":
            return value
        self.advance()
        condition = self.operation(1)
        self.expect("else", "to finish `a if c else b`")
        otherwise = self.nested(self.expression)
        return tree.Conditional(self.span_from(start), condition, value, otherwise)

    def opens_parameters(self) -> bool:
        end = self.position + 1
        while is_name(self.tokens[end]) or self.tokens[end] == ",":
            end += 1
        return self.tokens[end : end + 2] == [")", "=>"]

    # lambda_def = (name | "(" {name ","} ")") "=>" expression
    def lambda_def(self) -> tree.Def:
        start, first_token = self.start, self.position
        parameters = [
            tree.Parameter(self.here(), self.declared("a parameter's name"), None, None, [])
            for _ in (self.commas(")") if self.accept("(") else [None])
        ]
        self.require_distinct(parameters)
        self.advance()
        with self.mentioning() as mentions:
            value = self.nested(self.expression)
        body: list[tree.Statement] = [tree.Return(value.span, value)]
        span, length = self.span_from(start), self.position - first_token
        return tree.Def(span, tree.UNNAMED, parameters, None, body, mentions, length)

    def require_distinct(self, parameters: list[tree.Parameter]) -> None:
        first: dict[str, tree.Parameter] = {}
        for each in parameters:
            if first.setdefault(each.name, each) is not each:
                raise refusal(each.span, f"two parameters are named '{each.name}'")

    # operation = operand {operator operation}, where operators bind at least as tightly as `lowest`
    def operation(self, lowest: int) -> tree.Expression:
        start = self.start
        value = self.operand(lowest)
        while (level := _PRECEDENCE.get(self.token, 0)) >= lowest:
            rest = []
            while _PRECEDENCE.get(self.token) == level:
                rest.append((self.advance(), self.operation(level + 1)))
            value = tree.Chain(self.span_from(start), value, rest)
            if level == _COMPARISON and len(rest) > 1:
                raise refusal(value.span, "comparisons do not chain", "write `a < b and b < c`")
        return value

    # operand = "-" operand | "not" operation | postfix ["**" operand]
    def operand(self, lowest: int = _NEGATION) -> tree.Expression:
        start, token = self.start, self.token
        if token == "-" or (token == "not" and lowest <= _NOT and "not" not in self.own_names):
            self.advance()
            inner = self.nested(self.operand if token == "-" else lambda: self.operation(_NOT))
            return tree.Unary(self.span_from(start), token, inner)
        value = self.primary(start)
        if self.token in ("(", "[", "."):
            value = self.postfix(value, start)
        if self.token == "**":
            rest = [(self.advance(), self.nested(self.operand))]
            return tree.Chain(self.span_from(start), value, rest)
        return value

    # postfix = primary {"(" arguments ")" | "[" subscript {"," subscript} "]" | "." name}
    def postfix(self, value: tree.Expression, start: int) -> tree.Expression:
        for _ in range(limits.NESTING):
            if self.accept("("):
                arguments, named = self.entries(self.argument, tree.Comprehension)
                value = tree.Call(self.span_from(start), value, arguments, named)
                self.note_call(value)
            elif self.accept("["):
                items = [self.subscript() for _ in self.commas("]")]
                value = tree.Index(self.span_from(start), value, items)
            elif self.accept("."):
                name = self.identifier("a field's name")
                self.mentions.fields.add(name)
                value = tree.Field(self.span_from(start), value, name)
            else:
                return value
        raise too_deep(self.here())

    # argument = "var" target | entry
    def argument(self) -> tree.Expression:
        start = self.start
        if not self.accept_var():
            return self.entry()
        target = self.target(self.expression(), "given as a var argument")
        return tree.VarArgument(self.span_from(start), target)

    def accept_var(self) -> bool:
        """`var` is a keyword only before a name, so a value may still be called that."""
        is_operator = self.next_token in ("and", "or", "if", "for")
        return is_name(self.next_token) and not is_operator and self.accept("var")

    # target = name {"." name | "[" subscript {"," subscript} "]"}
    def target(self, node: tree.Expression, use: str) -> tree.Expression:
        root = node
        while isinstance(root, tree.Field | tree.Index):
            root = root.base
        if not isinstance(root, tree.Name):
            raise refusal(root.span, f"only a var, or a part of one, can be {use}")
        self.mentions.assigned.add(root.name)
        return node

    # entry = ["..."] expression
    def entry(self) -> tree.Expression:
        start, spreads = self.start, self.accept("...")
        value = self.expression()
        return tree.Spread(self.span_from(start), value) if spreads else value

    # subscript = "..." | expression | [expression] ":" [expression] [":" [expression]]
    def subscript(self) -> tree.Expression | tree.Slice | tree.Dots:
        def bound() -> tree.Expression | None:
            return None if self.token in (":", ",", "]") else self.expression()

        start = self.start
        if self.accept("..."):
            return tree.Dots(self.span_from(start))
        first = None if self.token == ":" else self.expression()
        if first and self.token != ":":
            return first
        self.advance()
        stop = bound()
        step = bound() if self.accept(":") else None
        return tree.Slice(self.span_from(start), first, stop, step)

    # primary = name | number | string | "[" expression {"," expression} "]" | "(" entries ")"
    def primary(self, start: int) -> tree.Expression:
        token = self.token
        if is_name(token):
            self.mentions.names.add(self.advance())
            return tree.Name(Span(self.source, start, start + len(token)), token)
        if token[:1].isdigit() or (token[:1] == "." and token[1:2].isdigit()):
            return self.number(Span(self.source, start, start + len(token)))
        if token[:1] == '"':
            self.advance()
            return self.string(self.span_from(start))
        if self.accept("["):
            items = [self.expression() for _ in self.commas("]")]
            return tree.Bracket(self.span_from(start), items)
        if self.accept("("):
            items, fields = self.entries(self.entry, tree.Comprehension)
            if any(isinstance(item, tree.Spread) for item in items):
                return tree.Spreading(self.span_from(start), items, fields)
            return self.parenthesised(start, items, fields, tree.Tuple, tree.Record)
        raise self.unexpected("an expression")

    def number(self, span: Span) -> tree.Number:
        if not self.token.isascii():
            raise self.unexpected("an expression")
        digits = self.advance().replace("_", "")
        whole = digits.isdigit() and len(digits) <= _LONGEST_WHOLE_NUMBER
        return tree.Number(span, int(digits) if whole else float(digits))

    def string(self, span: Span) -> tree.String:
        parts: list[str | tree.Hole] = []
        for match in _STRING_PIECE.finditer(self.source.text, span.start + 1, span.end - 1):
            piece, place = match[0], Span(self.source, *match.span())
            if piece in _ESCAPES:
                parts.append(_ESCAPES[piece])
            elif match[1] is not None:
                parts.append(self.hole(*match.span(1)))
            elif piece[0] == "\\":
                raise refusal(place, f"unknown escape {piece}", "a backslash is written \\\\")
            elif piece in "{}":
                help = f"a brace that stands for itself is written {piece * 2}"
                if piece == "{" and self.start == span.end and is_name(self.token):
                    help = "a string cannot go inside another's braces: name the value with let"
                raise refusal(place, f"unmatched '{piece}' in a string", help)
            else:
                parts.append(piece)
        return tree.String(span, parts)

    # hole = "{" expression [":" format] "}"
    def hole(self, start: int, end: int) -> tree.Hole:
        match = _HOLE.fullmatch(self.source.text, start, end)
        assert match
        inner = ExpressionParser(self.source, start, match.end(1))
        inner.mentions, inner.own_names = self.mentions, self.own_names - {"not"}
        value = inner.expression()
        if inner.token != END:
            raise inner.unexpected("'}'")
        return tree.Hole(value, match[2] or "")

    # Types and expressions write their tuples, records and comprehensions alike.
    def parenthesised(
        self,
        start: int,
        items: list[_T],
        fields: dict[str, _T],
        as_tuple: Callable[[Span, list[_T]], _T],
        as_record: Callable[[Span, dict[str, _T]], _T],
    ) -> _T:
        span = self.span_from(start)
        if items and fields:
            raise refusal(span, "name every field of a record, or none to make a tuple")
        if len(items) == 1 and self.tokens[self.position - 2] != ",":
            return items[0]
        return as_record(span, fields) if fields else as_tuple(span, items)

    # entries = {item ","} {name ("=" | ":") item ","} | item "for" pattern "in" expression
    def entries(
        self,
        item: Callable[[], _T],
        as_comprehension: Callable[[Span, _T, tree.Pattern, tree.Expression], _T],
    ) -> tuple[list[_T], dict[str, _T]]:
        items: list[_T] = []
        named: dict[str, _T] = {}
        separator = ":" if as_comprehension is tree.RepeatedType else "="
        for _ in self.commas(")"):
            start = self.start
            if self.next_token == separator and is_name(self.token):
                if self.token in named:
                    raise refusal(self.here(), f"'{self.token}' is given twice")
                name, _ = self.advance(), self.advance()
                named[name] = item()
                continue
            if named and self.token == "..." and as_comprehension is tree.Comprehension:
                span = self.here()
                items.append(cast(_T, tree.Spread(span, tree.Record(span, cast(Any, named)))))
                named = {}
            if named:
                raise refusal(self.here(), "an entry without a name cannot follow a named one")
            entry = item()
            if self.accept("for"):
                pattern = self.pattern()
                self.expect("in")
                over = self.operation(1)
                entry = as_comprehension(self.span_from(start), entry, pattern, over)
            items.append(entry)
        return items, named

    # pattern = part {"," part};  part = name | "(" pattern ")"
    def pattern(self) -> tree.Pattern:
        parts: list[tree.Pattern] = []
        while not parts or self.accept(","):
            if self.accept("("):
                parts.append(self.pattern())
                self.expect(")")
            else:
                parts.append(tree.Name(self.here(), self.declared()))
        return parts[0] if len(parts) == 1 else parts

    def declared(self, what: str = "a name") -> str:
        """Parse a name that is being defined, and note it: it may shadow `not` or a built-in."""
        self.own_names.add(self.token)
        return self.identifier(what)

    def commas(self, closer: str) -> Iterator[None]:
        """Yield before each entry of a comma-separated list, and consume its closing bracket."""
        while self.token != closer:
            yield
            if self.token != closer and not self.accept(","):
                raise self.unexpected(f"',' or '{closer}'")
        self.advance()

    def nested(self, parse: Callable[[], _T]) -> _T:
        """Parse something that recurses with no bracket for the lexer to have counted."""
        self.depth += 1
        if self.depth > limits.NESTING:
            raise too_deep(self.here())
        parsed = parse()
        self.depth -= 1
        return parsed

    def note_call(self, call: tree.Call) -> None:
        if isinstance(call.callee, tree.Name):
            self.mentions.calls[call.callee.name] += 1
            functions = call.arguments[: tree.FUNCTIONS_TAKEN.get(call.callee.name, 0)]
            if call.callee.name not in self.own_names:
                self.mentions.calls.update(x.name for x in functions if isinstance(x, tree.Name))

    @contextmanager
    def mentioning(self) -> Iterator[tree.Mentions]:
        """Collect the names used inside, which the enclosing code then uses too."""
        outer, inner = self.mentions, tree.Mentions(set(), Counter(), set(), set())
        self.mentions = inner
        yield inner
        self.mentions = outer
        outer.names.update(inner.names)
        outer.calls.update(inner.calls)
        outer.assigned.update(inner.assigned)
        outer.fields.update(inner.fields)
