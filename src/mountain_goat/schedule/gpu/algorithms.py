"""Lowering for thousands of programs that cannot wait for each other, and use no atomics.

Work that one program would be too slow at is cut into parts, whose results a later kernel combines
in order. Inside a `tabulate`, which is one program's work, nothing is cut.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from mountain_goat import limits
from mountain_goat.ir.sizes import Shape, Size, product
from mountain_goat.ir.tensor_ops import inverse_permutation
from mountain_goat.ir.types import F64, INT, Element
from mountain_goat.schedule.gpu import tiles
from mountain_goat.schedule.gpu.prologues import with_prologue
from mountain_goat.schedule.kernels import Fold, Form
from mountain_goat.schedule.machines import Gpu
from mountain_goat.schedule.node_builder import NodeBuilder
from mountain_goat.schedule.nodes import Dedicated, Map, Multiply, Node, Reduce, Work, reduced_by
from mountain_goat.schedule.views import Buffer, Storage, View, counting, dense_strides

_LONG = 1 << 20
"""The length to plan for when it is unknown."""


class Algorithms:
    def __init__(self, nodes: NodeBuilder, chip: Gpu) -> None:
        self._nodes, self.chip = nodes, chip

    def reduce(self, kind: Fold, views: Sequence[View], axes: tuple[int, ...]) -> View:
        nodes, shape, element = self._nodes, views[0].shape, views[0].buffer.element
        if len(views) == 1 and (order := views[0].memory_order()):
            inner = tuple(i for i, axis in enumerate(order) if axis in axes)
            result = self.reduce(kind, [views[0].permuted(order)], inner)
            return result.permuted(
                inverse_permutation([axis for axis in order if axis not in axes])
            )
        parts = self._parts(shape, axes)
        if parts == 1:
            return nodes.compute(Reduce(kind, axes), element, views)
        partials = self._in_parts(Reduce(kind, axes), element, views, parts)
        combine = Reduce(Fold.SUM if kind is Fold.DOT else kind, (0,))
        return nodes.compute(combine, element, [partials])

    def _parts(self, shape: Shape, axes: tuple[int, ...]) -> int:
        results = tiles.planned(product(n for axis, n in enumerate(shape) if axis not in axes))
        depth = tiles.planned(product(shape[axis] for axis in axes), max(_LONG // results, 1024))
        abreast = 1 if len(shape) - 1 in axes else min(results, tiles.COLUMNS_ABREAST)
        if self._nodes.is_local:
            return 1
        return tiles.reduction_parts(
            -(-results // abreast), depth * abreast, self.chip, results == 1
        )

    def _in_parts(self, work: Work, element: Element, inputs: Sequence[View], parts: int) -> View:
        """The result of each part, along a new first axis."""
        shape = inputs[0].shape
        kept = tuple(n for axis, n in enumerate(shape) if axis not in reduced_by(work))
        partials = self._nodes.fresh(element, (parts, *kept))
        first = View(partials.buffer, kept, dense_strides(kept))
        node = Node(work, shape, inputs, first, self._nodes.site, pinned=True, parts=parts)
        self._nodes.items.append(node)
        return partials

    def product(self, left: View, right: View, extents: Shape, may_round: bool) -> View:
        """A matrix product. Both factors are broadcast to the result's axes and then the summed
        one. `extents` are the rows, the columns and the depth."""
        nodes, element, last = self._nodes, left.buffer.element, len(left.shape) - 1
        if extents[2] == 1:
            return nodes.outer_product(left, right)
        if 1 in extents[:2] and any(
            x.buffer.format and x.buffer.format.coding for x in (left, right)
        ):
            return self.dots(left, right)
        if 1 in extents or not element.is_real:
            # The matrix is read once, so neighbouring threads must read neighbouring elements.
            matrix = left if extents[1] == 1 else right
            if last and matrix.strides[last - 1] == 1:
                order = [*range(last - 1), last, last - 1]
                return self.reduce(
                    Fold.DOT, [x.permuted(order) for x in (left, right)], (last - 1,)
                )
            if self._parts(left.shape, (last,)) == 1:
                return self.dots(left, right)
            return self.reduce(Fold.DOT, [left, right], (last,))
        work = Multiply(last, may_round, one_pass=True)
        if nodes.is_local:
            return nodes.compute(work, element, [left, right])
        factors = [x if x.buffer.in_memory else nodes.materialised(x) for x in (left, right)]
        (rows, columns, depth), along = extents, all(x.strides[last] == 1 for x in factors)
        matrices = product(left.shape[:-3])
        shapes = tiles.ProductShapes(element, matrices, rows, columns, depth, may_round, along)
        if (parts := tiles.product_parts(shapes, self.chip)) == 1:
            return nodes.compute(work, element, factors)
        # Added one by one, the parts fuse into whatever reads their sum.
        (buffer, (_, *shape), (apart, *strides), *_) = self._in_parts(work, element, factors, parts)
        terms = (View(buffer, tuple(shape), tuple(strides), part * apart) for part in range(parts))
        return reduce(lambda a, b: nodes.compute(Map("add"), element, [a, b]), terms)

    def dots(self, left: View, right: View, lookups: Sequence[Node] = ()) -> View:
        """A product in which each result is summed along a row. `lookups` compute factors."""
        nodes, factors, prologue = self._nodes, [left, right], list(lookups)
        for side, factor in enumerate(factors if nodes.optimise and not nodes.is_local else ()):
            factors[side], repeated = with_prologue(factor, nodes.items)
            prologue += repeated
        work, target = (
            Reduce(Fold.DOT, (len(left.shape) - 1,)),
            nodes.fresh(left.buffer.element, left.shape[:-1]),
        )
        nodes.items.append(Node(work, left.shape, factors, target, nodes.site, prologue=prologue))
        return target

    def cumsum(self, view: View) -> View:
        """Each part of a long row starts from the total of the parts before it."""
        nodes, element, last = self._nodes, view.buffer.element, len(view.shape) - 1
        view = view if nodes.is_local else nodes.dense(view)
        inputs, parts = [view], self._parts(view.shape, (last,))
        if parts > 1:
            wide = nodes.compute(Map("convert"), F64 if element.is_real else INT, [view])
            totals = self._in_parts(Reduce(Fold.SUM, (last,)), wide.buffer.element, [wide], parts)
            inputs.append(View(totals.buffer, view.shape, (*totals.strides[1:], 0)))
        target = nodes.fresh(element, view.shape)
        nodes.items.append(
            Node(Dedicated(Form.CUMSUM), view.shape, inputs, target, nodes.site, parts=parts)
        )
        return target

    def argsort(self, keys: View) -> View:
        """A merge sort. In each pass, every element finds its own place by binary searches."""
        nodes, shape = self._nodes, keys.shape
        if nodes.is_local:
            return nodes.compute(Dedicated(Form.ARGSORT), INT, [keys])
        keys = nodes.dense(keys)
        order = View(counting().buffer, shape, (0,) * (len(shape) - 1) + (1,))
        longest = tiles.planned(shape[-1], limits.ELEMENTS >> 4)
        passes = math.ceil((longest - 1).bit_length() / math.log2(tiles.MERGED_RUNS))
        for done in range(max(1, passes)):
            data = np.int64(tiles.MERGED_RUNS**done).tobytes()
            width = View(Buffer(INT, (), None, Storage.CONSTANT, data), shape, (0,) * len(shape))
            order = nodes.compute(Dedicated(Form.MERGE), INT, [keys, order, width])
        return order

    def scatter(
        self,
        table: View,
        updates: View,
        indices: Sequence[View],
        shape: Shape,
        row: Size,
        adds: bool,
    ) -> None:
        """Sorted by destination, the updates of one entry are neighbours, and one program's work.
        The indices pick among entries of `row` elements, which lie in `shape`."""
        nodes, count = self._nodes, product(indices[0].shape)
        places = indices[0]
        for index, size in zip(indices[1:], shape[1:]):
            stride = counting(offset=size).as_strided(index.shape, [0] * len(index.shape))
            scaled = nodes.compute(Map("mul"), INT, [places, stride])
            places = nodes.compute(Map("add"), INT, [scaled, index])
        places, updates = nodes.dense(places), nodes.dense(updates)
        flat = places._replace(shape=(count,), strides=(1,))
        order = counting() if count == 1 else self.argsort(flat)
        grid = count, row
        strides = (row, 1), (1, 0), (1, 0), (0, 1)
        views = zip((updates, places, order, table), strides)
        *inputs, target = (View(x.buffer, grid, own, x.offset) for x, own in views)
        form = Form.SEGMENT_SUM if adds else Form.SEGMENT_LAST
        nodes.items.append(Node(Dedicated(form), grid, inputs, target, nodes.site, True, True))
