"""Places: a var or a part of one, as assignments and `var` arguments name it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

from mountain_goat.elaborate import coerce, indexing, members, narrowing, trees
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.patterns import as_record, tuple_like
from mountain_goat.elaborate.values import Meaning, Reference, Tensor, Variable, is_tree

Step: TypeAlias = str | list[indexing.Item]
"""A field's name, or a subscript."""


class Place(NamedTuple):
    name: str
    variable: Variable
    steps: Sequence[Step] = ()

    @property
    def path(self) -> list[Step]:
        return [*self.variable.window, *self.steps]


def read(context: Context, place: Place) -> Meaning:
    return part_of(context, place.variable.value, place.path)


def part_of(context: Context, whole: Meaning, path: Sequence[Step]) -> Meaning:
    return reduce(partial(_step, context), path, whole)


def _step(context: Context, base: Meaning, step: Step) -> Meaning:
    if isinstance(step, str):
        return members.field(context, base, step)
    return members.index(context, base, step)


def modify(context: Context, place: Place, change: Callable[[Meaning], Meaning]) -> None:
    """Replace what is at `place` with what `change` makes of it."""
    opening = f"the var '{place.name}' must keep its type and shape"

    def changed(base: Meaning, path: Sequence[Step]) -> Meaning:
        if path:
            inner = changed(_step(context, base, path[0]), path[1:])
            new = _replaced(context, base, path[0], inner)
        else:
            new = change(base)
        is_the_var = len(path) == len(place.steps)
        return trees.conform(context, new, base, opening) if is_the_var else new

    whole = changed(place.variable.value, place.path)
    narrowing.write(context, place.variable, whole)


def _replaced(context: Context, base: Meaning, step: Step, new: Meaning) -> Meaning:
    if isinstance(step, str):
        fields = {**as_record(base), step: new}
        return tuple_like(base, fields.values()) if isinstance(base, tuple) else fields
    if isinstance(base, dict):
        return {**base, members.position(context, base, step): new}
    if isinstance(base, tuple):
        parts, at = list(base), members.position(context, base, step)
        parts[at] = members.unpack(context, new, len(base[at])) if isinstance(at, slice) else new
        return tuple(parts)
    return indexing.write(context, coerce.tensor(context, base), step, new)


class Borrow:
    """A place that is passed as a `var` argument, and written back after the call."""

    def __init__(self, context: Context, place: Place) -> None:
        self.place, path = place, place.path
        self._holder, self._branches = place.variable.value, []
        """The tree or the tensor that the part is in, and the fields and items that lead there."""
        while path and (is_tree(self._holder) or isinstance(path[0], str)):
            self._holder = _step(context, self._holder, path[0])
            self._branches.append(path.pop(0))
        value = part_of(context, self._holder, path)
        formats = place.variable.formats
        formats = formats and part_of(context, formats, self._branches)
        is_window = all(isinstance(step, list) and indexing.is_basic(step) for step in path)
        whole, window = (self._holder, path) if is_window else (value, [])
        self.reference = Reference(value, Variable(whole, formats, window, is_parameter=True))

    def write_back(self, context: Context) -> None:
        whole, lent = self.place.variable, self.reference.variable
        if not lent.window or part_of(context, whole.value, self._branches) is not self._holder:
            # If the rest of the tensor has changed meanwhile, only the part may be written.
            modify(context, self.place, lambda _: read(context, Place("", lent)))
        elif whole.window:
            whole.value = lent.value
        else:
            modify(context, self.place._replace(steps=self._branches), lambda _: lent.value)

    def may_overlap(self, context: Context, other: Borrow) -> bool:
        if self.place.variable is not other.place.variable:
            return False
        base = self.place.variable.value
        for mine, theirs in zip(self.place.path, other.place.path):
            if is_tree(base):
                keys = [_keys(context, base, step) for step in (mine, theirs)]
                if keys[0] != keys[1]:
                    return not set(keys[0]).isdisjoint(keys[1])
            elif _step(context, base, mine) is not _step(context, base, theirs):
                assert isinstance(base, Tensor)
                assert isinstance(mine, list) and isinstance(theirs, list)
                return indexing.may_overlap(context, base, mine, theirs)
            base = _step(context, base, mine)
        return True


def _keys(context: Context, base: Any, step: Step) -> Sequence[object]:
    """The fields, or the positions, that a step takes in a tree."""
    if isinstance(base, dict):
        return [step if isinstance(step, str) else members.position(context, base, step)]
    if isinstance(step, str):
        return [list(as_record(base)).index(step)]
    at = members.position(context, base, step)
    return list(range(len(base))[at]) if isinstance(at, slice) else [at % len(base)]
