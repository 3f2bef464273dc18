"""Drawing figures. Matplotlib is an optional extra."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING

from mountain_goat import files
from mountain_goat.cli.outputs import check_output
from mountain_goat.cli.tables import Row, columns
from mountain_goat.diagnostics import extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mountain_goat.sweeps.summaries import Group

_PANELS_ACROSS = 3
_MARKED_POINTS = 40
_DASHES = "-", "--", ":", "-."


def check_plot(path: str, flag: str = "--plot") -> None:
    check_output(flag, path, (".png", ".svg", ".pdf"))
    extra("matplotlib", "plot")


@contextmanager
def panels(count: int, path: str, log: str | None = None) -> Iterator[list[Axes]]:
    """A grid of axes, which is saved to `path` afterwards."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.text import Text
    from matplotlib.ticker import LogFormatter

    across = 2 if count == 4 else max(1, min(count, _PANELS_ACROSS))
    down = max(1, math.ceil(count / across))
    # Dollar signs in users' text must not start mathtext.
    with rc_context({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.25}):
        figure = Figure(figsize=(5 * across, 3.4 * down), layout="constrained", dpi=120)
        yield [figure.add_subplot(down, across, index + 1) for index in range(count)]
        for axes, name in product(figure.axes, log or ""):
            if getattr(axes.dataLim, f"{name}1") > 0:  # Else there would be nothing to see.
                axes.set(**{f"{name}scale": "log"})
                getattr(axes, f"{name}axis").set_major_formatter("{x:g}")
                getattr(axes, f"{name}axis").set_minor_formatter(LogFormatter(labelOnlyBase=False))
        for text in figure.findobj(Text):
            text.set_text(files.visible(text.get_text()))
        with files.replacing(path) as temporary:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower())


def draw_reports(runs: Sequence[tuple[str, Sequence[Row]]], path: str, log: str | None) -> None:
    """Plot each metric against the first, if that counts up, with a colour for each label. Names
    with the same suffix, such as `loss` and `val_loss`, share a panel."""
    every = [row for _, rows in runs for row in rows]
    names = [n for n in columns(every) if not any(isinstance(row.get(n), str) for row in every)]
    counting = len(names) > 1 and all(
        a <= b
        for _, rows in runs
        for a, b in pairwise([-math.inf, *(float(row.get(names[0], math.nan)) for row in rows)])
    )
    across = names.pop(0) if counting else "report"
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name.rpartition("_")[2], []).append(name)
    labels = list(dict.fromkeys(label for label, _ in runs))
    with panels(len(groups), path, log) as grid:
        for axes, (title, members) in zip(grid, groups.items()):
            lines = {}
            for (label, rows), (place, name) in product(runs, enumerate(members)):
                shown = [(i, row) for i, row in enumerate(rows) if name in row]
                colour, dashes = (labels.index(label), place) if len(labels) > 1 else (place, 0)
                [lines[f"{label} {name * (len(members) > 1)}".strip()]] = axes.plot(
                    [float(row[across]) if counting else i for i, row in shown],
                    [float(row[name]) for _, row in shown],
                    marker="." if len(shown) <= _MARKED_POINTS else "",
                    color=f"C{colour}",
                    linestyle=_DASHES[dashes % len(_DASHES)],
                )
            axes.set(xlabel=across, title=title if len(members) > 1 else members[0])
            if len(lines) > 1:
                axes.legend(lines.values(), lines, frameon=False)


def draw_groups(
    groups: Sequence[Group], varied: Sequence[str], over: str | None, path: str, log: str | None
) -> None:
    """Plot each metric against the first setting, with a line for each value of the others."""
    across, *others = varied or [""]
    places = list(dict.fromkeys(dict(group.cell).get(across, "") for group in groups))
    lines: dict[str, list[Group]] = {}
    for group in groups:
        label = " ".join(f"{name}={value}" for name, value in group.cell if name in others)
        lines.setdefault(label, []).append(group)
    names = list(dict.fromkeys(name for group in groups for name in group.figures))
    changing = [n for n in names if len({g.figures[n].mean for g in groups if n in g.figures}) > 1]
    with panels(len(changing or names), path, "y" * ("y" in (log or ""))) as grid:
        for axes, name in zip(grid, changing or names):
            for index, (label, members) in enumerate(lines.items()):
                shown = [group for group in members if name in group.figures]
                nudge = 0.15 * (index / len(lines) - 0.5) * (len(lines) > 1)
                x = [places.index(dict(group.cell).get(across, "")) + nudge for group in shown]
                means, spreads = ([group.figures[name][i] for group in shown] for i in (0, 1))
                axes.errorbar(x, means, spreads, marker="o", capsize=3, label=label)
            axes.set_xticks(range(len(places)), [files.visible(str(place)) for place in places])
            axes.set(xlabel=across, title=f"{name} (mean ± sd over {over})" if over else name)
        if others and grid:
            grid[0].legend(frameon=False)
