"""`%%mg`, for IPython and Jupyter."""

from __future__ import annotations

import shlex
from typing import Any

from mountain_goat.api.defs import Def
from mountain_goat.api.modules import Module
from mountain_goat.diagnostics import MountainGoatError, UsageError
from mountain_goat.driver.programs import Options
from mountain_goat.syntax.sources import source_from_text


def register(shell: Any) -> None:
    def mg(line: str, cell: str) -> None:
        """Run a cell of Mountain Goat, and make its defs Python's. Settings follow %%mg."""
        pairs = [word.partition("=") for word in shlex.split(line)]
        try:
            if not all(name and equals for name, equals, _ in pairs):
                raise UsageError(f"%%mg takes settings of the form name=value, not {line!r}")
            options = Options({name: value for name, _, value in pairs}, performs=True)
            module = Module(source_from_text("\n" + cell, "<cell>"), options)
        except MountainGoatError as error:
            report = str(error).splitlines()
            vars(error)["_render_traceback_"] = lambda: report
            raise
        shell.push({name: x for name, x in vars(module).items() if isinstance(x, Def)})

    shell.register_magic_function(mg, "cell")
