"""An exported program with no side effects, in terms of the operations that have rows."""

from __future__ import annotations

import warnings
from dataclasses import replace

import torch
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule
from torch.utils._pytree import tree_structure

from mountain_goat.diagnostics import UsageError
from mountain_goat.files.errors import visible
from mountain_goat.torch.guards import assert_guards
from mountain_goat.torch.table import ROWS
from mountain_goat.torch.translating import decompositions, tensors_of


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """Its inputs and results are flat, but its weights have their own names."""
    assert_guards(program)
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            _detach_what_has_no_grad(module.graph)
            module.recompile()
    table = torch.export.default_decompositions().materialize() | decompositions()
    wanted = {op: f for op, f in table.items() if op.overloadpacket.__name__ not in ROWS}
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


def _detach_what_has_no_grad(graph: Graph) -> None:
    """Decomposing would dissolve the regions of `torch.no_grad()`, and let gradients through."""
    target = torch.ops.higher_order.wrap_with_set_grad_enabled
    regions = [x for x in graph.find_nodes(op="call_function", target=target) if not x.args[0]]
    for result in (x for region in regions for x in region.users if tensors_of(x)):
        readers = list(result.users)
        if any(x.target is not torch.ops.aten.detach.default for x in readers):
            with graph.inserting_after(result):
                detached = graph.call_function(torch.ops.aten.detach.default, (result,))
            detached.meta = dict(result.meta)
            for reader in readers:
                reader.replace_input_with(result, detached)
