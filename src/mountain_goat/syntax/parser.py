"""The grammar of statements and types. A keyword is a keyword only where a statement starts."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile

from mountain_goat.diagnostics import CompileError, Diagnostic, Source, Span, did_you_mean, refusal
from mountain_goat.syntax import tree
from mountain_goat.syntax.expressions import ExpressionParser
from mountain_goat.syntax.lexer import END, is_name

_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "//=", "%=", "**=", "@=")
KEYWORDS = (
    "let", "var", "const", "param", "def", "type", "print", "write", "assert", "return",
    "break", "continue", "if", "for", "while", "import", "precision",
)  # fmt: skip
_FALSE_STARTS = {
    "elif": "write else if",
    "else": "else must follow the closing brace of an if",
    "from": "write import nn, and then nn.softmax",
    **dict.fromkeys("+-*/@", "to go on over several lines, put the expression in parentheses"),
}
_DECLARING = {"let": 99, "var": 99, **dict.fromkeys(["const", "param", "def", "type", "import"], 1)}
"""How many tokens after each keyword may be names that it declares."""
COMPACT_SIZES = re.compile(r"\[\s*(?:[0-9]{1,18}|\?)(?:\s*x\s*(?:[0-9]{1,18}|\?))+\s*\]")
_COMPACT_SIZE = re.compile(r"[0-9]+|\?")


def parse_module(source: Source) -> tuple[Source, list[tree.Statement]]:
    """With the source that its spans name. An editor imports the same files after every edit."""
    return _parsed(source.path, source.text, source.library, source.location)


@lru_cache(maxsize=16)
def _parsed(
    path: str, text: str, library: bool, location: str
) -> tuple[Source, list[tree.Statement]]:
    source = Source(path, text, library, location)
    return source, parse(source)


def parse(source: Source, errors: list[Diagnostic] | None = None) -> list[tree.Statement]:
    """Given a list for the `errors`, it leaves a `Broken` for each bad statement, and goes on."""
    try:
        return _Parser(source).statements("")
    except CompileError as first:
        if errors is None:
            raise
        errors.append(first.diagnostic)
    with suppress(CompileError):
        statements = _Parser(source, recovers=True).statements("")
        broken = [x for x in tree.walk(statements) if isinstance(x, tree.Broken)]
        at = errors[0].place.start if errors[0].place else -1
        errors += (x.error for x in broken if not x.span.start <= at <= x.span.end)
        return statements
    return []


class _Parser(ExpressionParser):
    breaks: bool | None = None
    """Whether the loop being parsed has a `break` so far; None outside any loop."""

    # statements = {[statement] END}
    def statements(self, closer: str) -> list[tree.Statement]:
        parsed = []
        while self.token != closer:
            if not self.token:
                raise self.unexpected("'}'")
            if self.accept(END):
                continue
            first, state = self.position, (self.mentions, self.breaks, self.depth)
            try:
                statement = self.statement()
                if self.token not in (END, closer):
                    raise self.unexpected("the end of the line")
            except CompileError as error:
                if self.faults is None:
                    raise
                self.mentions, self.breaks, self.depth = state
                statement = self.broken(first, self.faults, error)
            parsed.append(statement)
        return parsed

    def broken(
        self, first: int, faults: dict[int, CompileError], error: CompileError
    ) -> tree.Broken:
        """Pass over the statement that starts at token `first`, with any blocks that it has."""
        tokens, end, depth = self.tokens, first, 0

        def column(position: int) -> int:
            start = self.ends[position] - len(tokens[position])
            return start - self.source.text.rfind("\n", 0, start)

        def goes_on() -> bool:
            """Lines that are indented further belong to it."""
            following = tokens[end + 1]
            is_inside = following not in (END, "}") and column(end + 1) > column(first)
            return tokens[end] != "}" and (
                tokens[end] != END or following in ("{", "else") or is_inside
            )

        while tokens[end + 1] and (depth or goes_on()):
            depth += (tokens[end] == "{") - (tokens[end] == "}")
            end += 1
        self.position, self.token = max(end, first + 1), tokens[max(end, first + 1)]
        keyword, *rest = tokens[first : self.position]
        declared = takewhile(
            lambda token: token not in ("=", ":"), rest[: _DECLARING.get(keyword, 0)]
        )
        cause = next((faults[i] for i in range(first, self.position) if i in faults), error)
        span = Span(self.source, self.ends[first] - len(keyword), self.ends[self.position])
        return tree.Broken(span, list(filter(is_name, declared)), cause.diagnostic)

    # block = "{" statements "}"
    def block(self) -> list[tree.Statement]:
        if self.token == END and self.next_token == "{":
            self.advance()
        if not self.accept("{"):
            help = {":": "a block is written in braces", "=": "comparison is written =="}
            raise self.unexpected("'{'", help.get(self.token, ""))
        body = self.statements("}")
        self.advance()
        return body

    def statement(self) -> tree.Statement:
        start, keyword = self.start, self.token
        if keyword == "continue" and self.next_token not in (END, "}"):
            return self.assignment()
        if keyword not in KEYWORDS or self.next_token in _ASSIGNMENTS:
            return self.assignment()
        if keyword in ("let", "var", "const", "param", "type", "import", "precision") and (
            self.next_token in ("[", ".")
        ):
            return self.assignment()
        self.advance()
        match keyword:
            case "def":
                return self.definition()
            case "type":
                return self.alias()
            case "if":
                return self.branch(start)
            case "for" | "while":
                return self.loop(start, keyword)
            case "print" | "write":
                value = self.expression()
                return tree.Output(self.span_from(start), keyword, value)
            case "assert":
                condition = self.expression()
                message = None
                if self.accept(","):
                    self.accept(END)
                    message = self.expression()
                return tree.Assert(self.span_from(start), condition, message)
            case "return":
                self.mentions.assigned.add(tree.RESULT)
                value = self.expressions()
                return tree.Return(self.span_from(start), value)
            case "break" | "continue":
                if self.breaks is None:
                    raise refusal(self.span_from(start), f"{keyword} is outside any loop")
                self.breaks |= keyword == "break"
                return tree.Jump(self.span_from(start), keyword)
            case "import":
                return tree.Import(self.here(), self.identifier("a module's name"))
            case "precision":
                if self.token not in ("f32", "f64", "mixed"):
                    raise self.unexpected("f32, f64 or mixed")
                return tree.Precision(self.here(), self.advance())
        return self.binding(start, keyword)

    # binding = ("let" | "var" | "const" | "param") pattern [":" type] "=" expressions
    def binding(self, start: int, keyword: str) -> tree.Binding:
        pattern = self.pattern()
        declared = self.type() if self.accept(":") else None
        self.expect("=")
        value = self.expressions()
        return tree.Binding(self.span_from(start), keyword, pattern, declared, value)

    # assignment = expression {"," expression} assign-operator expressions | call
    def assignment(self) -> tree.Assign | tree.Evaluate:
        start, first = self.start, self.token
        targets = [self.expression()] if is_name(first) else []
        while targets and self.accept(","):
            targets.append(self.expression())
        if not targets or self.token not in _ASSIGNMENTS:
            if len(targets) == 1 and isinstance(targets[0], tree.Call):
                return tree.Evaluate(targets[0].span, targets[0])
            help = (
                _FALSE_STARTS.get(first)
                or did_you_mean(first, KEYWORDS)
                or "show a value with print, name it with let, or in a def give it with return"
            )
            raise refusal(
                Span(self.source, start, start + len(first)), "expected a statement", help
            )
        targets = [self.target(each, "assigned to") for each in targets]
        operator = self.advance()[:-1]
        value = self.expressions()
        return tree.Assign(self.span_from(start), targets, operator, value)

    # expressions = expression {"," expression}
    def expressions(self) -> tree.Expression:
        start = self.start
        items = [self.expression()]
        while self.accept(","):
            items.append(self.expression())
        return items[0] if len(items) == 1 else tree.Tuple(self.span_from(start), items)

    # definition = "def" name "(" parameters ")" ["->" type] ("=" expression | block)
    def definition(self) -> tree.Def:
        span, first_token = self.here(), self.position
        name = self.declared("the def's name")
        outer_breaks, self.breaks = self.breaks, None
        with self.mentioning() as mentions:
            self.expect("(")
            parameters = [self.parameter() for _ in self.commas(")")]
            self.require_distinct(parameters)
            result = self.type() if self.accept("->") else None
            if self.accept("="):
                value = self.expression()
                body: list[tree.Statement] = [tree.Return(value.span, value)]
            elif "{" in (self.token, self.next_token):
                body = self.block()
            else:
                raise self.unexpected("'=' or '{' to start the def's body")
            mentions.assigned.clear()  # A def can assign to nothing outside it.
        self.breaks = outer_breaks
        length = self.position - first_token
        return tree.Def(span, name, parameters, result, body, mentions, length)

    # parameter = "var" name [":" type] | name [":" type] ["=" expression]
    def parameter(self) -> tree.Parameter:
        start, is_var = self.start, self.accept_var()
        name = self.declared("a parameter's name")
        with self.mentioning() as mentions:
            declared = self.type() if self.accept(":") else None
        span = self.span_from(start)
        default = self.expression() if self.accept("=") else None
        if is_var and default:
            raise refusal(span, "a var parameter cannot have a default")
        size_names = sorted(mentions.names - set(mentions.calls))
        return tree.Parameter(span, name, declared, default, size_names, is_var)

    # alias = "type" name ["[" name {"," name} "]"] "=" type
    def alias(self) -> tree.Alias:
        span = self.here()
        name = self.identifier("the type's name")
        parameters = [self.identifier() for _ in self.commas("]")] if self.accept("[") else []
        self.expect("=")
        with self.mentioning() as mentions:
            return tree.Alias(span, name, parameters, self.type(), mentions)

    # branch = "if" expression block ["else" (branch | block)]
    def branch(self, start: int) -> tree.If:
        condition = self.expression()
        span = self.span_from(start)
        then = self.block()
        if self.token == END and self.next_token == "else":
            self.advance()
        otherwise: list[tree.Statement] = []
        if self.accept("else"):
            inner = self.start
            chained = self.accept("if")
            otherwise = [self.nested(lambda: self.branch(inner))] if chained else self.block()
        return tree.If(span, condition, then, otherwise)

    # loop = "for" pattern "in" expression block | "while" expression block
    def loop(self, start: int, keyword: str) -> tree.For | tree.While:
        pattern = None
        if keyword == "for":
            pattern = self.pattern()
            self.expect("in")
        with self.mentioning() as heading:
            subject = self.expression()
        span = self.span_from(start)
        outer_breaks, self.breaks = self.breaks, False
        with self.mentioning() as mentions:
            statements = self.block()
        breaks = self.breaks or tree.RESULT in mentions.assigned
        body = tree.Body(statements, mentions.assigned | heading.assigned, breaks)
        self.breaks = outer_breaks
        return (
            tree.For(span, pattern, subject, body) if pattern else tree.While(span, subject, body)
        )

    # type = name ["." name] ["[" size {"," size} "]" | "[4x8]"] | "(" entries ")"
    def type(self) -> tree.Type:
        start = self.start
        if self.accept("("):
            items, fields = self.entries(self.type, tree.RepeatedType)
            return self.parenthesised(start, items, fields, tree.TupleType, tree.RecordType)
        first = tree.Name(self.here(), self.identifier("a type"))
        self.mentions.names.add(first.name)
        self.mentions.calls[first.name] += 0  # Names a type or a module, so it is no size.
        name = tree.Field(self.here(), first, self.identifier()) if self.accept(".") else first
        sizes: list[tree.Expression | tree.Unknown | tree.Dots] = []
        if compact := COMPACT_SIZES.match(self.source.text, self.start):
            for size in _COMPACT_SIZE.finditer(self.source.text, *compact.span()):
                span = Span(self.source, *size.span())
                sizes.append(
                    tree.Unknown(span) if size[0] == "?" else tree.Number(span, int(size[0]))
                )
            while self.advance() != "]":
                pass
        elif self.accept("["):
            sizes = [self.size() for _ in self.commas("]")]
        return tree.NamedType(self.span_from(start), name, sizes)

    # size = [name] "?" | "..." | expression
    def size(self) -> tree.Expression | tree.Unknown | tree.Dots:
        span = self.here()
        if is_name(self.token) and self.next_token == "?":
            name, _ = tree.Name(span, self.advance()), self.advance()
            self.mentions.names.add(name.name)
            return tree.Unknown(span, name)
        if self.accept("?"):
            return tree.Unknown(span)
        return tree.Dots(span) if self.accept("...") else self.expression()
