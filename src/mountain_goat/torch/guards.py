"""What tracing assumed of the inputs' sizes, turned from Python text into asserts in the graph."""

from __future__ import annotations

import ast
import math
import operator
from functools import partial, reduce
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node, map_arg
from torch.utils import _pytree as pytree

from mountain_goat.files.errors import ContentError
from mountain_goat.torch.vetting import escaped

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv, ast.Div: operator.truediv, ast.USub: operator.neg,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.And: operator.and_, ast.Or: operator.or_, ast.Not: torch.sym_not,
}  # fmt: skip
_FUNCTIONS: dict[str, Any] = {
    "max": torch.sym_max, "min": torch.sym_min, "torch.sym_float": torch.sym_float,
    "math.floor": math.floor, "math.ceil": math.ceil, "math.trunc": math.trunc,
}  # fmt: skip


def assert_guards(program: ExportedProgram) -> None:
    graph, signature = program.graph, program.module_call_graph[0].signature
    pairs = zip(graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    given = [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]
    positional, named = pytree.tree_unflatten(given, signature.in_spec)
    # Which of these a guard uses depends on how the model was traced.
    inputs = {"flat_args": given, "args": positional, "kwargs": named}
    names = signature.forward_arg_names or ()
    inputs |= {x[:-2]: positional[i:] for i, x in enumerate(names) if x.endswith("_0")}  # *x
    inputs |= dict(zip(names, positional)) | named

    def call(target: Any, *arguments: Any) -> Any:
        if not any(isinstance(x, Node) for x in arguments):
            return target(*arguments)
        node = graph.call_function(target, arguments)
        node.meta["val"] = target(*map_arg(arguments, lambda x: x.meta["val"]))
        return node

    def item(tree: Any, key: Any) -> Any:
        key = escaped(key) if isinstance(key, str) else key
        is_named_tuple = isinstance(tree, dict) and key not in tree
        return (list(tree.values()) if is_named_tuple else tree)[key]

    def value(part: ast.expr) -> Any:
        match part:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name("L"):
                return inputs
            case ast.Subscript(ast.Call(ast.Attribute(x, "size" | "stride" as what), []), axis):
                return call(getattr(torch.ops.aten, f"sym_{what}").int, value(x), value(axis))
            case ast.Subscript(x, ast.Constant(key)) | ast.Attribute(x, key):
                return item(value(x), key)
            case ast.UnaryOp(op, x):
                return call(_OPERATORS[type(op)], value(x))
            case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]):
                return call(_OPERATORS[type(op)], value(x), value(y))
            case ast.BoolOp(op, parts):
                return reduce(partial(call, _OPERATORS[type(op)]), map(value, parts))
            case ast.Call(function, [x], []):
                return call(_FUNCTIONS[ast.unparse(function)], value(x))
            case ast.Call(function, parts, []):
                return reduce(partial(call, _FUNCTIONS[ast.unparse(function)]), map(value, parts))
        raise ValueError(part)

    guards, program._guards_code = program._guards_code, []
    with graph.inserting_before(graph.output_node()):
        for guard in dict.fromkeys(guards):
            try:
                holds = value(ast.parse(guard, mode="eval").body)
            except (AttributeError, LookupError, SyntaxError, TypeError, ValueError):
                raise ContentError(f"it has a guard that we cannot check: {guard!r}") from None
            if holds is not True:
                check = graph.call_function(
                    torch.ops.aten._assert_scalar.default, (holds, "a guard")
                )
                check.meta["val"] = None
    program.graph_module.recompile()
