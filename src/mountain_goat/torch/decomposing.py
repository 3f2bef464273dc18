"""An exported program with no side effects, in terms of the operations that have rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_structure

from mountain_goat.diagnostics import UsageError
from mountain_goat.files.errors import visible
from mountain_goat.torch import operators
from mountain_goat.torch.guards import assert_guards
from mountain_goat.torch.table import ROWS
from mountain_goat.torch.translating import decompositions, row_name
from mountain_goat.torch.vetting import is_in_custom_function

_aten = torch.ops.aten
_ROOTS = _aten.linalg_vector_norm.default, _aten.std.correction


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """Its inputs and results are flat, but its weights have their own names."""
    assert_guards(program)
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            _keep_gradients(module)
            module.recompile()
    table = torch.export.default_decompositions().materialize() | decompositions()
    wanted = {op: f for op, f in table.items() if row_name(op) not in ROWS}
    wanted |= {op: _flat_at_zero(wanted[op]) for op in _ROOTS}
    names = {x.arg.name: x.target for x in program.graph_signature.input_specs if x.target}
    plain = _plain(program, {name: x for x, name in names.items()})
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch's, to itself.
        try:
            result = plain.run_decompositions(wanted)
        except Exception as error:  # Each operation checks its arguments in its own way.
            cause = visible(str(error).partition("\n")[0]) or type(error).__name__
            raise UsageError(f"PyTorch cannot trace the exported graph: {cause}") from error
    for spec in result.graph_signature.input_specs + result.graph_signature.output_specs:
        spec.target = names.get(spec.target, spec.target)
    return result


def _plain(program: ExportedProgram, aliases: dict[str, str]) -> ExportedProgram:
    """Without any name from its user, as PyTorch would write that into Python and run it."""
    signature = program.graph_signature
    inputs, outputs = (
        [replace(x, target=aliases.get(x.target, x.target)) for x in specs]
        for specs in (signature.input_specs, signature.output_specs)
    )
    given = [x.arg.name for x in inputs if x.kind == InputKind.USER_INPUT]
    results = [0 for x in outputs if x.kind == OutputKind.USER_OUTPUT]
    in_spec, out_spec = tree_structure((tuple(given), {})), tree_structure(tuple(results))
    call = ModuleCallSignature([], [], in_spec, out_spec, given)
    return ExportedProgram(
        program.graph_module,
        program.graph,
        ExportGraphSignature(inputs, outputs),
        {aliases[name]: x for name, x in program.state_dict.items() if name in aliases},
        program.range_constraints,
        [ModuleCallEntry("", call)],
        constants={aliases[name]: x for name, x in program.constants.items() if name in aliases},
        verifiers=program.verifiers,
    )


def _flat_at_zero(f: Callable[..., Any]) -> Callable[..., Any]:
    """Where a norm is zero PyTorch gives it no slope, though its root has an infinite one."""

    def flat(*arguments: Any, **named: Any) -> Any:
        result = f(*arguments, **named)
        return result.masked_fill(result == 0, 0)

    return flat


def _keep_gradients(module: GraphModule) -> None:
    """Decomposing keeps the values, but forgets what autograd would do with some of them."""
    sources_of: dict[Node, list[Node]] = {}
    for node in list(module.graph.nodes):
        if node.target is _aten.detach_.default:
            node.target = _aten.detach.default
        elif node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            is_enabled, body, *operands = node.args
            graph = module.get_submodule(body.target).graph
            given = dict(zip(graph.find_nodes(op="placeholder"), operands))
            for result in () if is_enabled else node.users:
                inner = graph.output_node().args[0][result.args[1]]
                result.stack_trace = ""
                if _is_custom(inner) or _overwrites(inner, given):
                    with module.graph.inserting_before(node):  # The region may change them.
                        sources = [_of(x, _aten.clone.default) for x in filter(_is_real, operands)]
                    _follow(result, operators.gradient_unknown, sources)
                else:
                    _follow(result, _aten.detach.default)
        elif _is_custom(node):
            reads = (sources_of.get(x, [x]) for x in node.all_input_nodes)
            sources_of[node] = list(filter(_is_real, dict.fromkeys(chain(*reads))))
            if not all(map(_is_custom, node.users)):
                _follow(node, operators.gradient_unknown, sources_of[node])


def _is_real(node: Node) -> bool:
    return bool(torch.is_tensor(value := node.meta.get("val")) and value.is_floating_point())


def _is_custom(node: Node) -> bool:
    modules = len(node.meta.get("nn_module_stack") or ())
    return node.op == "call_function" and is_in_custom_function(node.stack_trace or "", modules)


def _overwrites(node: Node, given: dict[Node, Node]) -> bool:
    """Whether it changes a value that was computed outside its region, which keeps its gradient."""
    if not (isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable):
        return False
    first = node.args[0]
    if not isinstance(first, Node) or first not in given:
        return isinstance(first, Node) and _overwrites(first, given)
    return bool(given[first].op != "placeholder")


def _of(node: Node, operation: Any, *more: Any) -> Node:
    made = node.graph.call_function(operation, (node, *more))
    made.meta = node.meta | {"stack_trace": ""}
    made.meta.setdefault("nn_module_stack", {})
    return made


def _follow(node: Node, operation: Any, *more: Any) -> None:
    """Whatever read a real tensor now reads the operation of it."""
    if _is_real(node):
        with node.graph.inserting_after(node):
            later = _of(node, operation, *more)
        node.replace_all_uses_with(later, lambda reader: reader is not later)
        node.name, later.name = later.name, node.name  # The signature knows a result by its name.
