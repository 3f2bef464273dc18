"""The back end for `torch.compile`.

AOTAutograd gives a graph for the forward pass and one for the backward, both without side effects.
We compile all of each that we can translate, and say once what is left to PyTorch.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from mountain_goat.diagnostics import CompileError, UsageError
from mountain_goat.torch.dividing import Division
from mountain_goat.torch.translating import decompositions

_named: set[str] = set()
"""All that a warning has said we lack."""


def backend(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    if settings:
        raise UsageError(f"the mountain_goat back end takes no {' or '.join(settings)}")
    compile = aot_autograd(
        fw_compiler=_forward,
        bw_compiler=lambda graph, _: make_boxed_func(_compiled(Division(graph))),
        inference_compiler=_forward,
        decompositions=decompositions() | _plain_views(),
        partition_fn=_partitioned,
    )
    with config.patch(recompute_views=True):  # What is saved for the backward pass is then dense.
        compiled: Callable[..., Any] = compile(module, inputs)
    return compiled


def _plain_views() -> dict[Any, Callable[..., Any]]:
    """The partitioner would save these views. Slices and permutations it makes again."""

    def as_slices(x: torch.Tensor, sizes: Sequence[Any], dim: int = 0) -> list[torch.Tensor]:
        return [x.narrow(dim, end - n, n) for n, end in zip(sizes, accumulate(sizes))]

    aten = torch.ops.aten
    return {aten.split_with_sizes.default: as_slices, **get_decompositions([aten.transpose.int])}


def _partitioned(joint: GraphModule, *arguments: Any, **named: Any) -> Any:
    _announced(Division(joint))  # Here one warning can speak for both passes.
    return min_cut_rematerialization_partition(joint, *arguments, **named)


def _announced(division: Division) -> Division:
    if news := [x for x in division.lacking if x not in _named]:
        _named.update(news)
        message = f"Mountain Goat lacks {', '.join(news)}, so that runs in PyTorch"
        warnings.warn(message, stacklevel=1)
    return division


def _compiled(division: Division) -> Any:
    forward = None

    def run(*arguments: Any) -> Any:
        nonlocal forward
        try:
            forward = forward or division.assembled().forward
            return forward(*arguments)
        except CompileError as error:  # With no side effects, the graph can start again.
            forward, why = division.module.forward, error.diagnostic.message
        if why not in _named:
            _named.add(why)
            message = f"Mountain Goat cannot compile a graph, so that runs in PyTorch: {why}"
            warnings.warn(message, stacklevel=1)
        return forward(*arguments)

    return run


def _forward(module: GraphModule, _: Any) -> Any:
    """Autograd lets nobody change a result that is a view. AOTAutograd remakes the model's own."""
    _view_the_inputs(module)
    run = _compiled(_announced(Division(module)))
    return make_boxed_func(
        lambda *xs: [x.detach() if torch.is_tensor(x) and x._is_view() else x for x in run(*xs)]
    )


def _view_the_inputs(module: GraphModule) -> None:
    """It remakes a view of a changed input from the strides and the offset of the one we give.
    So that must be a view of the input itself, and not of its new value."""
    facts, graph = torch._guards.TracingContext.get().fw_metadata, module.graph
    ending, changed = graph.output_node(), facts.mutated_inp_runtime_indices
    inputs, results = graph.find_nodes(op="placeholder"), list(ending.args[0])
    first = len(facts.tokens)

    def moved(x: Any, i: int) -> Any:
        if x is results[first + changed.index(i)]:
            return inputs[first + i]
        return graph.node_copy(x, lambda y: moved(y, i) if y is x.args[0] else y) if x.args else x

    for at, x in enumerate(facts.output_info, first + len(changed)):
        is_moved = x.output_type is OutputType.alias_of_input and x.base_idx in changed
        if is_moved and not facts.input_info[x.base_idx].mutates_metadata:
            with graph.inserting_before(ending):
                results[at] = moved(results[at], x.base_idx)
    ending.args = (tuple(results),)
    module.recompile()
