"""`mgc explain --device cuda`: each line's kernels, and all that can be counted without a GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from mountain_goat.codegen.gpu import compiling
from mountain_goat.codegen.gpu.layout import GpuLayout, Launched
from mountain_goat.diagnostics import Site, counted
from mountain_goat.driver import pipeline
from mountain_goat.runtime import threads
from mountain_goat.runtime.formatting import amount
from mountain_goat.schedule import printing
from mountain_goat.schedule.steps import Download, Launch, Parallel, outline


def kernels(layout: GpuLayout) -> Iterator[tuple[Site, str, str]]:
    """For each launch: the place that it belongs to, a heading, and the details."""
    binaries = pipeline.binaries(layout.jobs, layout.chip)
    with ThreadPoolExecutor(threads.available()) as pool:
        measure = partial(compiling.usage, chip=layout.chip)
        usages = dict(zip(binaries, pool.map(measure, binaries.values())))
    for each in _launches(layout):
        step, members = each.dispatch.members[0], len(each.dispatch.members)
        if isinstance(step, Launch) and (site := printing.site_of(step)):
            what = printing.summary(step.kernel)
            what += f" ({each.source.tiling})" * bool(each.source.tiling)
            if each.dispatch.shares:
                what += f", beside {counted(members - 1, 'other kernel')}"
            elif members > 1:
                what += f", for {members} tensors at once"
        elif isinstance(step, Parallel) and each.job.name == "table" and (site := step.site):
            what = printing.table_summary(step)
        else:
            continue
        (registers, spilled), shared = usages[each.job], binaries[each.job].shared_bytes
        figures = [
            counted(each.job.warps, "warp"),
            f"{registers} registers",
            f"{spilled} bytes spilled" if spilled else "no spills",
            *[f"{amount(shared)} shared"] * bool(shared),
            f"moves {amount(each.cost.bytes)}",
            f"at best {each.cost.seconds(layout.chip) * 1e6:.1f} us",
        ]
        yield site, what, f": {printing.operations(step)}\n    {', '.join(figures)}"


def totals(layout: GpuLayout, chip: str) -> str:
    launches, plan = _launches(layout), layout.plan
    sums: Counter[str] = Counter()
    for each in launches:
        sums.update(each.cost._asdict())
    products = sums["operations"] + sums["tensor_operations"]
    waits = sum(isinstance(step, Download) for step in outline(plan.steps))
    seconds = sum(each.cost.seconds(layout.chip) for each in launches)
    share = f", {sums['tensor_operations'] / (products or 1):.1%} of them on tensor cores"
    lines = [
        f"{counted(len(launches), 'launch', 'launches')} of "
        f"{counted(len(layout.jobs) - 1, 'distinct kernel')}, "
        f"in {counted(len(layout.graphs), 'graph')}; {amount(plan.arena.static_bytes)} of memory; "
        f"{counted(waits, 'wait')} for a condition or a size",
        f"each once, they move {amount(sums['bytes'])}, and their products do at most "
        f"{products:.3g} operations{share * bool(products)}",
        f"an estimate from the peaks of {chip}, not a measurement: {seconds * 1e3:.3f} ms",
    ]
    return "\n".join(lines)


def _launches(layout: GpuLayout) -> list[Launched]:
    return [each for graph in layout.graphs for each in graph]
