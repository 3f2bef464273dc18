"""`%%mg`, for IPython and Jupyter."""

from __future__ import annotations

import shlex
from typing import Any

from mountain_goat.api.defs import Def
from mountain_goat.api.modules import Module
from mountain_goat.diagnostics import MountainGoatError, Source, UsageError
from mountain_goat.driver.programs import Options
from mountain_goat.editor.cells import Cell, Definitions, Saved
from mountain_goat.environment.interface import Interface
from mountain_goat.syntax import tree
from mountain_goat.syntax.parser import parse
from mountain_goat.syntax.sources import source_from_text


class Session:
    """The cells that have run in one shell."""

    def __init__(self) -> None:
        self._cells: dict[str, Definitions] = {}
        """By identity, in the order that they last ran."""
        self._stream: Saved | None = None

    def run(self, identity: str, source: Source, settings: dict[str, str]) -> Module:
        """A cell that has run before does not see its own old definitions, and replaces them."""
        others = {key: each for key, each in self._cells.items() if key != identity}
        stated = [each.precision for each in others.values() if each.precision]
        stated += [node.name for node in parse(source) if isinstance(node, tree.Precision)]
        options = Options(settings, stated[-1] if stated else None, performs=True)
        made: list[Cell] = []

        def elaborate(interface: Interface) -> Cell:
            earlier = list(others.values())
            made.append(Cell(source, interface, options.precision, earlier, self._stream))
            return made[0]

        module = Module(source, options, elaborate=elaborate)
        self._cells, self._stream = {**others, identity: made[0].commit()}, made[0].stream
        return module


def register(shell: Any) -> None:
    session = Session()
    cell_id: str | None = None

    def note_cell(info: Any) -> None:
        """Jupyter gives each cell an id. Without one, a cell is known by its text."""
        nonlocal cell_id
        cell_id = info.cell_id if info.raw_cell.lstrip().startswith("%%mg") else None

    def mg(line: str, cell: str) -> None:
        """Run a cell of Mountain Goat, and make its defs Python's. Settings follow %%mg."""
        pairs = [word.partition("=") for word in shlex.split(line)]
        try:
            if not all(name and equals for name, equals, _ in pairs):
                raise UsageError(f"%%mg takes settings of the form name=value, not {line!r}")
            # The line of %%mg is the cell's first.
            source = source_from_text("\n" + cell, f"<cell {shell.displayhook.prompt_count}>")
            module = session.run(cell_id or cell, source, {name: x for name, _, x in pairs})
        except MountainGoatError as error:
            report = str(error).splitlines()
            vars(error)["_render_traceback_"] = lambda: report
            raise
        shell.push({name: x for name, x in vars(module).items() if isinstance(x, Def)})

    shell.events.register("pre_run_cell", note_cell)
    shell.register_magic_function(mg, "cell")
