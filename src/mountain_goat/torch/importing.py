"""`mgc import`: an exported program as source that a person can read, and its weights."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from mountain_goat.editor.formatting import formatted
from mountain_goat.syntax.sources import source_from_text
from mountain_goat.torch.assumptions import Assumptions, size_names
from mountain_goat.torch.code import Code, call, literal, typed
from mountain_goat.torch.decomposing import decomposed
from mountain_goat.torch.naming import Names, snake
from mountain_goat.torch.outlining import Outline, Weight, definition
from mountain_goat.torch.rows import single, truth
from mountain_goat.torch.surveying import Survey
from mountain_goat.torch.translating import Translator, tensors_of


class Imported(NamedTuple):
    source: str
    tensors: dict[str, torch.Tensor]


def imported(program: ExportedProgram, file: str) -> Imported:
    """`file` is where the source is to find the tensors."""
    exported, program = program, decomposed(program)
    nodes = list(program.graph.nodes)
    specs = dict(zip(nodes, program.graph_signature.input_specs))
    state = {**exported.constants, **exported.state_dict}
    stored = {x: state[spec.target] for x, spec in specs.items() if spec.target in state}
    for node in stored:
        node.name = specs[node].target  # For messages.
    given = [x for x in specs if x not in stored and _varies(x)]

    names = Names()
    sizes = size_names(given, names)
    is_double = any(x.dtype == torch.float64 for node in specs for x in tensors_of(node))
    real = torch.float64 if is_double else torch.float32
    numbers = {x: single(t.item(), t.dtype) for x, t in stored.items() if _is_number(x, specs[x])}
    translator = Translator(real, torch.device("cpu"), sizes)
    trained = _trained({x: t for x, t in stored.items() if specs[x].kind == InputKind.PARAMETER})
    survey = Survey(nodes, translator, _tied(stored, trained), numbers)
    names.taken |= survey.functions
    inputs = {x: names.fresh(snake(x.name)) for x in given}
    changed = [*_changed_inputs(program), *_changed_aliases(program, stored)]
    if not survey.knows_inputs:
        survey.refuse_if_lacking(changed)
    assumed = Assumptions(exported, program, translator, inputs)
    survey.refuse_if_lacking([*dict.fromkeys(assumed.lacking), *changed])

    tensors = {x: tensor for x, tensor in stored.items() if x in survey.live}
    weights = {x: Weight(tuple(specs[x].target.split(".")), x in trained) for x in tensors}
    outline = Outline(survey, weights, inputs, list(sizes.values()))
    forward = definition(
        "forward",
        ["weights", *assumed.parameters],
        [*assumed.lines, *outline.main.lines, *_asserts(survey.checks, outline.main.results)],
        _result(program, exported.call_spec.out_spec, outline.main.results, translator),
    )
    source = _source([*outline.defs.values(), forward], is_double, file if weights else None)
    return Imported(source, {specs[x].target: tensor.detach() for x, tensor in tensors.items()})


def _varies(node: Node) -> bool:
    """Tracing has written in every other argument as a constant."""
    return isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)


def _is_number(node: Node, spec: Any) -> bool:
    """Such as `torch.tensor(8.0)`. Each call makes its own, so like layers would differ."""
    is_made = spec.kind == InputKind.CONSTANT_TENSOR and "lifted_tensor" in spec.target
    is_result = any(x.op == "output" for x in node.users)
    value = node.meta["val"]
    return is_made and not (is_result or value.ndim or value.is_complex())


def _trained(parameters: Mapping[Node, Any]) -> set[Node]:
    """A model that is frozen as a whole says nothing of which parts are meant to learn."""
    return {node for node, x in parameters.items() if x.requires_grad} or set(parameters)


def _tied(stored: Mapping[Node, Any], trained: set[Node]) -> dict[Node, Node]:
    """For each weight that is read, the first such that is the same in memory."""
    firsts: dict[Any, Node] = {}
    return {
        node: firsts.setdefault((x.data_ptr(), x.dtype, x.shape, x.stride(), node in trained), node)
        for node, x in stored.items()
        if node.users and torch.is_tensor(x) and x.layout == torch.strided
    }


def _asserts(checks: Sequence[Node], results: Sequence[Code]) -> Iterator[str]:
    for check, holds in zip(checks, results[len(results) - len(checks) :]):
        message = check.args[1] if len(check.args) > 1 else "the model checks this"
        holds = truth(typed(holds, (), check.args[0].meta["val"].dtype))
        yield f"assert {call('all', holds).text}, {literal(message).text}"


def _changed_inputs(program: ExportedProgram) -> Iterator[str]:
    for spec in program.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.BUFFER_MUTATION):
            yield f"changing {spec.target!r} in place" if spec.target else "side effects"


def _changed_aliases(program: ExportedProgram, stored: Mapping[Node, Any]) -> Iterator[str]:
    """Tracing takes each buffer to have its own memory. `stored` has nodes named as its tensors."""
    changed = program.graph_signature.buffers_to_mutate.values()
    memory = {
        node.name: x.detach()[..., None].view(torch.uint8).numpy()
        for node, x in stored.items()
        if changed and (node.users or node.name in changed) and x.layout == torch.strided
    }
    for name, other in product(filter(memory.__contains__, changed), memory):
        if name != other and np.shares_memory(memory[name], memory[other]):
            yield f"changing {name!r} in place, which shares memory with {other!r}"


def _result(
    program: ExportedProgram, tree: Any, tensors: Sequence[Code], translator: Translator
) -> Code:
    """What the model gives; and then, if it changes buffers, a tree of their new values."""
    remaining, own, changes = iter(tensors), [], {}
    for spec, x in zip(program.graph_signature.output_specs, program.graph.output_node().args[0]):
        if isinstance(x, Node):
            x = next(remaining) if tensors_of(x) else translator.symbolic(x.meta["val"])
        if spec.kind == OutputKind.USER_OUTPUT:
            own.append(x)
        else:
            changes[spec.target] = x
    result = _tree(tree, iter(own))
    return literal((result, changes) if changes else result)


def _tree(spec: Any, leaves: Iterator[Any]) -> Any:
    """Whatever has names for its parts is a dict, and all else a list."""
    if spec.is_leaf():
        return next(leaves)
    parts = [_tree(x, leaves) for x in spec.children()]
    match getattr(spec.context, "_fields", spec.context):
        case [[*names], [*_]] | [*names] if len(names) == len(parts):
            return dict(zip(names, parts))
    return parts


def _source(defs: Sequence[str], is_double: bool, file: str | None) -> str:
    body = "\n\n".join(defs)
    lines = ["# Imported from PyTorch.", f"precision {'f64' if is_double else 'f32'}"]
    lines += [f"import {x}" for x in ("aten", "nn") if re.search(rf"(?<![\w.]){x}\.", body)]
    if file is None:
        lines += ["", "let weights = ()"]
    else:
        lines += ["", f"param file = {literal(file).text}", "let weights = load(file)"]
    return formatted(source_from_text("\n".join([*lines, "", body, ""]), "<imported>"))
