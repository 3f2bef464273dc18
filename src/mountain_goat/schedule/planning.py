"""The stages of scheduling, in order."""

from mountain_goat.ir.control_ops import Function
from mountain_goat.schedule.arena import place_buffers
from mountain_goat.schedule.coalescing import remove_copies
from mountain_goat.schedule.control_flow import FunctionLowering
from mountain_goat.schedule.fusion import fuse
from mountain_goat.schedule.gpu.graphs import make_graphs
from mountain_goat.schedule.gpu.placement import place_scalars
from mountain_goat.schedule.machines import Gpu, Machine
from mountain_goat.schedule.reshapes import adopt_readers_axes
from mountain_goat.schedule.steps import Parallel, Plan, walk
from mountain_goat.schedule.tiling import tile
from mountain_goat.schedule.views import Storage


def plan(function: Function, machine: Machine, optimise: bool) -> Plan:
    """Without `optimise`, each operation is a kernel of its own, and a CPU sums in index order."""
    lowered = FunctionLowering(function, machine, optimise)
    if isinstance(machine, Gpu):
        sizes_on_device = place_scalars(lowered.items)
        steps = remove_copies(fuse(lowered.items, machine, optimise), lowered.outputs)
        steps = make_graphs(steps, sizes_on_device, optimise)
    else:
        if optimise:
            adopt_readers_axes(lowered.items)
        for step in [step for step in walk(lowered.items) if isinstance(step, Parallel)]:
            fused = fuse(step.body, machine, optimise, step.writes)
            step.body = remove_copies(fused, [], [Storage.LOCAL])
            step.arena = place_buffers(step.body, Storage.LOCAL, [step.counter])
        steps = remove_copies(fuse(lowered.items, machine, optimise), lowered.outputs)
        steps = tile(steps, machine.cache) if optimise else steps
    return Plan(steps, lowered.inputs, lowered.outputs, place_buffers(steps))
