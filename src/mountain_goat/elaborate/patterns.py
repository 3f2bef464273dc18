"""Written types, as patterns that values are matched against."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from mountain_goat.diagnostics import Span
from mountain_goat.ir import sizes
from mountain_goat.ir.printing import show_shape, show_type
from mountain_goat.ir.sizes import Provenance, Shape, Size
from mountain_goat.ir.types import Element, Type


@dataclass(frozen=True)
class TensorPattern:
    element: Element
    sizes: tuple[Size | None, ...]
    """None is `?`."""
    has_dots: bool
    span: Span

    def __str__(self) -> str:
        shown = ["..."] * self.has_dots + [_written(n) for n in self.sizes]
        return show_type(Type(self.element)) + (f"[{', '.join(shown)}]" if shown else "")

    @property
    def unknown_axes(self) -> tuple[int, ...]:
        """Those written `?` or `n?`, counted from the end."""
        axes = enumerate(self.sizes, -len(self.sizes))
        return tuple(axis for axis, size in axes if _written(size).endswith("?"))

    def shape(self) -> Shape:
        """The shape that stands for all that match: each `?` is a different unknown."""
        unknown = (sizes.symbol(f"size{self.span.start}_{i}") for i in range(len(self.sizes)))
        return tuple(sizes.dynamic(x) if n is None else n for n, x in zip(self.sizes, unknown))

    def shown_shape(self) -> str:
        return "[" + str(self).partition("[")[2] if self.has_dots else show_shape(self.shape())


def _written(size: Size | None) -> str:
    atom = None if size is None else sizes.as_atom(size)
    if atom and atom.function == "dynamic" and sizes.provenances(size or 0) & {Provenance.VARIABLE}:
        return f"{atom.arguments[0]}?"
    return "?" if size is None else str(size)


Pattern: TypeAlias = "TensorPattern | tuple[Pattern, ...] | dict[str, Pattern]"


def tensor_patterns(pattern: Pattern) -> Iterator[TensorPattern]:
    if isinstance(pattern, TensorPattern):
        yield pattern
    else:
        for part in pattern.values() if isinstance(pattern, dict) else pattern:
            yield from tensor_patterns(part)


def size_names(patterns: Iterable[Pattern | None]) -> set[str]:
    leaves = (leaf for pattern in patterns if pattern for leaf in tensor_patterns(pattern))
    return {
        atom.text for leaf in leaves for size in leaf.sizes if size for atom in sizes.atoms(size)
    }


def tuple_like(model: object, items: Iterable[Any]) -> tuple[Any, ...]:
    """A named tuple from Python keeps its names through whatever keeps its form."""
    made: tuple[Any, ...] = getattr(model, "_make", tuple)(items)
    return made


def as_record(tree: Any) -> Any:
    """A named tuple by its fields. Anything else stays as it is."""
    return tree._asdict() if hasattr(tree, "_asdict") else tree


def converted(
    pattern: Pattern | None, tree: Any, convert: Callable[[TensorPattern, Any], Any]
) -> Any:
    """`tree`, with each part converted that is to be a tensor. What does not fit stays as it is."""
    if isinstance(pattern, TensorPattern):
        return convert(pattern, tree)
    if isinstance(pattern, dict) and isinstance(record := as_record(tree), Mapping):
        return {name: converted(pattern.get(name), part, convert) for name, part in record.items()}
    if isinstance(pattern, tuple) and isinstance(tree, tuple | list) and len(tree) == len(pattern):
        return tuple_like(tree, (converted(a, part, convert) for a, part in zip(pattern, tree)))
    return tree


def show_pattern(pattern: Pattern) -> str:
    if isinstance(pattern, dict):
        return f"({', '.join(f'{name}: {show_pattern(part)}' for name, part in pattern.items())})"
    if isinstance(pattern, tuple):
        return f"({', '.join(map(show_pattern, pattern))})"
    return str(pattern)
