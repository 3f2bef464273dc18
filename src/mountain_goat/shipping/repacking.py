"""An embedded file, cut down to the tensors that the program reads, in the form that it uses them.

What a program only ever uses through `narrow` is rounded here, once, and its loads are rewritten to
read the result. Between the load and the `narrow` may come operations that only move elements.
Those are exact, so NumPy's bits are those of any target.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from xdsl.rewriter import InsertPoint, Rewriter

from mountain_goat import files
from mountain_goat.abi.requests import Exists, Load
from mountain_goat.files import safetensors_format
from mountain_goat.files.errors import reporting
from mountain_goat.files.safetensors_format import Pending
from mountain_goat.files.stored import Catalogue, StoredTensor, fill, kind_of, shape_in_elements
from mountain_goat.formats import Format, dtype_of, format_of, narrowed
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner
from mountain_goat.ir.liveness import Liveness
from mountain_goat.ir.operation import site_of, walk
from mountain_goat.ir.types import BOOL, Array, Type, Value, element_of, shape_of, type_of
from mountain_goat.transforms.dead_code import remove_dead_code

_MOVES = ops.Reshape | ops.Transpose | ops.Slice | ops.Concat | ops.Narrow
_PIECE = 1 << 16
"""So many elements are rounded at once, which keeps NumPy's temporaries in cache."""


@dataclass(frozen=True)
class IsEmbedded(Exists):
    """Fills whether the path still leads to the embedded file, and not to one on the disk."""


def repack(
    path: str,
    loads: Mapping[control.Function, Sequence[control.Host]],
    destination: Path,
    keeps_all: bool,
) -> None:
    """`loads` are all those of `path`, by function. They are replaced."""
    with files.opened(path) as catalogue:
        rounded: dict[str, Pending] = {}
        wanted: set[str] = set()
        for function, hosts in loads.items():
            for load in hosts:
                request = _request(load)
                ends = tuple(f"{name}." for name in request.beyond)
                is_longer = any(f"{name}.".startswith(ends) for name in catalogue)
                # A load that is going to fail must find what its message tells of.
                if is_longer or not catalogue.keys() >= set(request.names):
                    keeps_all = True
                else:
                    wanted.update(_rewrite(remove_dead_code(function), load, catalogue, rounded))
        kept = {x: _as_stored(catalogue[x](), x) for x in catalogue if keeps_all or x in wanted}
        with reporting("embed", path):
            safetensors_format.write_pending(destination, kept | rounded)


def _request(load: control.Host) -> Load:
    assert isinstance(load.request, Load)
    return load.request


def _rewrite(
    function: control.Function,
    load: control.Host,
    catalogue: Catalogue,
    rounded: dict[str, Pending],
) -> Sequence[str]:
    """Add to `rounded`, and replace the load with one of what is left to read. Gives its names."""
    request, block = _request(load), function.body.block
    names: dict[Value, str] = dict(zip(load.outputs, request.names))
    recipes: dict[Value, Callable[[], Array]] = {
        x: partial(_read, stored, name, element_of(x))
        for x, name in names.items()
        if x.first_use and _fits(stored := catalogue[name](), type_of(x))
    }
    sources, narrows = {x: {x} for x in recipes}, {}
    for op in walk(block):
        is_known = all(x in recipes for x in op.operands)
        if isinstance(op, ops.Constant):
            recipes[op.result], sources[op.result] = op.array.copy, set()
        elif is_known and isinstance(op, _MOVES) and _is_whole(op.result):
            sources[op.result] = set().union(*(sources[x] for x in op.operands))
            if format := isinstance(op, ops.Narrow) and type_of(op.result).format:
                narrows[op.result] = _rounded(recipes[op.operands[0]], op.result, format)
            else:
                recipes[op.result] = partial(_moved, op, [recipes[x] for x in op.operands])

    effects = [op for op in walk(block) if isinstance(op, control.Host)]
    wide = Liveness(block, control.yielded(block), effects, given=narrows).values
    narrows = {x: each for x, each in narrows.items() if sources[x] and wide.isdisjoint(sources[x])}
    live = Liveness(block, control.yielded(block), effects, given=narrows).values
    names = {x: name for x, name in names.items() if x in live}
    for value, pending in narrows.items():
        names[value] = f"\1{len(rounded)}"
        rounded[names[value]] = pending

    builder, types = Builder(), list(map(type_of, names))
    builder.site = site_of(load)

    def embedded() -> Sequence[Value]:
        formats = tuple(x.format.name if x.format else "" for x in types)
        changed = replace(request, names=tuple(names.values()), formats=formats)
        return builder.host(changed, outputs=types)

    def from_disk() -> Sequence[Value]:
        cloner = Cloner(builder)
        cloner.bring(sources)
        return cloner.all(names)

    if narrows and request.path.has_params:
        [is_embedded] = builder.host(IsEmbedded(request.path, request.failure), (), [Type(BOOL)])
        results = builder.branch(is_embedded, embedded, from_disk)
    else:
        results = list(embedded())
    Rewriter.inline_block(builder.root, InsertPoint.before(load))
    for old, new in zip(names, results):
        old.replace_all_uses_with(new)
    remove_dead_code(function)
    Rewriter.erase_op(load)
    return list(names.values())


def _is_whole(value: Value) -> bool:
    """Whether its size is a constant, and no check of its blocks is going to fail."""
    type = type_of(value)
    length = (1, *type.shape)[-1]
    return type.is_static and (
        not type.format or sizes.evaluate(length, {}) % type.format.block == 0
    )


def _fits(stored: StoredTensor, type: Type) -> bool:
    return type.element.is_real and shape_in_elements(stored) == type.shape


def _read(stored: StoredTensor, name: str, dtype: DTypeLike) -> Array:
    shape = stored.shape if format_of(np.dtype(dtype)) else shape_in_elements(stored)
    fill(array := np.empty(shape, dtype), stored, name)
    return array


def _moved(op: ops.TensorOp, operands: Sequence[Callable[[], Array]]) -> Array:
    return np.asarray(op.meaning(*(each() for each in operands), **op.settings))


def _as_stored(stored: StoredTensor, name: str) -> Pending:
    kind_of(stored.dtype, name)
    is_long = stored.dtype.kind == "f" and stored.dtype.itemsize > 8
    dtype = np.dtype(np.float64) if is_long else stored.dtype.newbyteorder("=")
    return Pending(dtype, stored.shape, lambda: [_read(stored, name, dtype)])


def _rounded(recipe: Callable[[], Array], value: Value, format: Format) -> Pending:
    shape = [sizes.evaluate(size, {}) for size in shape_of(value)]
    shape[-1:] = [size // format.block for size in shape[-1:]]

    def pieces() -> Iterator[Array]:
        reals = recipe().ravel()
        return (narrowed(reals[i : i + _PIECE], format) for i in range(0, len(reals), _PIECE))

    return Pending(dtype_of(format.name), tuple(shape), pieces)
