"""Which nodes of an exported graph came from a custom `autograd.Function`, whose backward is lost.

A strict export says so. Any other only lists the frames named `forward`, and we infer a Function
from one that is no module's. Vetting drops those records, so it leaves a mark in their place.
"""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.fx import Node

_STATED, _INFERRED = "stated", "inferred"
_UNLISTED = re.compile(r"[/\\](torch[/\\]nn|(site|dist)-packages[/\\]kernels)[/\\].*, in forward")
"""Frames of modules that a model often calls but does not own, such as a slice of a Sequential."""


def mark(metadata: dict[str, str], modules: list[str]) -> dict[str, str | None]:
    """The `custom` metadata for an archive's node, which lies in `modules`."""
    if sources := metadata.get("source_fn_stack"):
        return {"function": _STATED if ",autograd.Function" in sources else None}
    trace, frame = metadata.get("stack_trace", ""), ", in forward"
    is_applied = frame in trace.partition(".apply(")[2] and trace.count(frame) > len(modules)
    others = trace.count(frame) - len(_UNLISTED.findall(trace))
    explained = sum(",torch.nn." not in x for x in modules) + trace.count(".forward(")
    return {"function": _INFERRED if is_applied or others > explained else None}


def in_function(node: Node) -> bool:
    """When a Function gives back its argument, autograd makes a view of that as itself."""
    is_own_view = node.target is torch.ops.aten.view_as.default and node.args[0] is node.args[1]
    return is_own_view or (node.op == "call_function" and _mark_of(node) is not None)


def in_inferred_function(node: Node) -> bool:
    return _mark_of(node) == _INFERRED


def unmarked(node: Node) -> dict[str, Any]:
    """Its metadata, for a node that is in no Function."""
    return {"nn_module_stack": {}, **node.meta, "custom": {}}


def _mark_of(node: Node) -> object:
    return node.meta.get("custom", {}).get("function")
