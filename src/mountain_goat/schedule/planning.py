"""The stages of scheduling, in order."""

from mountain_goat.ir.control_ops import Function
from mountain_goat.schedule.arena import place_buffers
from mountain_goat.schedule.coalescing import remove_copies
from mountain_goat.schedule.fusion import fuse
from mountain_goat.schedule.lowering import Lowering
from mountain_goat.schedule.steps import Plan
from mountain_goat.schedule.tiling import tile


def plan(function: Function, optimise: bool, cache: int = 0) -> Plan:
    """Without `optimise`, each operation is a kernel of its own and sums run in index order.
    Given the bytes of a core's `cache`, kernels may run block by block."""
    lowered = Lowering(function, optimise, bands=optimise and cache > 0)
    steps = fuse(lowered.items, optimise)
    steps = remove_copies(steps, lowered.outputs)
    if optimise and cache:
        steps = tile(steps, cache)
    return Plan(steps, lowered.inputs, lowered.outputs, place_buffers(steps))
