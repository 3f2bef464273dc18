"""`mgc import`: an exported program as source that a person can read, and its weights."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from mountain_goat.diagnostics import UsageError
from mountain_goat.editor.formatting import formatted
from mountain_goat.syntax.sources import source_from_text
from mountain_goat.torch.code import Code, Lacking, call, literal
from mountain_goat.torch.outlining import Flat, Names, Writer, definition, snake
from mountain_goat.torch.table import ROWS
from mountain_goat.torch.translating import Translator, decompositions, name_of, tensors_of

_AXES = {1: ["time"], 2: ["time", "width"], 3: ["channels", "height", "width"]}
"""What to call the sizes after the batch's, by how many there are."""


class Imported(NamedTuple):
    source: str
    tensors: dict[str, torch.Tensor]


def imported(program: ExportedProgram, file: str) -> Imported:
    """`file` is where the source is to find the tensors."""
    program = _decomposed(program)
    nodes = {x.name: x for x in program.graph.nodes}
    specs = {nodes[x.arg.name]: x for x in program.graph_signature.input_specs}
    weights = {
        x: spec.target
        for x, spec in specs.items()
        if spec.kind != InputKind.USER_INPUT and spec.target
    }
    given = [
        x
        for x in specs
        if x not in weights and (tensors_of(x) or isinstance(x.meta.get("val"), torch.SymInt))
    ]
    names = Names(set())
    symbols = _size_names(given, names)
    is_double = any(x.dtype == torch.float64 for node in specs for x in tensors_of(node))
    translator = Translator(
        torch.float64 if is_double else torch.float32, torch.device("cpu"), symbols
    )

    outputs = list(program.graph.output_node().args[0])
    reads, same, functions = _surveyed(program, translator, outputs)
    names.taken |= functions
    results = [same.get(x, x) for x in outputs if isinstance(x, Node) and tensors_of(x)]
    used = {*results, *(x for operands in reads.values() for x in operands)}
    weights = {x: name for x, name in weights.items() if x in used}
    inputs = {x: names.fresh(snake(x.name)) for x in given}
    frozen = {x for x in weights if specs[x].kind != InputKind.PARAMETER}
    paths = {x: tuple(name.split(".")) for x, name in weights.items()}
    flat = Flat(translator, reads, same, paths, frozen, inputs, list(symbols.values()), functions)

    def arranged(codes: Sequence[Code]) -> str:
        remaining = iter(codes)
        leaves = [
            (next(remaining) if tensors_of(x) else translator.symbolic(x.meta["val"]))
            if isinstance(x, Node)
            else x
            for x in outputs
        ]
        return _result(program, leaves).text

    writer = Writer(flat, results)
    lines = [
        *_assumptions(program, translator, inputs, symbols),
        *writer.main().lines(results, arranged),
    ]
    parameters = [
        "weights",
        *(_parameter(name, translator.type_of(x.meta["val"])) for x, name in inputs.items()),
    ]
    defs = [
        f"def {name}{text}"
        for name, text in (*writer.defs.values(), ("forward", definition(parameters, lines)))
    ]
    body = "\n\n".join(defs)
    head = [
        "# Imported from PyTorch.",
        f"precision {'f64' if is_double else 'f32'}",
        *(f"import {x}" for x in ("aten", "nn") if re.search(rf"\b{x}\.", body)),
        f"\nparam file = {literal(file).text}",
        f"let weights = {'load(file)' if weights else '()'}\n",
    ]
    stored = {**program.constants, **program.state_dict}
    source = formatted(source_from_text("\n".join([*head, body, ""]), "<imported>"))
    return Imported(source, {name: stored[name].detach() for name in weights.values()})


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions().materialize() | decompositions()
    return program.run_decompositions(
        {op: f for op, f in table.items() if op.overloadpacket.__name__ not in ROWS}
    )


def _size_names(given: Sequence[Node], names: Names) -> dict[Any, str]:
    found: dict[Any, str] = {}
    for node in given:
        shape = node.meta["val"].shape if tensors_of(node) else [node.meta["val"]]
        wishes = (
            ["batch", *_AXES.get(len(shape) - 1, ["length"] * len(shape))]
            if tensors_of(node)
            else ["count"]
        )
        for size, wish in zip(shape, wishes):
            for symbol in size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ():
                found[symbol] = found.get(symbol) or names.fresh(wish)
    return found


def _parameter(name: str, type: Any) -> str:
    if not hasattr(type, "shape"):
        return f"{name}: int"
    sizes = (str(n) if isinstance(n, int) else f"{n}?" if n.is_Symbol else "?" for n in type.shape)
    return f"{name}: {type.kind}" + f"[{', '.join(sizes)}]" * bool(type.shape)


def _assumptions(
    program: ExportedProgram,
    translator: Translator,
    inputs: dict[Node, str],
    symbols: dict[Any, str],
) -> Iterator[str]:
    """Statements that name the sizes which no axis has alone, and check what tracing relied on."""
    sizes = []
    for node, name in inputs.items():
        type = translator.type_of(node.meta["val"])
        shape = enumerate(type.shape) if tensors_of(node) else ()
        sizes += [(n, call("size", Code(name), axis)) for axis, n in shape] or [
            (type, Code(name))
        ] * (not tensors_of(node))
    known = {
        n for n, code in sizes if isinstance(n, sympy.Symbol) and code.text.startswith("size(")
    }
    for size, code in ((n, code) for n, code in sizes if not isinstance(n, int) and n not in known):
        for symbol in size.free_symbols - known:
            step, rest = size.coeff(symbol), size.subs(symbol, 0)
            whole = code - rest if rest else code
            yield f"let {symbol} = {(whole if step == 1 else whole // step).text}"
            known.add(symbol)
        if not size.is_Symbol:
            yield f"assert {code.text} == {literal(size).text}"
    for symbol, name in symbols.items():
        bounds = program.range_constraints.get(symbol)
        # Tracing takes every size to be 2 or more, but does not rely on it.
        if bounds and bounds.lower > 2:
            yield f'assert {name} >= {bounds.lower}, "this was exported for a {name} of {bounds.lower} or more"'
        if bounds and bounds.upper < 1 << 40:
            yield f'assert {name} <= {bounds.upper}, "this was exported for a {name} of up to {bounds.upper}"'
    for node in program.graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_scalar.default
    ):
        if isinstance(node.args[0], Node):
            yield f"assert {literal(translator.symbolic(node.args[0].meta['val'])).text}"


def _surveyed(
    program: ExportedProgram, translator: Translator, outputs: Sequence[Any]
) -> tuple[dict[Node, list[Node]], dict[Node, Node], set[str]]:
    """Translate each node by itself, to learn what it reads and calls, or that it cannot be done."""
    nodes = list(program.graph.nodes)
    marks = {node: Code(f"\0{i}\0") for i, node in enumerate(nodes)}
    reads: dict[Node, list[Node]] = {}
    same: dict[Node, Node] = {}
    functions: set[str] = set()
    lacking: dict[Node, str] = {}
    for node in nodes:
        try:
            if node.op == "placeholder":
                translator.type_of(node.meta.get("val"))
            if (
                node.op != "call_function"
                or not tensors_of(node)
                or (node.target is operator.getitem and node.args[0] in lacking)
            ):
                continue
            text = literal(translator.code(node, lambda x: marks[same.get(x, x)])).text
        except Lacking as error:
            lacking[node] = (
                "an input or a weight" if node.op == "placeholder" else name_of(node)
            ) + f" (for {error})" * bool(str(error))
            continue
        operands = [nodes[int(i)] for i in re.findall(r"\0(\d+)\0", text)]
        if operands and text == marks[operands[0]].text:
            same[node] = operands[0]
        else:
            reads[node] = operands
            functions.update(re.findall(r"(?<![\w.])(\w+)\(", text))
    live = {same.get(x, x) for x in outputs if isinstance(x, Node)}
    for node in reversed(nodes):
        if node in live:
            live.update(
                reads.get(node, [same.get(x, x) for x in node.all_input_nodes] * (node in lacking))
            )
    changed = [
        x.target
        for x in program.graph_signature.output_specs
        if x.kind not in (OutputKind.USER_OUTPUT, OutputKind.BUFFER_MUTATION)
    ]
    _refuse({x: what for x, what in lacking.items() if x in live or x.op == "placeholder"}, changed)
    return {x: operands for x, operands in reads.items() if x in live}, same, functions


def _refuse(lacking: dict[Node, str], changed: Sequence[str]) -> None:
    places: dict[str, dict[str, None]] = {f"changing {x!r} in place": {} for x in changed}
    for node, what in lacking.items():
        *_, (path, _) = ("", ""), *(node.meta.get("nn_module_stack") or {}).values()
        places.setdefault(what, {})[
            repr(node.name)
            if node.op == "placeholder"
            else repr(path)
            if path
            else "the model itself"
        ] = None
    lines = [
        f"\n  {what}"
        + f", in {', '.join(list(where)[:5])}" * bool(where)
        + f" and {len(where) - 5} more" * (len(where) > 5)
        for what, where in places.items()
    ]
    if lines:
        raise UsageError(f"cannot import this model, for lack of:{''.join(lines)}")


def _result(program: ExportedProgram, leaves: Sequence[Any]) -> Code:
    """What the model gives; and then, if it changes buffers, a tree of their new values."""
    pairs = list(zip(program.graph_signature.output_specs, leaves))
    own = [x for spec, x in pairs if spec.kind == OutputKind.USER_OUTPUT]
    changes = {spec.target: x for spec, x in pairs if spec.kind == OutputKind.BUFFER_MUTATION}
    result = pytree.tree_unflatten(own, program.call_spec.out_spec)
    return literal((result, changes) if changes else result)
