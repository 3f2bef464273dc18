"""A def's backward pass as a def of its own, for another library's autodiff to call."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

from mountain_goat.api.arguments import DynamicAxes, rebuild
from mountain_goat.api.defs import Def
from mountain_goat.api.kept import Cell
from mountain_goat.diagnostics import UsageError
from mountain_goat.elaborate.builtins.derivatives import pullback
from mountain_goat.elaborate.values import Tensor, leaves
from mountain_goat.ir.types import shape_of

_Axes = tuple[tuple[int, ...], ...]


class Pullback(Def):
    """Takes the arguments of a def, and under the name `key` the gradients of its result's leaves.
    It runs that def again, and gives the gradients of the `wanted` leaves of the arguments."""

    def __init__(self, of: Def, wanted: tuple[int, ...], axes: _Axes) -> None:
        super().__init__(of._loaded, of.__name__)
        earlier = of._upstream_axes if isinstance(of, Pullback) else {}
        self.key = f"gradient {len(earlier)}"
        self._upstream_axes: dict[str, _Axes] = {**earlier, self.key: axes}
        self._function = pullback(
            of._loaded.exports.program.context, of._function, wanted, self.key
        )

    def _flattened(self, positional: Sequence[Any], named: dict[str, Any]) -> tuple[Any, list[Any]]:
        upstream = {
            key: [DynamicAxes(x, a) if a and x is not None else x for x, a in zip(named[key], axes)]
            for key, axes in self._upstream_axes.items()
        }
        return super()._flattened(positional, named | upstream)


def require_differentiable(function: Any) -> None:
    if not isinstance(function, Def) or function._keeps:
        raise UsageError(f"expected a def, such as module.f, not {function!r} or a def's .keep")
    for name in function._vars.values():
        raise UsageError(
            f"{function.__name__} has the var parameter '{name}', which a gradient cannot follow",
            "take it as an ordinary parameter, and give its new value as a result",
        )


class Recorded:
    """What the backward pass must know of a call, apart from its arguments."""

    def __init__(self, function: Def, stream: Sequence[Any]) -> None:
        """With the `stream` of an earlier call, this one draws the same numbers."""
        self._def, self.stream = function, list(stream)

    def call(self, positional: Sequence[Any], named: dict[str, Any], varied: Sequence[Any]) -> Any:
        """`varied` are those arrays among the arguments whose gradients may be asked for."""
        form, arrays = self._def._flattened(positional, named)
        remaining: Any = iter(arrays)
        tree = tuple(rebuild(part, lambda _: next(remaining), lambda _: None) for _, part in form)
        positions = dict(zip(map(id, leaves(tree)), count()))
        if not all(id(x) in positions for x in varied):
            message = f"{self._def.__name__} takes one tensor where it was given a list of them"
            raise UsageError(message, "join them with torch.stack")
        self._wanted = tuple(positions[id(x)] for x in varied)
        self._cells = {x: x.changes for x in arrays if type(x) is Cell}
        version = self._def._version(form, arrays)
        self._model = version.model
        return version(arrays, self.stream)

    def pullback(self) -> Pullback:
        if any(cell.changes != changes for cell, changes in self._cells.items()):
            raise UsageError(
                f"a Kept that {self._def.__name__} read has changed before the backward pass"
            )
        shapes = (shape_of(x) if isinstance(x, Tensor) else () for x in leaves(self._model))
        axes = tuple(
            tuple(i for i, size in enumerate(shape, -len(shape)) if not isinstance(size, int))
            for shape in shapes
        )
        made: dict[Any, Pullback] = self._def._pullbacks
        if (key := (self._wanted, axes)) not in made:
            made[key] = Pullback(self._def, *key)
        return made[key]
