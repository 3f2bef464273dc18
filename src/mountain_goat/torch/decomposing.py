"""An exported program with no side effects, in terms of the operations that have rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_structure

from mountain_goat.diagnostics import UsageError
from mountain_goat.files.errors import visible
from mountain_goat.torch.gradients import keep_gradients
from mountain_goat.torch.guards import assert_guards
from mountain_goat.torch.table import ROWS
from mountain_goat.torch.translating import decompositions, row_name

_aten = torch.ops.aten
_ROOTS = _aten.linalg_vector_norm.default, _aten.std.correction, _aten.std_mean.correction


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """Its inputs and results are flat, but its weights have their own names."""
    assert_guards(program)
    table = torch.export.default_decompositions().materialize() | decompositions()
    wanted = {op: f for op, f in table.items() if row_name(op) not in ROWS}
    wanted |= {op: _flat_at_zero(wanted[op]) for op in _ROOTS}
    wanted[_aten.copy.default] = _fitted_copy
    names = {x.arg.name: x.target for x in program.graph_signature.input_specs if x.target}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch's, to itself.
        try:
            keep_gradients(program.graph_module)
            result = _plain(program, {y: x for x, y in names.items()}).run_decompositions(wanted)
        except UsageError:
            raise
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


def _fitted_copy(self: torch.Tensor, src: torch.Tensor, non_blocking: bool = False) -> Any:
    """PyTorch replaces a copy into a buffer by its source, whatever that one's shape and dtype."""
    if src.dtype == self.dtype and statically_known_true(sym_eq(src.shape, self.shape)):
        return NotImplemented
    return _aten.copy.default(self, src.to(self.dtype).expand_as(self))


def _flat_at_zero(f: Callable[..., Any]) -> Callable[..., Any]:
    """Where a norm is zero PyTorch gives it no slope, though its root has an infinite one."""

    def flat(*arguments: Any, **named: Any) -> Any:
        result = f(*arguments, **named)
        if isinstance(result, tuple):
            return result[0].masked_fill(result[0] == 0, 0), *result[1:]
        return result.masked_fill(result == 0, 0)

    return flat
