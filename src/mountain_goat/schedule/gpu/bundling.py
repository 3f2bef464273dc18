"""Horizontal fusion of unlike kernels: those that are ready together share a launch's programs.

A kernel with a small result, such as a matrix-vector product, ends about as soon as the chip has
filled. So each moves up into the earliest launch of such kernels that follows all that it needs.
"""

from __future__ import annotations

from mountain_goat.ir.sizes import product, varying_in
from mountain_goat.schedule.gpu.batching import effects
from mountain_goat.schedule.gpu.tiles import planned
from mountain_goat.schedule.kernels import Form, Kernel
from mountain_goat.schedule.steps import Call, Dispatch, Launch, Share, walk
from mountain_goat.schedule.views import Buffer

_MOST_MEMBERS = 4
_SMALL_RESULT = 1 << 14
"""Elements."""
_FARTHEST = 8
"""How many launches a kernel may move past, since its result is then alive for longer."""


def bundled(dispatches: list[Dispatch]) -> list[Dispatch]:
    bundles: list[list[Dispatch]] = []
    last_read: dict[Buffer, int] = {}
    last_write: dict[Buffer, int] = {}
    last_check = -1
    for dispatch in dispatches:
        reads, writes = ([buffer for buffer, _ in places] for places in effects(dispatch))
        needed = [last_write.get(x, -1) for x in reads + writes] + [
            last_read.get(x, -1) for x in writes
        ]
        candidates = range(max(last_check, len(bundles) - _FARTHEST, *needed) + 1, len(bundles))
        position = next((i for i in candidates if _fits([*bundles[i], dispatch])), len(bundles))
        if position == len(bundles):
            bundles.append([])
        bundles[position].append(dispatch)
        last_write.update(dict.fromkeys(writes, position))
        last_read.update({x: max(position, last_read.get(x, -1)) for x in reads})
        if any(isinstance(step, Call) for step in walk([*dispatch.members])):
            last_check = position
    return [_joined(bundle) if len(bundle) > 1 else bundle[0] for bundle in bundles]


def _fits(bundle: list[Dispatch]) -> bool:
    if sum(len(each.members) for each in bundle) > _MOST_MEMBERS:
        return False
    members = (member for each in bundle for member in each.members)
    is_small = all(isinstance(x, Launch) and _is_small(x.kernel) for x in members)
    return is_small and all(each.predicate == bundle[0].predicate for each in bundle)


def _is_small(kernel: Kernel) -> bool:
    if kernel.form is not Form.ROWS or varying_in(kernel.shape):
        return False
    results = kernel.shape if any(map(kernel.is_along_row, kernel.stores)) else kernel.shape[:-1]
    return planned(product(results), _SMALL_RESULT + 1) <= _SMALL_RESULT


def _joined(bundle: list[Dispatch]) -> Dispatch:
    """Each kernel gets back its own length, which sharing made an operand."""
    members = [member for each in bundle for member in each.members]
    shares = tuple(
        Share(each.kernel._replace(shape=member.kernel.shape), each.bounds, len(row))
        for each in bundle
        for member, row in zip(each.members, each.operands)
        if each.kernel and isinstance(member, Launch)
    )
    operands = [address for each in bundle for row in each.operands for address in row]
    return Dispatch(members, [operands], bundle[0].predicate, shares=shares)
