"""A sweep's outcomes as rows, and their mean and spread over one setting."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mountain_goat.abi.settings import Option, Scalar
from mountain_goat.sweeps.grids import Cell
from mountain_goat.sweeps.jobs import Outcome


class Spread(NamedTuple):
    mean: float
    deviation: float
    """The sample standard deviation; NaN for one run."""


class Group(NamedTuple):
    cell: Cell
    runs: int
    """How many of its runs succeeded."""
    figures: dict[str, Spread]


def settings_of(cell: Cell, options: Sequence[Option]) -> dict[str, Scalar]:
    """The values as the program reads them: 0130 is a number for one setting, text for another."""
    meant = {name: option for option in options for name in (option.short_name, option.name)}
    return {name: meant[name].parse(text) for name, text in cell}


def without_clashes(
    outcomes: Mapping[Cell, Outcome], options: Sequence[Option]
) -> dict[Cell, Outcome]:
    """Drop each metric that always equals the setting of its name, and rename any other that would
    clash with a column to `reported_NAME`."""
    echoes: set[str] = set()
    clashes = {"error", "runs"}
    for cell, outcome in outcomes.items():
        for name, setting in settings_of(cell, options).items():
            (echoes if outcome.figures.get(name, setting) == setting else clashes).add(name)

    def renamed(figures: dict[str, Scalar]) -> dict[str, Scalar]:
        named = {f"reported_{n}" if n in clashes else n: x for n, x in figures.items()}
        return {name: x for name, x in named.items() if name not in echoes}

    return {cell: x._replace(figures=renamed(x.figures)) for cell, x in outcomes.items()}


def row_of(cell: Cell, outcome: Outcome, options: Sequence[Option]) -> dict[str, Scalar]:
    row = settings_of(cell, options) | outcome.figures
    return {**row, "error": outcome.error} if outcome.error else row


def groups_of(outcomes: Mapping[Cell, Outcome], over: str | None) -> list[Group]:
    members: dict[Cell, list[Outcome]] = {}
    for cell, outcome in outcomes.items():
        others = tuple(pair for pair in cell if pair[0] != over)
        members.setdefault(others, []).extend([] if outcome.error else [outcome])
    return [Group(cell, len(runs), _spreads(runs)) for cell, runs in members.items()]


def _spreads(runs: Sequence[Outcome]) -> dict[str, Spread]:
    samples: dict[str, list[float]] = {}
    for name, figure in (pair for run in runs for pair in run.figures.items()):
        if not isinstance(figure, str):
            samples.setdefault(name, []).append(figure)
    with np.errstate(all="ignore"):
        return {
            name: Spread(float(np.mean(x)), float(np.std(x, ddof=1)) if len(x) > 1 else np.nan)
            for name, x in samples.items()
        }
