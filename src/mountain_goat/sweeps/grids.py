"""The combinations that `rate=0.25,0.5 seed=1..20` stands for."""

import itertools
import math
import re
from collections.abc import Container, Mapping, Sequence

from mountain_goat import limits
from mountain_goat.diagnostics import UsageError

Cell = tuple[tuple[str, str], ...]
"""One run's settings, as they were typed."""

_NAME = re.compile(r"\{([\w.]+)\}")
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})")


def _values(name: str, text: str) -> list[str]:
    values: list[str] = []
    for item in text.split(","):
        if bounds := _RANGE.fullmatch(item):
            first, last = map(int, bounds.groups())
            if first > last:
                raise UsageError(f"{name}={item} runs backwards")
            values += map(str, range(first, min(last, first + limits.SWEEP_RUNS) + 1))
        else:
            values.append(item)
    return list(dict.fromkeys(values))


def axes_of(settings: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    names = [name for name, _ in settings]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"{name} is given twice", f"list its values once, as {name}=1,2")
    axes = {name: _values(name, text) for name, text in settings}
    if math.prod(map(len, axes.values())) > limits.SWEEP_RUNS:
        raise UsageError(f"that is more than the limit of {limits.SWEEP_RUNS:,} runs in a sweep")
    return axes


def cells_of(axes: Mapping[str, Sequence[str]]) -> list[Cell]:
    return [tuple(zip(axes, values)) for values in itertools.product(*axes.values())]


def settings_for(cell: Cell) -> dict[str, str]:
    """In a value, `{name}` stands for the run's value of another setting."""
    given = dict(cell)
    return {name: _NAME.sub(lambda x: given.get(x[1], x[0]), text) for name, text in cell}


def by_consts(cells: Sequence[Cell], consts: Container[str]) -> list[list[Cell]]:
    """The cells in groups whose consts are equal, and which can so share one compilation."""
    groups: dict[Cell, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(tuple(pair for pair in cell if pair[0] in consts), []).append(cell)
    return list(groups.values())
