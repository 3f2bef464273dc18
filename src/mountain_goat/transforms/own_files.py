"""Which of the files that a program writes belong to one of its copies, and not to them all."""

from collections.abc import Container

from mountain_goat.abi import requests
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import sizes
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import walk
from mountain_goat.ir.types import Value


def own_files(function: control.Function, process: Container[str]) -> set[requests.Template]:
    """The paths that are computed from the size symbol `process`. In doubt, a path is left out."""
    differing: set[Value] = set()
    own: set[requests.Template] = set()
    shared: set[requests.Template] = set()

    def differs(value: Value) -> bool:
        atoms = sizes.atoms(size_of(value) or 0)
        return value in differing or any(atom.text in process for atom in atoms)

    for op in walk(function.body.block):
        if isinstance(op, control.For | control.While):
            pairs = zip(op.initial, control.carried(op)[0])
            differing.update(inside for initial, inside in pairs if differs(initial))
        elif isinstance(op, control.Host):
            if isinstance(op.request, requests.Save | requests.WriteFile):
                shown = (x for x in op.request.path.parts if isinstance(x, requests.Shown))
                is_own = any(differs(op.inputs[x.operand]) for x in shown)
                (own if is_own else shared).add(op.request.path)
        elif not op.regions and any(map(differs, op.operands)):
            differing.update(op.results)
    return own - shared
