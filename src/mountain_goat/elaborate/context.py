"""What every part of the elaborator works with: the builder, the place, and ways to refuse."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from mountain_goat import files, limits
from mountain_goat.diagnostics import CompileError, Diagnostic, Note, Site, Source, Span, refusal
from mountain_goat.elaborate.values import Closure, Meaning, Namespace, Scope, Text, Variable
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.types import BOOL, F32, F64, INT, Value
from mountain_goat.syntax import tree


@dataclass
class Findings:
    """What elaborating finds out on the way, for later lines, messages and tools."""

    ended: set[str] = field(default_factory=set)
    """Names that were bound inside braces, and so may have ended with them."""
    origins: dict[Value, Span] = field(default_factory=dict)
    """Where the parameters of the def being checked were declared."""
    saved: dict[Text, Meaning] = field(default_factory=dict)
    """What the program is sure to have saved by now, by path."""
    has_saved: bool = False
    """Whether it may have saved anything, so that a file is no longer as it was found."""
    checks: list[Value] = field(default_factory=list)
    """The conditions of the checks that exported defs keep: all that guard more than output."""
    defs: dict[tree.Def, Closure] = field(default_factory=dict)
    """The defs at the top level of each file."""
    inferred: dict[tree.Def, Meaning] = field(default_factory=dict)
    """The result of each def that could be checked for all sizes."""
    leaf_names: dict[object, list[str]] = field(default_factory=dict)
    """For each `mg.grad`, the names of the leaves that it is taken with respect to."""


@dataclass
class Inquiry:
    """For a tool that wants every error, and what each part of the main file stands for."""

    errors: list[Diagnostic] = field(default_factory=list)
    unsaved: Mapping[str, str] = field(default_factory=dict)
    """Texts that stand in for the files at these absolute paths."""
    seen: dict[Span, list[tuple[Meaning, Site | None]]] | None = None
    """Each meaning that was found at a span, with the call that it was found in."""


class CascadedError(CompileError):
    """An error caused by one that is already reported, and so not reported itself."""


class Undecidable(Exception):
    """A def cannot be checked for all sizes at once, so it is checked at each call instead."""


@dataclass
class Exits:
    """The flags that `return`, `break` and `continue` set in the current def, and its result."""

    returned: Variable
    broke: Variable
    continued: Variable
    result: Variable = field(default_factory=lambda: Variable(None))


Execute: TypeAlias = Callable[[Sequence[tree.Statement], Scope], None]


class Context:
    """The elaborator's state. Expressions, calls and statements are mutually recursive, so `call`
    and `execute` are callbacks, which keeps the imports free of cycles."""

    call: Callable[[Meaning, Sequence[Meaning], Mapping[str, Meaning]], Meaning]
    execute: Execute

    def __init__(
        self, source: Source, interface: Interface, precision: str, fix_params: bool
    ) -> None:
        self.builder = Builder()
        self.interface = interface
        self.real = F64 if precision == "f64" else F32
        self.is_mixed = precision == "mixed"
        self.fix_params = fix_params
        """Whether params are consts."""

        name = re.sub(r"\W|^(?=\d)", "_", Path(source.location).stem)
        self.main = self.file = Namespace(name, Scope(), source)
        self.modules: dict[str, Namespace | None] = {os.path.abspath(source.location): None}
        """By path. None while it is being imported."""

        self.prelude: Scope | None = None

        self.caller: Site | None = None
        self.exits = self.new_exits()
        self.stream = Variable((self.builder.size(0), self.builder.size(0)))
        """The random stream: its key, and how many numbers it has given."""
        self.gradients = 0
        """How many derivatives enclose the code being elaborated."""
        self.is_replaying = False
        """Whether this code has run once already, and had its effects."""
        self.defining = ""
        """The def that is being checked for all sizes, if any."""

        self.borrows: list[Any] = []
        """The var arguments of the calls that are under way."""

        self.findings = Findings()
        self.inquiry: Inquiry | None = None
        self.work = 0
        """Calls and unrolled rounds so far."""

    def new_exits(self) -> Exits:
        return Exits(*(Variable(self.constant(False)) for _ in range(3)))

    def observe(self, span: Span, meaning: Meaning, caller: Site | None = None) -> None:
        if self.inquiry and self.inquiry.seen is not None and not span.source.library:
            self.inquiry.seen.setdefault(span, []).append((meaning, caller or self.caller))

    def at(self, span: Span) -> None:
        self.builder.site = Site(span, self.caller)

    @property
    def site(self) -> Site:
        assert self.builder.site
        return self.builder.site

    def error(self, message: str, help: str = "", notes: Sequence[Note] = ()) -> CompileError:
        # Either may quote a name from a file, which must not act on the terminal.
        return refusal(self.site, files.visible(message), files.visible(help), notes)

    @property
    def is_spent(self) -> bool:
        return self.work + self.builder.count > limits.OPERATIONS

    def spend(self, work: int = 1, foreseen: int = 0) -> None:
        self.work += work
        if self.work + self.builder.count + foreseen > limits.OPERATIONS:
            self.work += foreseen
            raise self.error(
                f"the program unrolls to more than the limit of {limits.OPERATIONS:,} operations",
                "a loop over a range stays a loop, where calls and comprehensions are written out",
            )

    def constant(self, number: float | bool) -> Value:
        whole = BOOL if isinstance(number, bool) else INT
        return self.builder.full(number, whole if isinstance(number, int) else self.real)
