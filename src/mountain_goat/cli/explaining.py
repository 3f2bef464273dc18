"""`mgc explain`: what each line became, and what it costs."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import dataclass, field

import numpy as np

from mountain_goat.cli.inspecting import elaborated
from mountain_goat.codegen.abi import Slot
from mountain_goat.codegen.cpu.block_products import choose_tile
from mountain_goat.codegen.cpu.blocking import Shapes, choose_blocking
from mountain_goat.codegen.layout import Layout
from mountain_goat.codegen.target import host
from mountain_goat.diagnostics import Span, counted
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Compiled
from mountain_goat.interface import Interface
from mountain_goat.runtime.formatting import amount
from mountain_goat.runtime.host import Silence
from mountain_goat.schedule import listing
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.steps import Launch


@dataclass
class _Entry:
    """The launches of one kernel for one line."""

    span: Span
    derivative: bool
    launches: list[Launch] = field(default_factory=list)


def explain(arguments: Namespace) -> None:
    with pipeline.compiling():
        program = elaborated(arguments)
        layout = pipeline.generate(program.builder.function("main"), host(), arguments.level > 0)
    seconds = _measure(layout, program.interface, arguments.threads) if arguments.time else {}
    total = sum(seconds.values())
    lines: dict[str, list[_Entry]] = {}
    for entry in _entries(layout):
        lines.setdefault(str(entry.span), []).append(entry)

    def cost(entries: list[_Entry]) -> float:
        return sum(seconds.get(launch, 0) for entry in entries for launch in entry.launches)

    for place, entries in sorted(lines.items(), key=lambda item: -cost(item[1])):
        source = entries[0].span.source.text.split("\n")[entries[0].span.line - 1].strip()
        print(f"{place}  {source[:90]}{'...' * (len(source) > 90)}")
        for entry in sorted(entries, key=lambda entry: -cost([entry])):
            timing = (
                f"{cost([entry]) * 1e3:9.3f} ms {cost([entry]) / total:5.1%}  " if total else ""
            )
            print(f"  {timing}{_describe(entry, layout)}")
    arena = layout.plan.arena
    print(
        f"\n{counted(len(layout.positions), 'launch', 'launches')} of "
        f"{counted(len(layout.kernels), 'distinct kernel')}; "
        f"{amount(arena.static_bytes)} of memory"
        + (f", and {amount(layout.local_bytes)} for each thread" if layout.local_bytes else "")
        + (f", and {counted(len(arena.cells), 'tensor')} sized at start-up" if arena.cells else "")
        + (f"; {total * 1e3:.3f} ms in kernels" if total else "")
    )


def _entries(layout: Layout) -> list[_Entry]:
    """Each launch belongs to the line of its product if it has one, and else of its last node."""
    entries: dict[object, _Entry] = {}
    for launch in layout.positions:
        site = launch.nodes[0 if launch.kernel.factors else -1].site
        if site:
            span = site.user_span
            key = (span.source, span.start, site.derivative, launch.kernel)
            entries.setdefault(key, _Entry(span, site.derivative)).launches.append(launch)
    return sorted(entries.values(), key=lambda entry: (entry.span.source.path, entry.span.start))


def _cut(kernel: Kernel) -> object:
    if kernel.has_blocks:
        return choose_tile(kernel, host())
    return choose_blocking(Shapes.of(kernel), host())


def _describe(entry: _Entry, layout: Layout) -> str:
    launch, count = entry.launches[0], len(entry.launches)
    return (
        f"{'derivative: ' * entry.derivative}{listing.summary(launch.kernel)}"
        + (f" ({_cut(launch.kernel)})" if launch.kernel.factors else "")
        + (f", in each of {layout.blocks[launch]} blocks" if launch in layout.blocks else "")
        + (f", {count} times" if count > 1 else "")
        + f": {listing.operations(launch)}"
        + (f"  (ends here: {launch.apart})" if launch.apart else "")
    )


def _measure(layout: Layout, interface: Interface, threads: int | None) -> dict[Launch, float]:
    """Run the program, without its output, and give the seconds spent in each launch."""
    workspace = Compiled(pipeline.assemble(layout), interface).workspace(Silence(), threads)
    ticks = np.zeros(len(layout.table) + 1, np.int64)
    workspace.slots[Slot.PROFILE] = ticks.ctypes.data
    started = time.perf_counter()
    workspace.run()
    per_tick = (time.perf_counter() - started) / max(1, ticks[-1])
    return {launch: float(ticks[at] * per_tick) for launch, at in layout.positions.items()}
