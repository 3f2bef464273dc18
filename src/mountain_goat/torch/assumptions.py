"""An exported program's inputs and their sizes: their names, and what tracing took to be true."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from mountain_goat.torch.code import Code, Lacking, Type, call, compare, literal
from mountain_goat.torch.naming import Names
from mountain_goat.torch.translating import Translator, name_of, tensors_of

_AXES = {2: ["time"], 3: ["time", "width"], 4: ["channels", "height", "width"]}
"""What to call the sizes after the batch's, by the rank."""


def size_names(inputs: Sequence[Node], names: Names) -> dict[Any, str]:
    found: dict[Any, str] = {}
    for node in inputs:
        value = node.meta["val"]
        sizes, wishes = [value], ["count"]
        if tensors_of(node):
            sizes, wishes = value.shape, ["batch", *_AXES.get(value.ndim, ["length"] * value.ndim)]
        for size, wish in zip(sizes, wishes):
            for symbol in size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ():
                found[symbol] = found.get(symbol) or names.fresh(wish)
    return found


class Assumptions:
    def __init__(
        self,
        exported: ExportedProgram,
        program: ExportedProgram,
        translator: Translator,
        inputs: Mapping[Node, str],
    ) -> None:
        """`program` is what `exported` is decomposed to."""
        self._exported, self._program, self._translator = exported, program, translator
        self._types = {name: translator.type_of(x.meta["val"]) for x, name in inputs.items()}
        self.parameters = [_parameter(name, type) for name, type in self._types.items()]
        self.lacking: list[str] = []
        conditions = [*map(literal, self._ranges()), *self._kept_axes(), *self._conditions()]
        checks = dict.fromkeys(x.text for x in conditions if x.text != "true")
        self.lines = [
            *self._derived_sizes(),
            *(f'assert {x}, "the export relied on this"' for x in checks),
        ]

    def _derived_sizes(self) -> Iterator[str]:
        """Statements that name the sizes which no axis has alone, and check those made of them."""
        axes, numbers = [], []
        for name, type in self._types.items():
            if isinstance(type, Type):
                axes += [(n, call("size", Code(name), i)) for i, n in enumerate(type.shape)]
            else:
                numbers.append((type, Code(name)))
        known = {n for n, _ in axes if isinstance(n, sympy.Symbol)}
        others = [(n, code) for n, code in axes if not isinstance(n, int | sympy.Symbol)]
        for size, code in numbers + others:
            for symbol in sympy.sympify(size).free_symbols - known:
                step, rest = size.coeff(symbol), size.subs(symbol, 0)
                whole = code - rest if rest else code
                known.add(symbol)
                yield f"let {symbol} = {(whole if step == 1 else whole // step).text}"
                if step == 1:
                    break
            else:
                yield f"assert {compare(code, '==', size).text}"

    def _ranges(self) -> Iterator[Any]:
        seen: dict[Any, Any] = {}
        for node in self._program.graph.find_nodes(op="placeholder"):
            value = node.meta.get("val")
            sizes = value.shape if torch.is_tensor(value) else [value]
            seen |= {n.node.expr: n for n in sizes if isinstance(n, torch.SymInt)}
        for expression, size in seen.items():
            if bounds := self._program.range_constraints.get(expression):
                named = self._translator.symbolic(size)
                # Tracing takes every size to be 2 or more, but does not rely on it.
                if expression.is_Symbol and bounds.lower > 2:
                    yield named >= bounds.lower
                if not expression.is_Symbol and bounds.lower.is_Integer:
                    yield named >= bounds.lower
                if bounds.upper < 1 << 40:
                    yield named <= bounds.upper

    def _kept_axes(self) -> Iterator[Code]:
        """Tracing assumes, with no guard, that `squeeze` keeps an axis whose size varies."""
        for node in (x for x in self._program.graph.nodes if name_of(x) == "aten.squeeze"):
            shape = node.args[0].meta["val"].shape
            for axis in tree_leaves(node.args[1:] or [*range(len(shape))]) if shape else ():
                with suppress(Lacking):  # The survey has that.
                    if not isinstance(size := self._translator.symbolic(shape[axis]), int):
                        yield compare(literal(size), "!=", 1)

    def _conditions(self) -> Iterator[Code]:
        target = torch.ops.aten._assert_scalar.default
        for node in self._exported.graph.find_nodes(op="call_function", target=target):
            try:
                if isinstance(node.args[0], Node):
                    yield literal(self._translator.symbolic(node.args[0].meta["val"]))
            except Lacking as error:
                self.lacking.append(f"a check of {error}")


def _parameter(name: str, type: Any) -> str:
    if not isinstance(type, Type):
        return f"{name}: int"
    sizes = [str(n) if isinstance(n, int) else f"{n}?" if n.is_Symbol else "?" for n in type.shape]
    return f"{name}: {type.kind}[{', '.join(sizes)}]" if sizes else f"{name}: {type.kind}"
