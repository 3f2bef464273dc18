"""Every pass over the `mg` dialect, and the order in which the compiler runs them."""

from collections.abc import Callable

from mountain_goat.ir.cloning import clone_function
from mountain_goat.ir.control_ops import Function
from mountain_goat.transforms.dead_code import remove_dead_code
from mountain_goat.transforms.expanding import expand

PASSES: dict[str, Callable[[Function], Function]] = {
    # Folding, common subexpressions, views of views and loop invariants. The builder does all of
    # these as it goes, so IR that the compiler built has no need of this pass.
    "simplify": clone_function,
    "differentiate": expand,
    "dead-code": remove_dead_code,
}


def optimise(function: Function) -> Function:
    return remove_dead_code(expand(function))
