"""Collectives, such as all-reduce. A tree is sent as one vector of reals and one of ints."""

import zlib
from collections.abc import Callable

from mountain_goat.abi.requests import Combine, Template
from mountain_goat.elaborate import arithmetic, checks, coerce, trees
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import (
    Meaning,
    Tensor,
    named_leaves,
    replace_tensors,
    tensors_in,
)
from mountain_goat.environment import mpi
from mountain_goat.ir import sizes
from mountain_goat.ir.control_ops import types_of
from mountain_goat.ir.known import splat_of
from mountain_goat.ir.types import BOOL, INT, Value, element_of, shape_of


def _count(context: Context) -> int | None:
    if context.interface.processes is not None and mpi.is_uncounted():
        message = "this copy was started through PMIx, by a launcher that does not say how many"
        raise context.error(f"{message} there are", "use mpiexec or srun")
    return context.interface.processes


def _size(context: Context, what: str) -> Value:
    return context.builder.size(sizes.symbol(context.interface.length(what, Template())))


def processes(context: Context) -> Value:
    """A constant, unless the program is being built to be started later."""
    if (count := _count(context)) != 1:
        _size(context, "process")  # This marks the program as one in which only the first prints.
    return _size(context, "processes") if count is None else context.builder.size(count)


def process(context: Context) -> Value:
    return context.builder.size(0) if _count(context) == 1 else _size(context, "process")


def _combined(context: Context, tree: Meaning, name: str) -> Meaning:
    builder, sums, tree = context.builder, name != "from_first", coerce.concrete(context, tree)
    if context.gradients:
        help = "take each process's own gradient, and combine that"
        raise context.error(f"{name} cannot stand inside a derivative", help)
    ordered = _by_name(tree)
    for _, leaf in named_leaves(tree):
        if not isinstance(leaf, Tensor):
            raise context.error(f"{name} needs tensors, not {describe(leaf)}")
    given = [builder.convert(x, INT) if element_of(x) is BOOL else x for x in tensors_in(ordered)]
    form = name, [path for path, _ in named_leaves(ordered)], list(map(element_of, given))

    def exchanged() -> list[Value]:
        mark = builder.size(zlib.crc32(ascii(form).encode()))
        for size in (size for x in given for size in (*shape_of(x), -1)):
            mark = builder.apply("mix", mark, builder.size(size))
        flat = [builder.reshape(x, (sizes.product(shape_of(x)),)) for x in given]
        starts = dict.fromkeys(map(element_of, flat), builder.size(0))
        vectors = [builder.concat([x for x in flat if element_of(x) is kind], 0) for kind in starts]
        request = Combine(sums, checks.failure(context))
        results = dict(zip(starts, builder.host(request, [mark, *vectors], types_of(vectors))))
        parts = []
        for x, (kind, [length], _) in zip(given, types_of(flat)):
            part = builder.slice_along(results[kind], 0, starts[kind], length)
            parts.append(builder.reshape(part, shape_of(x)))
            starts[kind] = builder.apply("add", starts[kind], builder.size(length))
        return parts

    is_alone = checks.compare(context, "eq", processes(context), 1)
    if (known := splat_of(is_alone)) is None:
        found = builder.branch(is_alone, lambda: given, exchanged)
    else:
        found = given if known else exchanged()
    kinds = map(element_of, given if sums else tensors_in(ordered))
    result = replace_tensors(ordered, map(builder.convert, found, kinds))
    return trees.tree_map(context, lambda _, new: new, (tree, result))


def _by_name(tree: Meaning) -> Meaning:
    if isinstance(tree, dict):
        return {name: _by_name(tree[name]) for name in sorted(tree)}
    return tuple(map(_by_name, tree)) if isinstance(tree, tuple) else tree


def all_mean(context: Context, tree: Meaning) -> Meaning:
    total = _combined(context, tree, "all_mean")
    return arithmetic.apply(context, "div", total, processes(context))


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    "all_sum": lambda context, tree: _combined(context, tree, "all_sum"),
    "from_first": lambda context, tree: _combined(context, tree, "from_first"),
    "all_mean": all_mean,
    "process": process,
    "processes": processes,
}
