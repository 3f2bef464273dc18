"""A stretch of an ATen graph as one compiled def, which PyTorch calls.

Each tensor crosses with its axes in the order of its memory, so nothing is copied to transpose it.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from mountain_goat.api import Module
from mountain_goat.diagnostics import RunError
from mountain_goat.driver.programs import Options
from mountain_goat.ir.tensor_ops import inverse_permutation
from mountain_goat.syntax.sources import source_from_text
from mountain_goat.torch import rows
from mountain_goat.torch.code import Code, call, literal, typed
from mountain_goat.torch.tensors import as_tensor, lent
from mountain_goat.torch.translating import Translator, name_of, tensors_of

Origin = tuple[Node, int | None]
"""Where a symbol's value comes from: an argument of the graph, or one of its axes."""
_HEAD = "import aten", "import nn"
_WORTH_PAUSING = 1e-3
"""Seconds. OpenMP takes a fraction of this to start its threads again."""
_TORCH = ctypes.CDLL(torch._C.__file__)


class Context(NamedTuple):
    """What the stretches of one graph share."""

    translator: Translator
    symbols: dict[Any, Origin]
    real: torch.dtype
    device: torch.device


def symbols_of(nodes: Sequence[Node]) -> dict[Any, Origin]:
    found: dict[Any, Origin] = {}
    for node in (x for x in nodes if x.op == "placeholder"):
        value: Any = node.meta.get("val")
        sizes = dict(enumerate(value.shape)) if torch.is_tensor(value) else {None: value}
        for axis, size in sizes.items():
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                found.setdefault(size.node.expr, (node, axis))
    return found


def variable(node: Node) -> Code:
    return Code(f"_{node.name}")


class _Symbol(NamedTuple):
    """A size that varies must come as the length of an axis, so it has an empty tensor."""

    name: str
    axis: int | None
    is_size: bool
    is_signed: bool
    """Then it takes two axes, and is their difference."""

    @property
    def parameter(self) -> str:
        axes = f"{self.name}_up?, {self.name}_down?" if self.is_signed else f"{self.name}?"
        return f"_{self.name}: bool[{axes}, 0]" if self.is_size else f"{self.name}: int"

    def argument(self, origin: Any) -> Any:
        n = origin if self.axis is None else origin.shape[self.axis]
        axes = (max(n, 0), max(-n, 0)) if self.is_signed else (n,)
        return np.empty((*axes, 0), bool) if self.is_size else n


class Stretch:
    def __init__(self, codes: Mapping[Node, Any], wanted: Sequence[Node], context: Context) -> None:
        """`codes` has each node's translation, in terms of the `variable` of each operand."""
        nodes = list(codes)
        self._translator, self._device = context.translator, context.device
        self._lines: list[tuple[str, Node | None]] = []
        operands = (x for node in nodes for x in node.all_input_nodes if x not in codes)
        self._given = list(filter(tensors_of, dict.fromkeys(operands)))
        self._draws = any(map(_draws, nodes))
        if self._draws:
            self._lines.append(("seed(key)", None))
        for node, code in ({x: self._received(x) for x in self._given} | dict(codes)).items():
            if not isinstance(code, tuple):
                self._lines.append((f"let {variable(node).text} = {code.text}", node))

        sizes = _symbols_in_shapes([*nodes, *self._given])
        self._symbols = [
            _Symbol(x.name, axis, x in sizes, not x.is_nonnegative)
            for x, (_, axis) in context.symbols.items()
        ]
        self.inputs = [*self._given, *(node for node, _ in context.symbols.values())]
        """The nodes whose values `run` takes."""
        self.source = self._source(wanted)
        options = Options(
            {}, _precision(nodes, context.real), device=self._device.type, recycles=True
        )
        source = source_from_text(self.source, "<source>")
        self._def = Module(source, options, torch.get_num_threads()).run
        self._seconds = 0.0
        """How long its last run took."""
        self._orders = [_permutation(_order(x)) for x in self._given]
        self._results = [
            (_permutation(inverse_permutation(_order(x))), x.meta["val"].dtype) for x in wanted
        ]

    def _received(self, node: Node) -> Code:
        type, order = self._translator.type_of(node.meta["val"]), _order(node)
        shape = [type.shape[axis] for axis in order]
        x = Code(f"given_{node.name}")
        if not all(isinstance(n, int) for n in shape):
            x = call("reshape", x, *shape)
        return rows.permuted(typed(x, shape, type.dtype), inverse_permutation(order))

    def _source(self, wanted: Sequence[Node]) -> str:
        parameters = [self._parameter(x) for x in self._given]
        parameters += (x.parameter for x in self._symbols)
        signed = (x.name for x in self._symbols if x.is_size and x.is_signed)
        self._lines[:0] = ((f"let {x} = {x}_up - {x}_down", None) for x in signed)
        if self._draws:
            parameters.append("key")
        terms = {x: self._translator.term(x, variable(x)) for x in wanted}
        results = literal([rows.permuted(term, _order(x)) for x, term in terms.items()])
        body = [*(line for line, _ in self._lines), f"return {results.text}"]
        return "\n".join([*_HEAD, f"def run({', '.join(parameters)}) {{", *body, "}\n"])

    def _parameter(self, node: Node) -> str:
        type = self._translator.type_of(node.meta["val"])
        sizes = (type.shape[axis] for axis in _order(node))
        shape = [str(n) if isinstance(n, int) else "?" for n in sizes]
        name = f"given_{node.name}"  # By itself, that could hide a function.
        return f"{name}: {type.kind}[{', '.join(shape)}]" if "?" in shape else name

    def run(self, *given: Any) -> list[torch.Tensor]:
        arguments = [lent(_permuted(x, order)) for x, order in zip(given, self._orders)]
        arguments += map(_Symbol.argument, self._symbols, given[len(arguments) :])
        if self._draws:  # From PyTorch's generator, so that its seed decides.
            arguments.append(int(torch.randint(1 << 62, ())))
        if self._seconds > _WORTH_PAUSING and self._device.type == "cpu":
            _pause_openmp()
        try:
            start = time.perf_counter()
            results = self._def(*arguments)
            self._seconds = time.perf_counter() - start
        except RunError as error:
            raise self._placed(error) from None
        tensors = (as_tensor(x, self._device) for x in results)
        return [
            _permuted(x if x.dtype is dtype else x.to(dtype), order)
            for x, (order, dtype) in zip(tensors, self._results)
        ]

    def _placed(self, error: RunError) -> RunError:
        """With its place in the user's Python, as nobody has seen our source."""
        message, place, notes, *_ = error.diagnostic
        nodes = dict(enumerate((node for _, node in self._lines), start=len(_HEAD) + 2))
        for x in (place, *(note.place for note in notes)):
            if x and x.path == "<source>" and (node := nodes.get(x.line)):
                return RunError(f"{message}, in {name_of(node)}\n{node.stack_trace or ''}".strip())
        return error


def _pause_openmp() -> None:
    """After each operation PyTorch's threads spin for milliseconds, on the cores that ours need."""
    if torch.backends.openmp.is_available():
        _TORCH.omp_pause_resource_all(1)  # omp_pause_soft


def _draws(node: Node) -> bool:
    """Attention is marked as random, but has been decomposed if it has dropout."""
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_random and "attention" not in name_of(node)


def _symbols_in_shapes(nodes: Sequence[Node]) -> set[Any]:
    sizes = (n for node in nodes for x in tensors_of(node) for n in x.shape)
    return {x for n in sizes if isinstance(n, torch.SymInt) for x in n.node.expr.free_symbols}


def _precision(nodes: Sequence[Node], real: torch.dtype) -> str:
    if real == torch.float64:
        return "f64"
    is_mixed = any(x.dtype == torch.bfloat16 for node in nodes for x in tensors_of(node))
    return "mixed" if is_mixed else "f32"


def _order(node: Node) -> list[int]:
    """Its axes, from the longest stride. Those of one element could go anywhere, so they stay."""
    value = node.meta["val"]
    sizes, strides = _hints(value.shape), _hints(value.stride())
    if not all(strides):
        return list(range(value.ndim))
    long = sorted((i for i, n in enumerate(sizes) if n != 1), key=lambda i: -strides[i])
    return [i if n == 1 else long.pop(0) for i, n in enumerate(sizes)]


def _hints(numbers: Sequence[Any]) -> list[int]:
    return [x.node.hint if isinstance(x, torch.SymInt) else x for x in numbers]


def _permutation(order: Sequence[int]) -> tuple[int, ...]:
    """Empty if it changes nothing."""
    return () if list(order) == sorted(order) else tuple(order)


def _permuted(x: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    return x.permute(order) if order else x
