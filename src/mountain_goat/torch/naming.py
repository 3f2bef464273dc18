"""Names for an imported program's values: after their modules, or else after what they are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from torch.fx import Node

from mountain_goat.syntax.parser import KEYWORDS
from mountain_goat.torch.code import kind_of
from mountain_goat.torch.translating import name_of, tensors_of

Path = tuple[str, ...]
_RESERVED = {
    *KEYWORDS,
    *("and", "or", "not", "in", "else", "true", "false", "none", "pi", "inf"),
    *("tensor", "int", "bool", "size", "stop_grad", "record", "minimum", "maximum"),
    *("w", "each", "nn", "aten", "weights", "forward", "file"),
}
_NOUNS = {
    **{x: x for x in ("cos", "sin", "mean", "norm", "sign")},
    **dict.fromkeys(("arange", "iota"), "positions"),
    **dict.fromkeys(("_softmax", "softmax"), "probabilities"),
    **dict.fromkeys(("sum", "cumsum"), "total"),
    **dict.fromkeys(("full", "full_like", "scalar_tensor"), "filler"),
    **dict.fromkeys(("split", "split_with_sizes"), "parts"),
    **dict.fromkeys(("sort", "topk"), "ranked"),
    **dict.fromkeys(("rand", "rand_like", "randn", "randn_like"), "noise"),
    **dict.fromkeys(("mm", "bmm", "matmul"), "product"),
    "scaled_dot_product_attention": "attended",
    "var": "variance",
    "cat": "joined",
}
_KINDS = {"tensor": "hidden", "int": "indices", "bool": "mask"}
_ATTENTION = "query", "key", "value", "mask"


def snake(name: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z][a-z0-9]*|[0-9]+", name)
    return "_".join(words).lower().lstrip("0123456789_")[:40].rstrip("_") or "x"


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {*_RESERVED, *taken}

    def candidates(self, wish: str) -> Iterator[str]:
        numbered = (f"{wish}_{n}" if n > 1 else wish for n in count(1))
        return (x for x in numbered if x not in self.taken)

    def fresh(self, wish: str) -> str:
        self.taken.add(name := next(self.candidates(wish)))
        return name


class Frame(NamedTuple):
    """One call of a module."""

    key: str
    path: Path
    kind: str
    """The name of its class, as one of ours."""


def frames(node: Node) -> list[Frame]:
    """The calls that it lies in, as far as each module is a part of the one before."""
    stack: list[Frame] = []
    for key, (name, kind) in (node.meta.get("nn_module_stack") or {}).items():
        path, outer = tuple(name.split(".")), stack[-1].path if stack else ()
        if name and path[: len(outer)] == outer != path:
            stack.append(Frame(key, path, snake(str(kind).split(".")[-1])))
    return stack


class Wishes:
    def __init__(
        self,
        reads: Mapping[Node, Sequence[Node]],
        readers: Mapping[Node, Sequence[Node | None]],
        given: Mapping[Node, str],
    ) -> None:
        """None reads the program's results. `given` names the inputs and the weights."""
        self._reads, self._readers, self._given = reads, readers, given
        self._results: dict[Frame, set[Node]] = {}
        for node in reads:
            for frame in frames(node):
                if any(x is None or frame not in frames(x) for x in readers[node]):
                    self._results.setdefault(frame, set()).add(node)

    def module_of(self, node: Node, within: Path = ()) -> Frame | None:
        """The outermost module below `within` whose only result it is."""
        inner = (x for x in frames(node) if len(x.path) > len(within))
        return next((x for x in inner if self._results.get(x) == {node}), None)

    def of(self, node: Node, within: Path = ()) -> str:
        if node in self._given:
            return self._given[node]
        if frame := self.module_of(node, within):
            name = frame.path[-1]
            return _KINDS[_kind(node)] if name.isdigit() or name == "self" else snake(name)
        return self._role(node) or self._nature(node, within)

    def _role(self, node: Node) -> str | None:
        """What it is to attention, perhaps after a change of shape."""
        for reader in filter(None, self._readers[node]):
            if name_of(reader) == "aten.scaled_dot_product_attention":
                return dict(zip(self._reads[reader], _ATTENTION)).get(node)
            if getattr(reader.target, "is_view", False) and len(self._readers[node]) == 1:
                return self._role(reader)
        return None

    def _nature(self, node: Node, within: Path) -> str:
        kind, operation = _kind(node), name_of(node).removeprefix("aten.")
        if operation in _NOUNS and kind != "bool":
            return _NOUNS[operation]
        operands = set(self._reads[node])
        if len(operands) == 1 and _kind(operand := operands.pop()) == kind:
            is_inside = any(x.path == within for x in frames(operand)) or not within
            is_light = getattr(node.target, "is_view", False) or operation in ("add", "mul", "div")
            if is_light and operand in self._reads:
                return self.of(operand, within) if is_inside else self._nature(operand, ())
        return _KINDS[kind]


def _kind(node: Node) -> str:
    return kind_of(tensors_of(node)[0].dtype)
