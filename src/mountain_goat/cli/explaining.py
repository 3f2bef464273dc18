"""`mgc explain`: what each line became, and what it costs."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np

from mountain_goat.abi.step_table import Slot
from mountain_goat.cli import explaining_gpu
from mountain_goat.cli.inspecting import chip_named, elaborated, laid_out
from mountain_goat.codegen.cpu.blocking import Shapes, choose_blocking
from mountain_goat.codegen.cpu.quantised_products import choose_tile
from mountain_goat.codegen.gpu.layout import GpuLayout
from mountain_goat.codegen.layout import Layout
from mountain_goat.codegen.target import host
from mountain_goat.diagnostics import Site, UsageError, counted
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Compiled
from mountain_goat.environment.interface import Interface
from mountain_goat.runtime.console import SilentConsole
from mountain_goat.runtime.formatting import amount
from mountain_goat.schedule import printing
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.steps import Launch, Loop, Parallel, outline


class _Entry(NamedTuple):
    site: Site
    heading: str
    details: str = ""
    seconds: float = 0


def explain(arguments: Namespace) -> None:
    if (chip := chip_named(arguments)) and arguments.time:
        raise UsageError("--time is for the CPU", "to time a GPU's kernels, run under nsys")
    with pipeline.compiling():
        program = elaborated(arguments)
        layout = laid_out(program, arguments)
    if isinstance(layout, GpuLayout):
        _show([*starmap(_Entry, explaining_gpu.kernels(layout)), *_tables(layout)])
        print(f"\n{explaining_gpu.totals(layout, chip or '')}")
        return
    seconds = _measure(layout, program.interface, arguments.threads) if arguments.time else {}
    total = sum(seconds.values())
    _show([*_tables(layout), *_launches(layout, seconds)])
    arena = layout.plan.arena
    print(
        f"\n{counted(len(layout.positions), 'launch', 'launches')} of "
        f"{counted(len(layout.kernels), 'distinct kernel')}; "
        f"{amount(arena.static_bytes)} of memory"
        + (f", and {amount(layout.local_bytes)} for each thread" if layout.local_bytes else "")
        + (f", and {counted(len(arena.cells), 'tensor')} sized at start-up" if arena.cells else "")
        + (f"; {total * 1e3:.3f} ms in kernels" if total else "")
    )


def _show(entries: list[_Entry]) -> None:
    """Print entries under their source lines, slowest first. Repeats are counted."""
    lines: dict[str, dict[tuple[int, str, str], list[_Entry]]] = {}
    for entry in sorted(entries, key=_position):
        span, heading = entry.site.user_span, "derivative: " * entry.site.derivative + entry.heading
        groups = lines.setdefault(str(span), {})
        groups.setdefault((span.start, heading, entry.details), []).append(entry)
    total = _seconds(entries)
    for groups in sorted(lines.values(), key=lambda line: -_seconds(chain(*line.values()))):
        span = next(iter(groups.values()))[0].site.user_span
        source = span.source.text.split("\n")[span.line - 1].strip()
        print(f"{span}  {source[:90]}{'...' * (len(source) > 90)}")
        for (_, heading, details), alike in sorted(groups.items(), key=lambda x: -_seconds(x[1])):
            seconds = _seconds(alike)
            timing = f"{seconds * 1e3:9.3f} ms {seconds / total:5.1%}  " if total else ""
            print(f"  {timing}{heading}{f', {len(alike)} times' * (len(alike) > 1)}{details}")


def _position(entry: _Entry) -> tuple[str, int]:
    return entry.site.user_span.source.path, entry.site.user_span.start


def _seconds(entries: Iterable[_Entry]) -> float:
    return sum(entry.seconds for entry in entries)


def _tables(layout: Layout) -> Iterator[_Entry]:
    for step in outline(layout.plan.steps):
        if isinstance(step, Parallel) and step.site:
            yield _Entry(step.site, printing.table_summary(step))
        elif isinstance(step, Loop) and step.site and step.why_unfused:
            yield _Entry(step.site, "tabulate, as a loop", f": {step.why_unfused}")


def _launches(layout: Layout, seconds: dict[Launch, float]) -> Iterator[_Entry]:
    tables = (step for step in outline(layout.plan.steps) if isinstance(step, Parallel))
    inside = {step for table in tables for step in outline(table.body)}
    for launch in layout.positions:
        if site := printing.site_of(launch):
            heading = "in each entry, " * (launch in inside) + _describe(launch, layout)
            ending = f"  (ends here: {launch.why_unfused})" if launch.why_unfused else ""
            details = f": {printing.operations(launch)}{ending}"
            yield _Entry(site, heading, details, seconds.get(launch, 0))


def _blocking(kernel: Kernel) -> object:
    if kernel.has_blocks:
        return choose_tile(kernel, host())
    return choose_blocking(Shapes.of(kernel), host())


def _describe(launch: Launch, layout: Layout) -> str:
    return (
        printing.summary(launch.kernel)
        + (f" ({_blocking(launch.kernel)})" if launch.kernel.factors else "")
        + (f", in each of {layout.blocks[launch]} blocks" if launch in layout.blocks else "")
    )


def _measure(layout: Layout, interface: Interface, threads: int | None) -> dict[Launch, float]:
    """Run the program, without its output, and give the seconds spent in each launch."""
    workspace = Compiled(pipeline.assemble(layout), interface).workspace(SilentConsole(), threads)
    ticks = np.zeros(len(layout.table) + 1, np.int64)
    workspace.slots[Slot.PROFILE] = ticks.ctypes.data
    started = time.perf_counter()
    workspace.run()
    per_tick = (time.perf_counter() - started) / max(1, ticks[-1])
    return {launch: float(ticks[at] * per_tick) for launch, at in layout.positions.items()}
