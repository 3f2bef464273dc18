"""A stretch of an ATen graph as one compiled def, which PyTorch calls.

Each tensor crosses with its axes in the order of its memory, so nothing is copied to transpose it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from mountain_goat import api
from mountain_goat.ir.tensor_ops import inverse_permutation
from mountain_goat.torch import rows
from mountain_goat.torch.code import Code, call, literal, typed
from mountain_goat.torch.tensors import as_tensor, lent
from mountain_goat.torch.translating import Translator, tensors_of

Source = tuple[Node, int | None]
"""Where a symbol's value comes from: an argument of the graph, or one of its axes."""


def symbols_of(nodes: Sequence[Node]) -> dict[Any, Source]:
    found: dict[Any, Source] = {}
    for node in (x for x in nodes if x.op == "placeholder"):
        value = node.meta.get("val")
        for axis, size in enumerate(value.shape) if torch.is_tensor(value) else [(None, value)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                found.setdefault(size.node.expr, (node, axis))
    return found


def _order(node: Node) -> list[int]:
    strides = [x.node.hint if isinstance(x, torch.SymInt) else x for x in node.meta["val"].stride()]
    sizes = [x.node.hint if isinstance(x, torch.SymInt) else x for x in node.meta["val"].shape]
    # Axes of one element could go anywhere, so they stay where they are.
    long = iter(
        sorted((i for i, n in enumerate(sizes) if n != 1), key=lambda i: -(strides[i] or 0))
    )
    return (
        [i if n == 1 else next(long) for i, n in enumerate(sizes)]
        if all(strides)
        else list(range(len(sizes)))
    )


class Stretch:
    def __init__(
        self,
        nodes: Sequence[Node],
        wanted: Sequence[Node],
        translator: Translator,
        symbols: dict[Any, Source],
        real: torch.dtype,
        device: torch.device,
    ) -> None:
        self._translator, self._device = translator, device
        self._lines: list[str] = []
        self._codes: dict[Node, Any] = {}
        self._given: list[Node] = []
        for node in nodes:
            self._bind(node, translator.code(node, self._known))
        results = [rows.permuted(translator.term(x, self._codes[x]), _order(x)) for x in wanted]
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(x.target, "tags", ())
            and "attention" not in x.name
            for x in nodes
        )

        sizes = {
            s
            for x in (*nodes, *self._given)
            for t in tensors_of(x)
            for n in t.shape
            if isinstance(n, torch.SymInt)
            for s in n.node.expr.free_symbols
        }
        self._symbols = [
            (axis, x in sizes or bool(x.is_nonnegative and axis is not None))
            for x, (_, axis) in symbols.items()
        ]
        self.inputs = [*self._given, *(node for node, _ in symbols.values())]
        # A size that varies must come as the length of an axis, so it has an empty tensor of its own.
        parameters = [self._parameter(x) for x in self._given]
        parameters += (
            f"_{x}: bool[{x}?, 0]" if is_size else f"{x}: int"
            for x, (_, is_size) in zip(symbols, self._symbols)
        )
        body = ["seed(key)"] * self._draws + self._lines + [f"return {literal(results).text}"]
        header = (
            f"import aten\nimport nn\ndef run({', '.join(parameters + ['key'] * self._draws)}) {{"
        )
        self.source = "\n  ".join([header, *body]) + "\n}\n"

        is_mixed = any(x.dtype == torch.bfloat16 for node in nodes for x in tensors_of(node))
        precision = "f64" if real == torch.float64 else "mixed" if is_mixed else "f32"
        self._def = api.compile(
            self.source, precision=precision, threads=torch.get_num_threads(), device=device.type
        ).run
        self._orders = [_permutation(_order(x)) for x in self._given]
        self._results = [
            (_permutation(inverse_permutation(_order(x))), x.meta["val"].dtype) for x in wanted
        ]

    def _bind(self, node: Node, code: Code | tuple[Code, ...]) -> None:
        if isinstance(code, tuple):
            self._codes[node] = code
        else:
            self._codes[node] = Code(f"_{node.name}")
            self._lines.append(f"let _{node.name} = {code.text}")

    def _known(self, node: Node) -> Any:
        if node not in self._codes:
            self._given.append(node)
            type, order = self._translator.type_of(node.meta["val"]), _order(node)
            shape = [type.shape[axis] for axis in order]
            x: Code = Code(node.name)
            if not all(isinstance(n, int) for n in shape):
                x = call("reshape", x, *shape)
            self._bind(node, rows.permuted(typed(x, shape, type.dtype), inverse_permutation(order)))
        return self._codes[node]

    def _parameter(self, node: Node) -> str:
        type = self._translator.type_of(node.meta["val"])
        shape = [str(n) if isinstance(n := type.shape[axis], int) else "?" for axis in _order(node)]
        return f"{node.name}: {type.kind}[{', '.join(shape)}]" if "?" in shape else node.name

    def run(self, *given: Any) -> list[torch.Tensor]:
        arguments = [
            lent(x.permute(order) if order else x) for x, order in zip(given, self._orders)
        ]
        for x, (axis, is_size) in zip(given[len(arguments) :], self._symbols):
            number = x if axis is None else x.shape[axis]
            arguments.append(lent(torch.empty(number, 0, dtype=torch.bool)) if is_size else number)
        if self._draws:  # From PyTorch's generator, so that its seed decides.
            arguments.append(int(torch.randint(1 << 62, ())))
        results = (as_tensor(x, self._device) for x in self._def(*arguments))
        return [
            (x.permute(order) if order else x).to(dtype)
            for x, (order, dtype) in zip(results, self._results)
        ]


def _permutation(order: Sequence[int]) -> tuple[int, ...]:
    """Empty if it changes nothing."""
    return () if list(order) == sorted(order) else tuple(order)
