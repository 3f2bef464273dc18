"""Every error and warning in a program that can be found without running it."""

from __future__ import annotations

from mountain_goat.diagnostics import CompileError, Diagnostic, Source, UsageError
from mountain_goat.driver import pipeline
from mountain_goat.elaborate import warnings
from mountain_goat.elaborate.context import Inquiry
from mountain_goat.elaborate.program import Program
from mountain_goat.environment.interface import Interface
from mountain_goat.transforms.expanding import expand


class Examination:
    """Elaborates a program with error recovery, and collects its diagnostics."""

    def __init__(
        self, source: Source, interface: Interface, precision: str | None, inquiry: Inquiry
    ) -> None:
        self._errors = inquiry.errors
        self.program: Program | None = None
        with pipeline.compiling():
            try:
                reroll = inquiry.seen is None
                self.program = Program(source, interface, precision, False, reroll, inquiry)
            except UsageError:
                raise
            except CompileError as error:
                self._errors.append(error.diagnostic)
            context = self.program.context if self.program else None
            self._warnings = (
                list(warnings.warnings(context)) if context and not context.is_spent else []
            )

    def transform(self) -> None:
        """Also find the errors that only autodiff raises. This doubles the time taken."""
        try:
            with pipeline.compiling():
                if self.program and not self._errors:
                    expand(self.program.builder.function("main"))
        except CompileError as error:
            self._errors.append(error.diagnostic)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """At most one for each place, starting with the one that would stop `mgc run`."""
        first, rest = self._errors[:1], self._errors[1:] + self._warnings
        rest.sort(key=lambda each: (each.severity, each.place or ()))
        distinct: dict[object, Diagnostic] = {}
        for each in first + rest:
            distinct.setdefault(each.place, each)
        return list(distinct.values())
