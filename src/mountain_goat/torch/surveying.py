"""What each node of an exported program reads and calls, or all that cannot be translated."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch.fx import Node

from mountain_goat.diagnostics import UsageError
from mountain_goat.torch.code import Code, Lacking, literal
from mountain_goat.torch.translating import Translator, name_of, tensors_of

_MOST_PLACES = 5


class Survey:
    """It translates each node by itself, with a mark for each operand."""

    def __init__(
        self,
        nodes: Sequence[Node],
        translator: Translator,
        tied: Mapping[Node, Node],
        numbers: Mapping[Node, Code],
    ) -> None:
        """`numbers` has the code for those constants that are written out."""
        self.translator, self._numbers = translator, numbers
        self._same = dict(tied)
        """The nodes that only stand for another."""
        self._spread: set[Node] = set()
        """Those with separate code for each of their results."""
        self._nodes, self._places = nodes, {node: i for i, node in enumerate(nodes)}
        self._lacking: dict[Node, str] = {}
        self.reads: dict[Node, list[Node]] = {}
        """The nodes to write, in order, each with its operands as often as its code names them."""
        self.functions: set[str] = set()
        for node in nodes:
            try:
                self._visit(node)
            except Lacking as error:
                what = "an input or a weight" if node.op == "placeholder" else name_of(node)
                self._lacking[node] = f"{what} (for {error})" if str(error) else what
                self.reads[node] = list(map(self.original, node.all_input_nodes))

        *_, ending = nodes
        self.checks = [x for x in nodes if name_of(x) == "aten._assert_async"]
        """The model's own, of its data. Their conditions are the last of the results."""
        results = *ending.args[0], *(x.args[0] for x in self.checks)
        self.results = [self.original(x) for x in results if _is_tensor(x)]
        live = {*self.results, *(x for x in ending.all_input_nodes if not tensors_of(x))}
        for node in reversed(nodes):
            if node in live:
                live.update(self.reads.get(node, ()))
        self.live = live
        self.knows_inputs = all(x.op != "placeholder" for x in self._lacking)
        self.reads = {x: operands for x, operands in self.reads.items() if x in live}

    def original(self, node: Node) -> Node:
        return self._same.get(node, node)

    def code(self, node: Node, known: Callable[[Node], Any]) -> Any:
        def operand(x: Node) -> Any:
            if x in self._spread:
                return self.code(x, known)
            return self._numbers[x] if x in self._numbers else known(self.original(x))

        return self.translator.code(node, operand)

    def _visit(self, node: Node) -> None:
        if node.op == "placeholder" or node.target is operator.getitem:
            if node.args and node.args[0] in self._lacking:
                self._same[node] = node.args[0]
                return
            self.translator.type_of(node.meta.get("val"))
        if node.op != "call_function":
            return
        if not tensors_of(node):
            literal(self.translator.type_of(node.meta.get("val")))  # It may be a result.
            return
        code = self.code(node, lambda x: Code(f"\0{self._places[x]}\0"))
        if isinstance(code, tuple):
            self._spread.add(node)
            return
        text = literal(code).text
        operands = [self._nodes[int(i)] for i in re.findall(r"\0(\d+)\0", text)]
        if re.fullmatch(r"\0\d+\0", text):
            self._same[node] = operands[0]
        else:
            self.reads[node] = operands
            self.functions.update(re.findall(r"(?<![\w.])(\w+)\(", text))

    def refuse_if_lacking(self, more: Iterable[str]) -> None:
        places: dict[str, dict[str, None]] = {}
        for node, what in self._lacking.items():
            if node in self.live or node.op == "placeholder":
                places.setdefault(what, {})[_place(node)] = None
        lines = [f"{what}, in {_some(list(where))}" for what, where in places.items()]
        if lines := [*lines, *more]:
            raise UsageError("\n  ".join(["cannot import this model, for lack of:", *lines]))


def _is_tensor(x: Any) -> bool:
    return isinstance(x, Node) and bool(tensors_of(x))


def _place(node: Node) -> str:
    if node.op == "placeholder":
        return repr(node.name)
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
    return repr(paths[-1]) if paths else "the model itself"


def _some(places: Sequence[str]) -> str:
    shown, others = ", ".join(places[:_MOST_PLACES]), len(places) - _MOST_PLACES
    return f"{shown} and {others} more" if others > 0 else shown
