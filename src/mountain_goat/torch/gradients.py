"""Writing into an exported graph what autograd would do, which decomposing forgets."""

from __future__ import annotations

import operator
from itertools import chain, filterfalse, islice, pairwise
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from mountain_goat.diagnostics import UsageError
from mountain_goat.torch import operators
from mountain_goat.torch.functions import in_function, in_inferred_function, unmarked

_aten, _REGION = torch.ops.aten, torch.ops.higher_order.wrap_with_set_grad_enabled


def keep_gradients(root: GraphModule) -> None:
    modules = [x for x in root.modules() if isinstance(x, GraphModule)]
    for module in modules:
        for node in module.graph.nodes:
            if node.target is _aten.detach_.default:
                node.target = _aten.detach.default
    _keep(root)
    for module in modules:
        module.recompile()


def _keep(module: GraphModule) -> None:
    sources_of: dict[Node, list[Node]] = {}
    may_be_in_function = False
    for node in list(module.graph.nodes):
        if node.op == "get_attr" and not any(map(_is_stopped, node.users)):
            _keep(module.get_submodule(node.target))
        elif _is_stopped(node):
            body = module.get_submodule(node.args[1].target)
            _stop(node, body, may_be_in_function)
            # A Function runs with gradients off, so `no_grad` in it is traced as never ending.
            may_be_in_function |= any(map(in_inferred_function, body.graph.nodes))
        elif in_function(node):
            reads = (sources_of.get(x, [x]) for x in node.all_input_nodes)
            sources_of[node] = list(filter(_is_floating, dict.fromkeys(chain(*reads))))
            if not all(map(in_function, node.users)):
                _follow(node, operators.gradient_unknown, node, sources_of[node])
            for x in () if node.users else _written(node):
                for base in islice(filterfalse(in_function, _views(x)), 1):
                    _hide(node, base, by_function=True)
        elif isinstance(node.target, OpOverload):
            may_be_in_function = False
            for x in _written(node):
                _write_through(node, x)


def _stop(region: Node, body: GraphModule, may_be_in_function: bool) -> None:
    """A run without values shows what the region writes, by any view, and what it only hands on."""
    operands: Any = region.args[2:]
    given = [tree_map_only(torch.Tensor, torch.detach, x.meta.get("val")) for x in operands]
    versions = [getattr(x, "_version", None) for x in given]
    mode = torch._guards.detect_fake_mode([given, region.meta.get("val")])
    if mode is None:
        return
    with mode, mode.shape_env.ignore_fresh_unbacked_symbols():
        values = Interpreter(body).run(*given)
    tensors = list(filter(torch.is_tensor, [*given, *values]))
    for result in list(region.users):
        inner, value = (x[result.args[1]] for x in (body.graph.output_node().args[0], values))
        result.meta = unmarked(result)
        if may_be_in_function or in_function(inner):
            with region.graph.inserting_before(region):  # The region may change them.
                sources = [_like(x, _aten.clone.default, x) for x in filter(_is_floating, operands)]
            _follow(result, operators.gradient_unknown, result, sources)
        elif same := [x for x, y in zip(operands, given) if y is value]:
            _follow(result, _aten.alias.default, same[0])
        elif _is_floating(result):
            if sum(torch._C._is_alias_of(value, x) for x in tensors) == 1:
                _follow(result, _aten.clone.default, result)  # So a write to it ends here.
            _follow(result, _aten.detach.default, result)
    for i, (x, value, version) in enumerate(zip(operands, given, versions)):
        if _is_floating(x) and value._version != version:
            _write_through(region, x)
            _hide(region, region.args[2 + i], any(map(in_function, body.graph.nodes)))


def _hide(write: Node, x: Node, by_function: bool = False) -> None:
    """Autograd does not see the write, so `x` keeps its old gradient, or gets a Function's."""
    with write.graph.inserting_before(write):
        old = _like(x, _aten.clone.default, x)
    with write.graph.inserting_before(write.next):
        marker = operators.gradient_unknown if by_function else operators.straight_through
        _like(x, _aten.copy_.default, x, _like(x, marker, x, [old] if by_function else old))


def _written(node: Node) -> list[Node]:
    arguments = _parameters(node)
    given = dict(zip((x.name for x in arguments), node.args)) | node.kwargs
    written = tree_leaves([given.get(x.name) for x in arguments if x.is_write])
    return list(filter(_is_floating, written))


def _write_through(write: Node, x: Node) -> None:
    """Decomposing would write to what `x` was detached from, and then detach that again."""
    views = _views(x)
    for i, (view, base) in reversed(list(enumerate(pairwise(views)))):
        if view.target is not _aten.detach.default:
            continue
        if _parameters(views[-1]) and all(len(y.users) == 1 for y in views[i + 1 :]):
            _follow(view, _aten.clone.default, view)  # Nothing else can see the change.
            continue
        is_read = write.users or any(y > write for z in views[: i + 1] for y in z.users)
        if is_read and _parameters(write) and sum(map(_is_floating, write.all_input_nodes)) > 1:
            raise UsageError(
                f"the model writes to a detached tensor with {write.target}, and then reads it",
                "its gradient would be lost, so clone it first, or write under torch.no_grad()",
            )
        _hide(write, base)


def _views(x: Node) -> list[Node]:
    """It, what it may be a view of, and so on."""
    views = [x]
    while True:
        maker: Any = views[-1].args[0] if views[-1].target is operator.getitem else views[-1]
        if not any(first.alias_info for first in _parameters(maker)[:1]):
            return views
        views.append(maker.args[0])


def _parameters(node: Node) -> list[Any]:
    return node.target._schema.arguments if isinstance(node.target, OpOverload) else []


def _is_stopped(node: Node) -> bool:
    return node.target is _REGION and not node.args[0]


def _is_floating(node: Any) -> bool:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _like(node: Node, operation: Any, *operands: Any) -> Node:
    made = node.graph.call_function(operation, operands)
    made.meta = unmarked(node)
    return made


def _follow(node: Node, operation: Any, *operands: Any) -> None:
    """Whatever read a floating tensor now reads the operation's result."""
    if _is_floating(node):
        with node.graph.inserting_after(node):
            later = _like(node, operation, *operands)
        node.replace_all_uses_with(later, lambda reader: reader is not later)
        node.name, later.name = later.name, node.name  # The signature knows a result by its name.
