"""A graph cut into as few stretches as will do, which alternate between PyTorch and us."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from mountain_goat.torch.code import Lacking
from mountain_goat.torch.stretches import Context, Stretch, symbols_of, variable
from mountain_goat.torch.translating import SYMBOLIC, Translator, name_of, tensors_of


class Division:
    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.lacking: dict[str, None] = {}
        """What keeps some nodes from being ours, in words."""
        *self._nodes, self._ending = module.graph.nodes
        self._context = _context(self._nodes)
        self._exposed = _exposed(self._nodes)
        self._ours: dict[Node, Any] = {}
        for node in self._nodes:
            if node.op == "call_function" and tensors_of(node):
                self._claim(node)
        self._views = {x for x in self._ours if _is_view(x)}
        """These are free to both sides, so each makes its own where they are read."""

    def _claim(self, node: Node) -> None:
        is_part = node.target is operator.getitem
        if is_part and node.args[0] not in self._ours:
            return
        if any("val" not in x.meta for x in node.all_input_nodes):  # A checkpoint's draws.
            return

        def known(x: Node) -> Any:
            return code if isinstance(code := self._ours.get(x), tuple) else variable(x)

        try:
            if node in self._exposed and not _is_view(node):
                raise Lacking("as_strided, which counts gaps in memory")
            self._ours[node] = self._context.translator.code(node, known)
        except Lacking as error:
            whole = node.args[0] if is_part else node
            for each in (whole, *whole.users) if is_part else ():
                self._ours.pop(each, None)
            self._note(whole, error)

    def _note(self, node: Node, error: Lacking) -> None:
        tensors = [x for each in (node, *node.all_input_nodes) for x in tensors_of(each)]
        # Python's floats come as single doubles, which are not worth a word.
        if _is_view(node) or not any(x.ndim for x in tensors):
            return
        what = f"{name_of(node)} (for {error})" if str(error) else name_of(node)
        if str(error):
            try:
                self._context.translator.type_of(tensors)
            except Lacking as of_type:  # It is the same for all operations on such a tensor.
                what = str(of_type)
        self.lacking[what] = None

    def assembled(self) -> GraphModule:
        """The graph, with a call in place of each of our stretches."""
        stages, graph = self._stages(), Graph()
        members: defaultdict[int, list[Node]] = defaultdict(list)
        for node in (x for x in stages if x not in self._views):
            members[stages[node]].append(node)
        copies: dict[Node, Node] = {}

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        for stage, nodes in sorted(members.items()):
            if stage % 2 == 0:
                for node in nodes:
                    copy(node)
            elif wanted := [x for x in nodes if self._is_read_later(x, stages)]:
                stretch = Stretch(self._with_views(nodes), wanted, self._context)
                results = graph.call_function(stretch.run, tuple(map(copy, stretch.inputs)))
                for i, node in enumerate(wanted):
                    copies[node] = graph.call_function(operator.getitem, (results, i))
        graph.node_copy(self._ending, copy)
        return GraphModule(self.module, graph)

    def _stages(self) -> dict[Node, int]:
        """The earliest for each node. The odd ones are ours."""
        spelt: set[Node] = set()  # Sizes that only our source needs, which works them out itself.
        for node in reversed(self._nodes):
            is_size = node.op == "call_function" and isinstance(node.meta.get("val"), SYMBOLIC)
            if is_size and all(x in spelt or self._is_only_ours(x) for x in node.users):
                spelt.add(node)
        stages: dict[Node, int] = {}
        for node in (x for x in self._nodes if x not in spelt):
            stage = max((stages.get(x, 0) for x in node.all_input_nodes), default=0)
            changes_side = node not in self._views and stage % 2 != (node in self._ours)
            stages[node] = stage + changes_side
        return stages

    def _is_only_ours(self, node: Node) -> bool:
        if node in self._views:
            return all(map(self._is_only_ours, node.users))
        return node in self._ours

    def _is_read_later(self, node: Node, stages: dict[Node, int]) -> bool:
        for user in node.users:
            if user is self._ending or stages.get(user, stages[node]) != stages[node]:
                return True
            if user in self._views and self._is_read_later(user, stages):
                return True
        return False

    def _with_views(self, members: Sequence[Node]) -> dict[Node, Any]:
        inside = set(members)
        for node in reversed(self._nodes):
            if node in inside:
                inside.update(self._views.intersection(node.all_input_nodes))
        return {x: code for x, code in self._ours.items() if x in inside}


def _context(nodes: Sequence[Node]) -> Context:
    """In the precision that most of the tensors have."""
    tensors = [x for node in nodes for x in tensors_of(node)]
    tensors = [x for x in tensors if x.ndim] or tensors
    counts = Counter(x.dtype for x in tensors)
    real = torch.float64 if counts[torch.float64] > counts[torch.float32] else torch.float32
    device = next((x.device for x in tensors if x.is_cuda), torch.device("cpu"))
    symbols = symbols_of(nodes)
    return Context(Translator(real, device, {x: x.name for x in symbols}), symbols, real, device)


def _exposed(nodes: Sequence[Node]) -> set[Node]:
    """Those that may have gaps in memory, which `as_strided` counts on. Our results have none."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if _is_view(node) or name_of(node).endswith(("_scatter", "aten.copy", "empty_strided")):
            readers = (x for x in node.users if x.args and x.args[0] is node)
            if any(x in found or "as_strided" in name_of(x) for x in readers):
                found.add(node)
    return found


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False)
