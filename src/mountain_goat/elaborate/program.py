"""A whole program: the context is made here, and the main file is run in it."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from mountain_goat.diagnostics import Source
from mountain_goat.elaborate import calls, modules, statements
from mountain_goat.elaborate.context import CascadedError, Context, Execute, Inquiry
from mountain_goat.elaborate.rerolling import execute_rerolled
from mountain_goat.environment.interface import Interface
from mountain_goat.syntax import tree
from mountain_goat.syntax.parser import parse


class Program:
    """A program that has been elaborated into `builder`, with its top-level names in `scope`."""

    is_standalone = True
    """Whether its source is enough to make it again. A notebook's cell may need earlier ones."""

    def __init__(
        self,
        source: Source,
        interface: Interface,
        precision: str | None = None,
        fix_params: bool = False,
        reroll: bool = True,
        inquiry: Inquiry | None = None,
    ) -> None:
        """With `fix_params`, params are consts. Without `reroll`, each line keeps its own place.
        With an `inquiry`, errors go there, and if there are any the program is not whole."""
        self.statements = parse(source, inquiry.errors if inquiry else None)
        stated = [node.name for node in self.statements if isinstance(node, tree.Precision)]
        precision = precision or next(iter(stated), "f64")
        self.context = context = Context(source, interface, precision, fix_params)
        context.call = partial(calls.call, context)
        context.execute = partial(statements.execute, context)
        self.builder, self.interface, self.scope = context.builder, interface, context.main.scope
        # Only the main file is rerolled: a module's names can all be read from outside it.
        execute = partial(execute_rerolled, context) if reroll else context.execute
        context.inquiry = inquiry
        with suppress(CascadedError):
            self.run(execute)
        if not (inquiry and inquiry.errors):
            interface.check_settings()

    def run(self, execute: Execute) -> None:
        modules.run_file(self.context, self.statements, execute)
