"""For an editor's first answer: work just like some done already is given that one's types.

So a model's layers are checked once, however many there are, and so are like leaves of a tree. What
is built cannot be run, since nothing computes those results.
"""

from __future__ import annotations

from collections.abc import Callable

from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.values import Meaning, Tensor, children, is_tree, leaves, map_leaves
from mountain_goat.ir.known import constant_of, uniform_of
from mountain_goat.ir.sizes import varying_in
from mountain_goat.ir.types import Value, shape_of, type_of


def once(context: Context, what: object, given: Meaning, work: Callable[[], Meaning]) -> Meaning:
    """The result of `work`, which depends only on `what`, on `given` and on where we are."""
    if not (sketch := context.inquiry and context.inquiry.sketch):
        return work()
    key = what, context.site.span, context.gradients, context.defining, _outline(given)
    if key not in sketch.results:
        result = work()
        if all(map(_can_be_stood_for, leaves(result))):
            sketch.results[key] = result
        return result
    sketch.has_gaps, root = True, context.builder.root

    def stand_in(model: Value) -> Value:
        return model if _is_known(model) else root.insert_arg(model.type, len(root.args))

    stand_ins: Meaning = map_leaves(stand_in, sketch.results[key])
    return stand_ins


def _is_known(x: Value) -> bool:
    return uniform_of(x) is not None or constant_of(x) is not None


def _can_be_stood_for(x: Meaning) -> bool:
    """A single number may be a size, and each call gives its own name to a size that varies."""
    if not isinstance(x, Tensor) or varying_in(shape_of(x)):
        return False
    return bool(shape_of(x)) or _is_known(x)


def _outline(x: Meaning) -> object:
    """All that a check can know of it."""
    if is_tree(x):
        return type(x), *((name, _outline(child)) for name, child in children(x))
    return type_of(x) if isinstance(x, Tensor) and shape_of(x) and not _is_known(x) else x
