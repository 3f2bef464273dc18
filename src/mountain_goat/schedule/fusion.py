"""Grouping nodes into kernels.

Nodes are visited last to first. A node joins the group of its earliest reader if that group reads
it element for element, or row for row; other readers then find it stored. Work only ever moves
later, so it cannot pass a check that guards it, and no cycle can form.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.ir.sizes import Shape, bound_of
from mountain_goat.schedule.kernels import Form, crosswise_axis
from mountain_goat.schedule.machines import Gpu, Machine
from mountain_goat.schedule.nodes import (
    Dedicated,
    Gather,
    Map,
    Move,
    Multiply,
    Node,
    Reduce,
    Round,
    Scatter,
)
from mountain_goat.schedule.outlining import launch
from mountain_goat.schedule.steps import Copy, Step, bodies, outline, touched
from mountain_goat.schedule.views import Buffer, Storage, View

_LARGEST_GROUP = 120
_LONGEST_LONE_ROW = 4096
"""A longer vector is worth splitting among threads, which work done once per row prevents."""
_RECOMPUTED_BYTES = 64 << 10
"""A smaller tensor stays in cache, where storing it costs next to nothing."""
_RECOMPUTED_COST = 36


@dataclass(slots=True, eq=False)
class _Group:
    position: int
    block: object
    form: Form | None = None
    """None for a step that is not a kernel."""
    shape: Shape = ()
    nodes: list[Node] = field(default_factory=list)
    """In reverse order."""
    by_row: bool = False
    """Whether any node works once per row."""
    transposes: bool = False
    """Whether it stores its result crosswise, which only elementwise work can."""
    why_unfused: str = ""


def fuse(
    items: list[Step], machine: Machine, optimise: bool, results: Sequence[Buffer] = ()
) -> list[Step]:
    """Group nodes into kernel launches. `results` are buffers that are read afterwards."""
    fusion = _Fusion(items, machine, optimise)
    fusion.readers.update({buffer: {_Group(0, None): False} for buffer in results})
    return fusion.block(items)


class _Fusion:
    def __init__(self, items: list[Step], machine: Machine, optimise: bool) -> None:
        self.optimise = optimise
        self.removes_moves = optimise and not isinstance(machine, Gpu)
        """Whether a copy may be left to the kernel before it, whatever strides that gives."""
        self.producers = {n.target.buffer: n for n in outline(items) if isinstance(n, Node)}
        self.order = {buffer: index for index, buffer in enumerate(self.producers)}
        self.position = 0
        """The current step's position, which counts down from 0."""
        self.readers: dict[Buffer, dict[_Group, bool]] = {}
        """For each buffer and each of its readers, whether that reads it element for element."""
        self.stored: set[Buffer] = set()
        self.next_copy: dict[Buffer, int] = {}
        """A copy may become an update in place, so readers of its source must stay before it."""
        self.next_product = 0

    def block(self, items: list[Step]) -> list[Step]:
        placed: list[Step | _Group] = []
        for item in reversed(items):
            self.position -= 1
            if isinstance(item, Node):
                if group := self._place(item, items):
                    placed.append(group)
                continue
            for body in reversed(bodies(item)):
                body[:] = self.block(body)
            if isinstance(item, Copy):
                self.next_copy[item.source] = self.position
            step = _Group(self.position, item)
            for buffer in touched(item):
                self.readers.setdefault(buffer, {})[step] = False
            placed.append(item)
        return [self._launch(x) if isinstance(x, _Group) else x for x in reversed(placed)]

    def _launch(self, group: _Group) -> Step:
        assert group.form
        step = launch(group.form, group.shape, group.nodes[::-1], self.stored)
        step.why_unfused = group.why_unfused
        return step

    def _place(self, node: Node, block: object) -> _Group | None:
        """Add `node` to the groups that read it, or else give a new group that ends with it."""
        buffer = node.target.buffer
        readers = self.readers.get(buffer)
        if not readers or 0 in node.target.shape:
            return None
        first = min(readers, key=lambda group: group.position)
        obstacle = self._obstacle(node, first, readers[first], block)
        if isinstance(node.work, Multiply):
            self.next_product = self.position
        if readers == {first: True} and self._can_replace_copy(node, first, obstacle):
            copy = first.nodes.pop()
            node.target, node.pinned, node.partial = copy.target, copy.pinned, copy.partial
            first.form = self._form(node)
            self._join(node, first)
            return None
        if obstacle:
            self.stored.add(buffer)
            transposes = self._follow_source(node)
            group = _Group(self.position, block, self._form(node), node.shape)
            group.transposes, group.why_unfused = transposes, obstacle
            self._join(node, group)
            return group
        everywhere = len(readers) == 1 or (
            self._is_cheaper_to_recompute(node)
            and not any(self._obstacle(node, group, ok, block) for group, ok in readers.items())
        )
        if not everywhere:
            self.stored.add(buffer)
        for group in list(readers) if everywhere else [first]:
            self._join(node, group)
        return None

    def _can_replace_copy(self, node: Node, reader: _Group, obstacle: str) -> bool:
        """Whether `reader` only copies the node's result, to where its own kernel could sum it."""
        if [each.work for each in reader.nodes] != [Move()]:
            return False
        [copy] = reader.nodes
        if copy.shape != node.target.shape or copy.target.strides[-1:] != (1,):
            return False
        if self._form(node) is Form.PRODUCT:
            return not obstacle and not node.has_blocks
        # A reduction must not overwrite its input, and no entry of a table reads the table.
        is_entry = [x.target.buffer.storage is Storage.LOCAL for x in (node, copy)] == [True, False]
        is_next = reader.position == self.position + 1
        return self._form(node) is Form.COLUMNS and self.removes_moves and is_entry and is_next

    def _follow_source(self, node: Node) -> bool:
        """Make a transposing copy loop in its source's order, if elementwise work computes that
        source and could then join it. Whether it did."""
        source = node.inputs[0]
        producer, order = self.producers.get(source.buffer), source.memory_order()
        is_elementwise = producer and isinstance(producer.work, Map)
        if not (self.removes_moves and node.work == Move() and is_elementwise and order):
            return False
        target = node.target.permuted(order)
        if target.buffer.element.bytes < 4 or crosswise_axis(target.shape, target.strides) is None:
            return False
        node.shape, node.inputs, node.target = target.shape, [source.permuted(order)], target
        node.pinned = True
        return True

    def _form(self, node: Node) -> Form:
        match node.work:
            case Map() | Round() | Move() | Gather():
                return Form.ROWS
            case Reduce(axes=axes):
                is_row = axes == (len(node.shape) - 1,) and node.parts == 1
                return Form.ROWS if self.optimise and is_row else Form.COLUMNS
            case Multiply():
                return Form.PRODUCT
            case Scatter():
                return Form.SCATTER
            case Dedicated(form):
                return form

    def _obstacle(self, node: Node, group: _Group, is_aligned: bool, block: object) -> str:
        """Why `node` cannot join `group`, or nothing if it can."""
        if not self.optimise:
            return "fusion is off"
        if group.form is None or group.block is not block:
            return "it is output, or state of a loop or a branch"
        if _runs_on_host(node) != _runs_on_host(group.nodes[0]):
            return "the host works it out"
        form, result = self._form(node), node.target.shape
        if node.pinned or form not in (Form.ROWS, Form.PRODUCT):
            return "it is complete only when its kernel ends"
        if not is_aligned:
            return "its reader needs it whole, or in another order"
        if len(group.nodes) >= _LARGEST_GROUP:
            return "the next kernel is full"
        for view in node.inputs:
            if self.next_copy.get(view.buffer, 0) < group.position:
                return "what it reads is updated in place before its reader runs"
        if group.transposes and (node.reduced or result != group.shape):
            return "its reader transposes it"
        plain = group.form is Form.ROWS and not group.by_row
        source = self.producers.get(node.inputs[0].buffer)
        follows_product = source and isinstance(source.work, Multiply)
        if isinstance(node.work, Round) and follows_product and not plain:
            return "it is its product's epilogue"
        if form is Form.PRODUCT:
            # Delaying a product keeps its factors alive, so it must be near or save a whole copy.
            only_moves = [type(each.work) for each in group.nodes] == [Move]
            if self.next_product < group.position and not only_moves:
                return "another product comes before its reader"
            fits = plain and result == group.shape
            return "" if fits else "its reader's kernel has a reduction or a product already"
        if result == group.shape and (plain or not node.reduced):
            return ""
        loops = group.shape if node.reduced else result
        per_row = result == group.shape[:-1] and node.shape == loops
        if group.form is not Form.ROWS or not per_row:
            return "its reader loops over other axes"
        length = bound_of(group.shape[-1])
        is_short = isinstance(length, int) and 0 < length <= _LONGEST_LONE_ROW
        return "its reader is one long row" if len(group.shape) == 1 and not is_short else ""

    def _join(self, node: Node, group: _Group) -> None:
        group.nodes.append(node)
        if isinstance(node.work, Multiply):
            group.form, group.shape = Form.PRODUCT, node.target.shape
        elif node.reduced:
            group.shape, group.by_row = node.shape, True
        elif node.shape != group.shape:
            group.by_row = True
        whole = isinstance(node.work, Multiply | Dedicated)
        for index, view in enumerate(node.inputs):
            is_table = isinstance(node.work, Gather) and not index
            is_aligned = not whole and not is_table and _is_aligned(view)
            readers = self.readers.setdefault(view.buffer, {})
            readers[group] = is_aligned and readers.get(group, True)
        for view in (*node.inputs, node.target):
            if view.shifts:
                for buffer in view.buffers()[1:]:
                    self.readers.setdefault(buffer, {})[group] = False
        for buffer in (buffer for earlier in node.prologue for buffer in touched(earlier)):
            self.readers.setdefault(buffer, {})[group] = False

    def _is_cheaper_to_recompute(self, node: Node) -> bool:
        """Whether to rematerialise a big tensor, because it follows cheaply from just one other."""
        size = node.target.buffer.bytes
        if (isinstance(size, int) and size < _RECOMPUTED_BYTES) or not isinstance(node.work, Map):
            return False
        cost, seen = 0, {node.target.buffer}
        frontier = [node.target.buffer]
        while cost <= _RECOMPUTED_COST:
            latest = max(frontier, key=lambda buffer: self.order.get(buffer, -1))
            producer = self.producers.get(latest)
            if producer is None or not isinstance(producer.work, Map):
                return False
            cost += PRIMITIVES[producer.work.primitive].cost
            frontier.remove(latest)
            for view in producer.inputs:
                if 0 not in view.strides and view.buffer.in_memory and view.buffer not in seen:
                    seen.add(view.buffer)
                    frontier.append(view.buffer)
            if len(frontier) <= 1:
                return cost <= _RECOMPUTED_COST
        return False


def _runs_on_host(node: Node) -> bool:
    return node.target.buffer.storage is Storage.HOST


def _is_aligned(view: View) -> bool:
    """Whether `view` is its buffer as it was computed, or that with each element made a row."""
    own = view.buffer.view()
    if view.shape == own.shape:
        return view == own
    return view == View(view.buffer, (*own.shape, *view.shape[-1:]), (*own.strides, 0))
