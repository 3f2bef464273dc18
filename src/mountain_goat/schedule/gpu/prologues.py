"""Prologue fusion: each program of a matrix-vector product normalises the vector for itself.

A vector that follows from a reduction, as a norm's result does, would otherwise take a launch of
one program, for which the whole chip waits. Beside reading the matrix, repeating it costs little.
"""

from __future__ import annotations

from collections.abc import Sequence

from mountain_goat.schedule.gpu.tiles import LONGEST_HELD_ROW, planned
from mountain_goat.schedule.nodes import Map, Node, Reduce
from mountain_goat.schedule.steps import Step
from mountain_goat.schedule.views import Buffer, View

_FARTHEST, _LONGEST = 256, 16
"""How many steps back a prologue's nodes may be, and how many of them there may be."""


def with_prologue(factor: View, earlier: Sequence[Step]) -> tuple[View, list[Node]]:
    """If `factor` has the same normalised vector in every row, the nodes that work it out for
    each, and their result. Otherwise it is as it was."""
    *outer, depth = factor.shape
    vector = View(factor.buffer, factor.shape, (*[0] * len(outer), 1))
    if not outer or factor != vector or planned(depth) > 2 * LONGEST_HELD_ROW:
        return factor, []
    producers = {
        node.target.buffer: node
        for node in earlier[-_FARTHEST:]
        if isinstance(node, Node)
        and isinstance(node.work, Map | Reduce)
        and node.shape in ((), (depth,))
        and not node.pinned
    }
    chain = _from_reductions(factor.buffer, producers)
    if not 0 < len(chain) <= _LONGEST:
        return factor, []
    copies = {x: Buffer(x.element, (*outer, *x.shape), x.site) for x in chain}

    def in_every_row(view: View) -> View:
        return view._replace(
            buffer=copies.get(view.buffer, view.buffer),
            shape=(*outer, *view.shape),
            strides=(*[0] * len(outer), *view.strides),
        )

    nodes = [
        Node(x.work, (*outer, *x.shape), [*map(in_every_row, x.inputs)], copies[own].view(), x.site)
        for own, x in chain.items()
    ]
    return copies[factor.buffer].view(), nodes


def _from_reductions(result: Buffer, producers: dict[Buffer, Node]) -> dict[Buffer, Node]:
    """In order, the nodes that lead from the latest reductions to `result`, with the node that
    gives each reduction its terms. There are none if one reads another out of order."""
    needed = {result}
    terms: set[Buffer] = set()
    for buffer, node in reversed(producers.items()):
        if buffer in needed and isinstance(node.work, Reduce):
            terms.update(view.buffer for view in node.inputs)
        elif buffer in needed:
            needed.update(view.buffer for view in node.inputs)
    chain: dict[Buffer, Node] = {}
    for buffer, node in producers.items():
        follows = isinstance(node.work, Reduce) or any(x.buffer in chain for x in node.inputs)
        if follows if buffer in needed else buffer in terms:
            chain[buffer] = node
    read = (view for node in chain.values() for view in node.inputs if view.buffer in chain)
    is_aligned = all(not view.buffer.shape or view == view.buffer.view() for view in read)
    return chain if is_aligned and result in chain else {}
