"""A node of an ATen graph as source: finding its row, and the rules that all rows share."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import sympy
import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import Node
from torch.fx.node import map_arg

from mountain_goat.torch import operators, rows, table
from mountain_goat.torch.code import Code, Lacking, Term, Type, call, compare, literal, typed
from mountain_goat.torch.table import ROWS, Row

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_REALS = torch.float64, torch.float32, torch.float16, torch.bfloat16
_INTS = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8
_IN_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
"""Arguments that only decide the result's type, which the rows see, or how it lies in memory."""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, for all that has no row."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in table.DECOMPOSED.split()])
    more[torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = (
        lambda upstream, q, k, v, out, totals, dropout, is_causal, attn_mask=None, scale=None: (
            operators.attention_backward(upstream, q, k, v, is_causal, attn_mask, scale)
        )
    )
    known = {**core_aten_decompositions(), **more}
    return {op: f for op, f in known.items() if row_name(op) not in ROWS}


def row_name(operation: Any) -> str:
    name = str(operation.overloadpacket).removeprefix("aten.").removeprefix("prims.")
    return table.SYNONYMS.get(str(operation), name)


def name_of(node: Node) -> str:
    target = getattr(node.target, "overloadpacket", node.target)
    is_operation = isinstance(target, torch._ops.OpOverloadPacket)
    return str(target if is_operation else getattr(target, "__name__", target))


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [x for x in torch.utils._pytree.tree_leaves(node.meta.get("val")) if torch.is_tensor(x)]


class Translator:
    def __init__(self, real: torch.dtype, device: torch.device, names: Mapping[Any, str]) -> None:
        """`real` is the program's precision, and `names` are those of the sizes that vary."""
        self._real, self._device = real, device
        self._symbols = {x: sympy.Symbol(name, **x.assumptions0) for x, name in names.items()}

    def symbolic(self, x: Any) -> Any:
        if not isinstance(x, SYMBOLIC):
            return x
        if not (expression := x.node.expr).free_symbols <= self._symbols.keys():
            raise Lacking("a size or a number that depends on the data")
        return int(expression) if expression.is_Integer else expression.xreplace(self._symbols)

    def type_of(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(self.type_of, value))
        if not torch.is_tensor(value):
            return self.symbolic(value)
        is_other = value.dtype in _REALS[:2] and value.dtype != self._real
        if is_other or value.dtype not in (*_REALS, *_INTS, torch.bool):
            raise Lacking(f"{value.dtype}" + f" beside {self._real}" * is_other)
        if value.layout != torch.strided or value.device != self._device:
            raise Lacking(f"a {value.layout} tensor on the device {value.device}")
        return Type(tuple(map(self.symbolic, value.shape)), value.dtype)

    def term(self, node: Node, code: Any) -> Any:
        """`code`, which stands for the node, with the node's type."""
        type = self.type_of(node.meta.get("val"))
        if not isinstance(type, Type):
            return code if isinstance(type, tuple) else type
        if isinstance(code, Term) and code.owner:
            return code
        return replace(typed(code, *type), is_natural=_is_natural(node))

    def code(self, node: Node, known: Callable[[Node], Any]) -> Code | tuple[Code, ...]:
        """`known` gives the code for each operand, but for numbers and sizes."""

        def operand(x: Node) -> Any:
            return self.term(x, known(x) if tensors_of(x) else None)

        if node.target is operator.getitem:
            parts, index = operand(node.args[0]), node.args[1]
            if parts is None or (isinstance(parts, tuple) and index >= len(parts)):
                raise Lacking("this result")
            return literal(parts[index])
        target = node.target
        if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
            raise Lacking
        out = self.type_of(node.meta.get("val"))
        if (name := row_name(target)) not in ROWS:
            raise Lacking
        positional, named = map_arg((node.args, node.kwargs), operand)
        given = _arguments(target, ROWS[name], positional, named, out)
        return _applied(name, given, out)


def _applied(name: str, given: dict[str, Any], out: Any) -> Code | tuple[Code, ...]:
    if isinstance(out, Type) and 0 in out.shape:
        return literal(rows.filled(0, out))
    counts_bools = name in table.ARITHMETIC and out.kind == "bool"
    if name in table.BROADCAST:
        given = _broadcast(given, out)
    if name in table.PROMOTED:
        given = _promoted(given, torch.int64 if counts_bools else out.dtype)
    result = ROWS[name](**given)
    if counts_bools:
        return compare(result, "!=", 0)
    if isinstance(out, Type) and out.dtype in _INTS[1:] and name not in table.VIEWING:
        return call(str(out.dtype).replace("torch.", "aten."), result)
    return result if isinstance(result, tuple) else literal(result)


def _is_natural(x: Any, depth: int = 12) -> bool:
    """Whether a short way back through the graph shows that these are ints from 0 up."""
    if not isinstance(x, Node):
        return isinstance(x, int) and x >= 0
    if isinstance(value := x.meta.get("val"), torch.SymInt):
        return bool(value.node.expr.is_nonnegative)
    if not depth or x.op != "call_function" or getattr(value, "dtype", None) != torch.int64:
        return False
    name = name_of(x).removeprefix("aten.")
    if name == "getitem":
        return x.args[1] == 1 and name_of(x.args[0]) in ("aten.sort", "aten.topk", "aten.max")
    if name in ("arange", "add", "mul") and "alpha" not in x.kwargs:
        return all(_is_natural(y, depth - 1) for y in x.args)
    if name == "clamp":
        return len(x.args) > 1 and all(_is_natural(y, depth - 1) for y in x.args[1:])
    return name in ("argmax", "argmin") or (
        name in table.VIEWING and _is_natural(x.args[0], depth - 1)
    )


@cache
def _parameters(row: Row) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(row).parameters


def _arguments(target: Any, row: Row, positional: Any, named: Any, out: Any) -> dict[str, Any]:
    wanted, given = _parameters(row), {"out": out} if "out" in _parameters(row) else {}
    takes_all = any(x.kind is x.VAR_KEYWORD for x in wanted.values())
    for i, x in enumerate(target._schema.arguments):
        value = positional[i] if i < len(positional) else named.get(x.name, x.default_value)
        if x.name in wanted or (takes_all and x.name not in _IN_THE_RESULT):
            given[x.name] = value
        elif x.name not in _IN_THE_RESULT and (
            not x.has_default_value() or value != x.default_value
        ):
            raise Lacking(f"its argument {x.name}")
    for name, x in wanted.items():
        if name not in given and x.default is x.empty and x.kind is not x.VAR_KEYWORD:
            raise Lacking(f"the overload {target._overloadname}")
    return given


def _broadcast(given: dict[str, Any], out: Type) -> dict[str, Any]:
    """Between operands of different rank, the language lets only the lower stretch."""
    tensors = {name: x for name, x in given.items() if isinstance(x, Term) and x.rank}
    least = min((x.rank for x in tensors.values()), default=0)
    if all(x.rank == least or x.shape == out.shape for x in tensors.values()):
        return given
    return given | {name: rows.at_rank(x, len(out.shape)) for name, x in tensors.items()}


def _promoted(given: dict[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    def promoted(name: str, x: Any) -> Any:
        if x is None or name not in ("self", "other", "value", "min", "max"):
            return x
        is_index = isinstance(x, sympy.Basic) and not dtype.is_floating_point
        return literal(x) if is_index else rows.cast(x, dtype)

    return {name: promoted(name, x) for name, x in given.items()}
