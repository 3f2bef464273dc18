"""The builder of nodes: elementwise operations, copies, reductions and products on views."""

from __future__ import annotations

from collections.abc import Sequence

from mountain_goat.diagnostics import Site
from mountain_goat.formats import Format
from mountain_goat.ir.sizes import Shape, Size, product
from mountain_goat.ir.tensor_ops import inverse_permutation
from mountain_goat.ir.types import Element
from mountain_goat.schedule.kernels import Fold
from mountain_goat.schedule.nodes import Map, Move, Multiply, Node, Reduce, Round, Work, reduced_by
from mountain_goat.schedule.steps import Step
from mountain_goat.schedule.views import Buffer, Storage, View, squeezed, zeros

_SHORT_ROW = 16
UNCACHED_BYTES = 1 << 20
"""An operand this large is likely to come from main memory."""
_FEW_COLUMNS, _LONG_DEPTH, _NARROWEST_VECTOR = 8, 256, 16
_MOST_SLICES = 8
_THINNEST_SLICE = 32


class NodeBuilder:
    def __init__(self, optimise: bool) -> None:
        self.optimise = optimise
        self.items: list[Step] = []
        self.site: Site | None = None
        self.storage = Storage.TEMPORARY
        """The storage of new buffers."""
        self.copies: dict[tuple[View, Size | None], View] = {}
        """The copies that the current block can reuse. The key's size is None for a reshape, and
        the row length for a quantised factor."""

    @property
    def is_local(self) -> bool:
        return self.storage is Storage.LOCAL

    def fresh(self, element: Element, shape: Shape, format: Format | None = None) -> View:
        return Buffer(element, squeezed(shape), self.site, self.storage, format=format).view()

    def compute(self, work: Work, element: Element, inputs: Sequence[View]) -> View:
        shape, reduced = inputs[0].shape, reduced_by(work)
        kept = tuple(n for axis, n in enumerate(shape) if axis not in reduced) if reduced else shape
        target = Buffer(element, kept, self.site, self.storage).view()
        self.items.append(Node(work, shape, inputs, target, self.site))
        return target

    def elementwise(self, primitive: str, element: Element, inputs: Sequence[View]) -> View:
        """Transposed operands are read in memory order, and give a transposed result. In a
        `tabulate` the first one decides, so that the source can choose a block's layout."""
        order = next(filter(None, map(View.memory_order, inputs)), None)
        layouts = {view.strides for view in inputs if 0 not in view.strides}
        if order and (self.is_local or len(layouts) == 1):
            result = self.compute(
                Map(primitive), element, [view.permuted(order) for view in inputs]
            )
            return result.permuted(inverse_permutation(order))
        return self.compute(Map(primitive), element, inputs)

    def write(
        self,
        target: View,
        source: View,
        pinned: bool = False,
        partial: bool = False,
        adds: bool = False,
    ) -> None:
        """Copy `source` to `target`, in the source's memory order so that its producer can fuse."""
        order = source.memory_order()
        if order and order[-1] == len(order) - 1:
            target, source = target.permuted(order), source.permuted(order)
            pinned = True
        node = Node(
            Move(adds), source.shape, [source], target, self.site, pinned=pinned, partial=partial
        )
        self.items.append(node)

    def copy(self, view: View, format: Format | None = None) -> View:
        """A contiguous copy. The `format` must be able to hold the elements exactly."""
        target = self.fresh(view.buffer.element, view.shape, format)
        self.write(target, view)
        return target

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def whole(self, view: View, format: Format | None = None) -> Buffer:
        fits = view.is_whole and view.buffer.format == format
        return (view if fits else self.copy(view, format)).buffer

    def rounded(self, view: View, format: Format) -> View:
        result = self.compute(Round(format), view.buffer.element, [view])
        result.buffer.format = format
        return result

    def reduce(self, kind: Fold, view: View, axes: tuple[int, ...]) -> View:
        element, last = view.buffer.element, len(view.shape) - 1
        if not self.optimise:
            return self.compute(Reduce(kind, axes), element, [view])
        if order := view.memory_order():
            inner = tuple(i for i, axis in enumerate(order) if axis in axes)
            result = self.reduce(kind, view.permuted(order), inner)
            return result.permuted(
                inverse_permutation([axis for axis in order if axis not in axes])
            )
        if last not in axes or len(axes) == 1:
            return self.compute(Reduce(kind, axes), element, [view])
        length = view.shape[-1]
        if last - 1 in axes and isinstance(length, int) and length < _SHORT_ROW:
            longer = view.reshaped((*view.shape[:-2], product(view.shape[-2:])))
            if longer:
                return self.reduce(kind, longer, axes[:-1])
        # Rows first: that step fuses with what computes them, and splits among threads.
        return self.reduce(kind, self.compute(Reduce(kind, (last,)), element, [view]), axes[:-1])

    def product(self, left: View, right: View, has_columns: bool, may_round: bool) -> View:
        """Both factors are broadcast to the result's axes followed by the summed one."""
        element, last = left.buffer.element, len(left.shape) - 1
        # With one row, and a right factor that runs along the sum, each result is one plain dot.
        dots = right.strides[last] == 1 and 0 not in right.strides
        tiled = self.optimise and element.is_real and has_columns and not dots
        if tiled:
            left = left if left.buffer.is_plain else self.materialised(left)
            right = right if right.buffer.in_memory else self.materialised(right)
        if tiled and (slices := _depth_slices(right)) > 1:
            sliced = [_sliced(factor, slices) for factor in (left, right)]
            return self.reduce(Fold.SUM, self.compute(Multiply(2), element, sliced), (0,))
        work = Multiply(last, may_round) if tiled else Reduce(Fold.DOT, (last,))
        return self.compute(work, element, [left, right])

    def transposed_product(self, left: View, right: View, may_round: bool) -> View:
        """Compute `left @ right` as the transpose of the product of their transposes."""
        right, left = (x.permuted((1, 0, *range(2, len(x.shape)))) for x in (left, right))
        if len(left.shape) == 2:
            return self.outer_product(left, right).permuted((1, 0))
        return self.product(left, right, True, may_round).permuted((1, 0))

    def thin_product(self, left: View, right: View, may_round: bool) -> View | None:
        """A product with so few columns that most vector lanes would be empty is computed
        transposed. None if that would not help."""
        match left.shape:
            case (int(rows), int(columns), depth) if columns <= min(_FEW_COLUMNS, rows // 4):
                if left.strides[0] == 1:
                    return self.transposed_product(left, right, may_round)
                is_long = isinstance(depth, int) and depth >= _LONG_DEPTH and left.strides[2] == 1
                if is_long and columns * left.buffer.element.bytes <= _NARROWEST_VECTOR:
                    along = right if right.strides[2] == 1 else self.materialised(right)
                    return self.transposed_product(left, along, may_round)
        return None

    def outer_product(self, left: View, right: View) -> View:
        element = left.buffer.element
        terms = self.compute(Map("mul"), element, [left, right])
        # As in any other sum, starting from zero makes -0 into 0.
        return self.compute(Map("add"), element, [terms, zeros(element, terms.shape)])

    def materialised(self, spread: View) -> View:
        """Copy a view to wide elements in memory, without expanding its broadcast axes."""
        own = tuple(1 if stride == 0 else n for n, stride in zip(spread.shape, spread.strides))
        plain = self.copy(spread.as_strided(own, spread.strides))
        return plain.as_strided(spread.shape, plain.strides_in(own))


def _depth_slices(right: View) -> int:
    """Into how many slices to split the depth of a vector-matrix product (split-K). It is bound by
    memory bandwidth, which is best if each thread reads whole rows."""
    match right.shape:
        case (int(columns), int(depth)) if right.strides[0] == 1:
            if columns * depth * right.buffer.element.bytes > UNCACHED_BYTES:
                counts = range(1, min(_MOST_SLICES, depth // _THINNEST_SLICE) + 1)
                return max((count for count in counts if depth % count == 0), default=1)
    return 1


def _sliced(factor: View, slices: int) -> View:
    (columns, depth), (across, along) = factor.shape, factor.strides
    assert isinstance(depth, int)
    height = depth // slices
    return factor.as_strided((slices, columns, height), [along * height, across, along])
