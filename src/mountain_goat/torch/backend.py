"""The back end for `torch.compile`.

AOTAutograd gives a graph for the forward pass and one for the backward, both without side effects.
Each is cut into as few stretches as will do, which alternate between us and PyTorch.
"""

from __future__ import annotations

import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from mountain_goat.diagnostics import UsageError
from mountain_goat.torch.code import Code, Lacking
from mountain_goat.torch.stretches import Stretch, symbols_of
from mountain_goat.torch.translating import Translator, decompositions, name_of, tensors_of


def backend(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    for name in settings:
        raise UsageError(f"torch.compile's {name} is not for the mountain_goat back end")
    compile = aot_autograd(
        fw_compiler=_compiled,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )
    with config.patch(recompute_views=True):  # What is saved for the backward pass is then dense.
        compiled: Callable[..., Any] = compile(module, inputs)
    return compiled


def _compiled(module: GraphModule, _: Sequence[Any]) -> Any:
    nodes = list(module.graph.nodes)
    tensors = [x for node in nodes for x in tensors_of(node) if x.ndim]
    counts = {
        d: sum(x.dtype == d for x in tensors or _all_tensors(nodes))
        for d in (torch.float32, torch.float64)
    }
    real = max(counts, key=counts.__getitem__)
    device = next((x.device for x in tensors if x.is_cuda), torch.device("cpu"))
    symbols = symbols_of(nodes)
    translator = Translator(real, device, {x: x.name for x in symbols})
    ours = _translatable(nodes, translator)
    return make_boxed_func(
        _assembled(
            module, ours, lambda x, y: Stretch(x, y, translator, symbols, real, device)
        ).forward
    )


def _all_tensors(nodes: Sequence[Node]) -> list[torch.Tensor]:
    return [x for node in nodes for x in tensors_of(node)]


def _translatable(nodes: Sequence[Node], translator: Translator) -> set[Node]:
    codes: dict[Node, Any] = {}
    lacking: dict[str, None] = {}
    for node in nodes:
        if node.op != "call_function" or not tensors_of(node):
            continue
        is_part = node.target is operator.getitem
        if is_part and node.args[0] not in codes:
            continue
        try:
            codes[node] = translator.code(
                node, lambda x: codes.get(x, Code(x.name)) if is_part else Code(x.name)
            )
        except Lacking as error:
            if is_part:  # Its other results go with it.
                node = node.args[0]
                for each in (node, *node.users):
                    codes.pop(each, None)
            # Python's floats come as single doubles, which are not worth a word.
            if any(
                x.ndim for each in (node, *node.all_input_nodes) for x in tensors_of(each)
            ) and not _is_view(node):
                lacking[name_of(node) + f" (for {error})" * bool(str(error))] = None
    for name in lacking:
        warnings.warn(f"Mountain Goat lacks {name}, so that runs in PyTorch", stacklevel=1)
    return set(codes)


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False)


def _assembled(
    module: GraphModule, ours: set[Node], stretch: Callable[[list[Node], list[Node]], Stretch]
) -> GraphModule:
    """Odd stages are ours. A view is free to both sides, so each makes its own where it is read."""
    *nodes, ending = module.graph.nodes
    views = {x for x in ours if _is_view(x)}
    stages: dict[Node, int] = {}
    members: defaultdict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        stage = max((stages[x] for x in node.all_input_nodes), default=0)
        if node in views:
            stages[node] = stage
        else:
            stages[node] = stage + (stage % 2 != (node in ours))
            members[stages[node]].append(node)

    def is_read_later(node: Node, stage: int) -> bool:
        return any(
            is_read_later(x, stage) if x in views and stages[x] == stage else stages.get(x) != stage
            for x in node.users
        )

    graph = Graph()
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for stage in sorted(members):
        if stage % 2 == 0:
            for node in members[stage]:
                copy(node)
            continue
        wanted = [x for x in members[stage] if is_read_later(x, stage)]
        inside = _with_views(members[stage], views)
        if wanted:
            compiled = stretch([x for x in nodes if x in inside], wanted)
            results = graph.call_function(compiled.run, tuple(map(copy, compiled.inputs)))
            for i, node in enumerate(wanted):
                copies[node] = graph.call_function(operator.getitem, (results, i))
    graph.node_copy(ending, copy)
    return GraphModule(module, graph)


def _with_views(members: list[Node], views: set[Node]) -> set[Node]:
    inside, waiting = set(members), list(members)
    while waiting:
        for x in waiting.pop().all_input_nodes:
            if x in views and x not in inside:
                inside.add(x)
                waiting.append(x)
    return inside
