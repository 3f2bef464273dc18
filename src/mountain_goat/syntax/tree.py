"""The syntax tree. Every node knows the text it came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import TypeAlias, TypeVar, cast, dataclass_transform

from mountain_goat.diagnostics import Diagnostic, Span

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, eq_default=False)
def _node(cls: type[_T]) -> type[_T]:
    # Frozen for the type checker only: enforcing it at run time doubles the cost of parsing.
    return dataclass(slots=True, eq=False, repr=False)(cls)


# Expressions


@_node
class Number:
    span: Span
    value: int | float


@_node
class Name:
    span: Span
    name: str


@_node
class Hole:
    """`{value:spec}` inside a string."""

    value: Expression
    spec: str


@_node
class String:
    span: Span
    parts: list[str | Hole]


@_node
class Bracket:
    span: Span
    items: list[Expression]


@_node
class Tuple:
    span: Span
    items: list[Expression]


@_node
class Record:
    span: Span
    fields: dict[str, Expression]


@_node
class Spread:
    """`...value`, among the entries of a call or of a `Spreading`."""

    span: Span
    value: Expression


@_node
class Spreading:
    """Parentheses that hold a `Spread`. Its value decides between a tuple and a record."""

    span: Span
    items: list[Expression]
    fields: dict[str, Expression]


@_node
class VarArgument:
    """`var x.part`, in a call."""

    span: Span
    target: Expression


@_node
class Comprehension:
    span: Span
    item: Expression
    pattern: Pattern
    over: Expression


@_node
class Unary:
    span: Span
    operator: str
    operand: Expression


@_node
class Chain:
    """`first op a op b ...`, left to right. It is flat so that a long sum is not a deep tree."""

    span: Span
    first: Expression
    rest: list[tuple[str, Expression]]


@_node
class Conditional:
    span: Span
    condition: Expression
    then: Expression
    otherwise: Expression


@_node
class Call:
    span: Span
    callee: Expression
    arguments: list[Expression]
    named: dict[str, Expression]


@_node
class Field:
    span: Span
    base: Expression
    name: str


@_node
class Slice:
    span: Span
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@_node
class Dots:
    span: Span


@_node
class Index:
    span: Span
    base: Expression
    items: list[Expression | Slice | Dots]


Pattern: TypeAlias = "Name | list[Pattern]"


# Types


@_node
class Unknown:
    """The size `?`, or `time?`."""

    span: Span
    name: Name | None = None


@_node
class NamedType:
    """`tensor[...]`, `int[...]`, `bool[...]`, or an alias with its sizes."""

    span: Span
    name: Name | Field
    sizes: list[Expression | Unknown | Dots]


@_node
class TupleType:
    span: Span
    items: list[Type]


@_node
class RecordType:
    span: Span
    fields: dict[str, Type]


@_node
class RepeatedType:
    span: Span
    item: Type
    pattern: Pattern
    over: Expression


Type: TypeAlias = NamedType | TupleType | RecordType | RepeatedType


# Statements

RESULT = "the result"
"""What a `return` assigns to."""
UNNAMED = "the unnamed def"
FUNCTIONS_TAKEN = {
    **dict.fromkeys(["grad", "value_and_grad", "jvp", "vjp", "jacobian", "hessian"], 1),
    **{"map": 1, "fold": 1, "vmap": 1, "checkpoint": 1, "custom_grad": 2},
}
"""So many of these built-ins' first arguments are functions, and are looked up as such."""


@_node
class Mentions:
    """The names that a stretch of source uses, which is all that a def needs to capture."""

    names: set[str]
    calls: Counter[str]
    """Names used as functions, with how often."""
    assigned: set[str]
    fields: set[str]


@_node
class Binding:
    span: Span
    keyword: str
    """let, var, const or param"""
    pattern: Pattern
    type: Type | None
    value: Expression


@_node
class Assign:
    span: Span
    targets: list[Expression]
    operator: str
    """Empty for plain `=`."""
    value: Expression


@_node
class Parameter:
    span: Span
    name: str
    type: Type | None
    default: Expression | None
    size_names: list[str]
    """The names in its type, among which are its size variables."""
    is_var: bool = False


@_node
class Def:
    span: Span
    name: str
    parameters: list[Parameter]
    result: Type | None
    body: list[Statement]
    mentions: Mentions
    length: int
    """In tokens."""


@_node
class Alias:
    span: Span
    name: str
    parameters: list[str]
    type: Type
    mentions: Mentions


@_node
class Output:
    span: Span
    keyword: str
    """print or write"""
    value: Expression


@_node
class Assert:
    span: Span
    condition: Expression
    message: Expression | None


@_node
class Return:
    span: Span
    value: Expression


@_node
class Jump:
    span: Span
    keyword: str
    """break or continue"""


@_node
class If:
    span: Span
    condition: Expression
    then: list[Statement]
    otherwise: list[Statement]


@_node
class Body:
    """The body of a loop."""

    statements: list[Statement]
    assigned: set[str]
    breaks: bool
    """Whether it can be left early, by `break` or `return`."""


@_node
class For:
    span: Span
    pattern: Pattern
    over: Expression
    body: Body


@_node
class While:
    span: Span
    condition: Expression
    body: Body


@_node
class Import:
    span: Span
    name: str


@_node
class Precision:
    span: Span
    name: str


@_node
class Evaluate:
    span: Span
    call: Call


@_node
class Broken:
    """A statement that could not be parsed, with the names that it seems to declare."""

    span: Span
    names: list[str]
    error: Diagnostic


Expression: TypeAlias = (
    Number | Name | String | Bracket | Tuple | Record | Spread | Spreading | Comprehension
    | Unary | Chain | Conditional | Call | VarArgument | Field | Index | Def
)  # fmt: skip
Statement: TypeAlias = (
    Binding | Assign | Def | Alias | Output | Assert | Return | Jump
    | If | For | While | Import | Precision | Evaluate | Broken
)  # fmt: skip


def declared(part: object) -> dict[str, Span]:
    """The names that a node binds, apart from any inside it."""
    match part:
        case Binding() | For() | Comprehension() | RepeatedType():
            return {x.name: x.span for x in walk(part.pattern) if isinstance(x, Name)}
        case Parameter():
            return dict.fromkeys([*part.size_names, part.name], part.span)
        case Def() | Alias() | Import():
            return {part.name: part.span}
    return dict.fromkeys(part.names, part.span) if isinstance(part, Broken) else {}


def walk(part: object) -> Iterator[object]:
    """Every node in `part`, each before those inside it."""
    inner: Iterable[object] = ()
    if isinstance(part, dict):
        inner = part.values()
    elif type(part) in (list, tuple):
        inner = cast("Iterable[object]", part)
    elif is_dataclass(part) and not isinstance(part, Mentions):
        yield part
        inner = (getattr(part, each.name) for each in fields(part))
    for each in inner:
        yield from walk(each)
