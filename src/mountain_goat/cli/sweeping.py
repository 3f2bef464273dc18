"""`mgc sweep`."""

from __future__ import annotations

import os
import sys
import time
from argparse import Namespace
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from mountain_goat import files
from mountain_goat.abi.settings import Option, Scalar
from mountain_goat.cli import plots, tables
from mountain_goat.cli.outputs import check_output, check_unread
from mountain_goat.cli.progress import Bar
from mountain_goat.diagnostics import CompileError, Source, UsageError, counted, did_you_mean
from mountain_goat.driver import pipeline
from mountain_goat.environment.interface import Interface
from mountain_goat.runtime import cache, threads
from mountain_goat.runtime.formatting import number
from mountain_goat.sweeps import executors
from mountain_goat.sweeps.claims import Claims
from mountain_goat.sweeps.grids import Cell, axes_of, by_consts, cells_of, settings_for
from mountain_goat.sweeps.jobs import Job, Outcome, own_imports
from mountain_goat.sweeps.journal import Journal, SweptProgram
from mountain_goat.sweeps.summaries import Group, groups_of, row_of, settings_of, without_clashes
from mountain_goat.syntax.sources import read_source

_CLUSTER_BACKLOG = 1000


def sweep(arguments: Namespace) -> int:
    axes = axes_of(arguments.settings)
    over = arguments.over or ("seed" if len(axes.get("seed", ())) > 1 else None)
    if over and over not in axes:
        help = did_you_mean(over, axes) or "give it values"
        raise UsageError(f"--over {over} is not swept", help)
    if arguments.out:
        check_output("--out", arguments.out, (".csv",))
    for flag in ("plot", "curves"):
        if path := getattr(arguments, flag):
            plots.check_plot(path, f"--{flag}")
    source, cells = read_source(arguments.file), cells_of(axes)
    interface = _interface(source, axes, cells, arguments.precision)
    check_unread(arguments, ("out", "plot", "curves"), interface)
    program = SweptProgram(source.text, interface.sources, arguments.precision, arguments.level > 0)
    partial = arguments.out and Path(f"{arguments.out}.partial")
    place = partial or program.journal_in(cache.folder(), axes)
    journal = Journal(place, program, is_remote=bool(arguments.scheduler))
    pending = [cell for cell in cells if cell not in journal.outcomes]
    finished = {cell: journal.outcomes[cell] for cell in cells if cell in journal.outcomes}
    if resumed := len(finished):
        print(f"mgc: resuming, with {resumed} of {len(cells)} runs done", file=sys.stderr)

    bar, started = Bar() if sys.stderr.isatty() else None, time.monotonic()
    try:
        with closing(_run(arguments, source, interface, pending, finished)) as ending:
            for count, (cell, outcome) in enumerate(ending, 1):
                journal.add(cell, outcome)
                if bar:
                    bar.show(resumed + count, len(cells), count / (time.monotonic() - started))
    finally:
        if bar:
            bar.hide()
        ended = {cell: journal.outcomes[cell] for cell in cells if cell in journal.outcomes}
        outcomes = without_clashes(ended, interface.options)
        rows = [row_of(cell, outcome, interface.options) for cell, outcome in outcomes.items()]
        names = sorted(tables.columns(rows), key=lambda name: name == "error")
        rows = [{name: row.get(name, "") for name in names} for row in rows]
        if arguments.out and rows:
            with files.replacing(arguments.out) as temporary:
                temporary.write_bytes(tables.csv_text(rows).encode(errors="surrogateescape"))
        if 0 < len(rows) < len(cells):
            done = f"{len(rows)} of {len(cells)} runs are done"
            print(f"mgc: {done}; the same command resumes from there", file=sys.stderr)
    journal.discard()

    groups = groups_of(outcomes, over)
    print(tables.aligned(rows))
    if over:
        print(f"\nmean ± standard deviation over {over}")
        print(tables.aligned([_summary(group, interface.options) for group in groups]))
    varied = [name for name, values in axes.items() if len(values) > 1 and name != over]
    if arguments.plot:
        plots.draw_groups(groups, varied, over, arguments.plot, arguments.log)
    if arguments.curves:
        labels = (" ".join(f"{n}={x}" for n, x in cell if n in varied) for cell in ended)
        runs = list(zip(labels, (outcome.reports for outcome in ended.values())))
        plots.draw_reports(runs, arguments.curves, arguments.log)
    if silent := sum(not (outcome.figures or outcome.error) for outcome in ended.values()):
        print(f"mgc: {silent} of {counted(len(cells), 'run')} reported nothing", file=sys.stderr)
    if failed := sum(bool(outcome.error) for outcome in ended.values()):
        print(f"mgc: {failed} of {counted(len(cells), 'run')} failed", file=sys.stderr)
    return 3 if failed == len(cells) else 0


def _interface(
    source: Source, axes: Mapping[str, Sequence[str]], cells: list[Cell], precision: str | None
) -> Interface:
    """The program's consts, params and imports. A mistyped name or value is refused at once."""
    refusals = []
    for settings in (cells[0], (), cells[-1]):
        interface = Interface(settings_for(settings))
        try:
            with pipeline.compiling():
                pipeline.elaborate(source, interface, precision)
        except UsageError:
            raise
        except CompileError as error:  # Only an error if no other settings compile.
            refusals.append(error)
            continue
        for name, values in axes.items():
            for value in values:
                Interface({name: value}, interface.options).check_settings()
        return interface
    raise refusals[0]


def _run(
    arguments: Namespace,
    source: Source,
    interface: Interface,
    cells: list[Cell],
    finished: Mapping[Cell, Outcome],
) -> Generator[tuple[Cell, Outcome], None, None]:
    threads_each = arguments.threads or 1
    imports = own_imports(interface.sources) if arguments.scheduler else None
    options = arguments.precision, arguments.level > 0, threads_each, arguments.device
    job = Job(source.location, source.text, imports, *options)
    # Processes would only take turns at a GPU, and each would need its own memory there.
    cpus = threads.available() if job.device == "cpu" else 1
    processes = max(1, min(cpus // threads_each, len(cells)))
    at_once = _CLUSTER_BACKLOG if arguments.scheduler else 2 * processes
    with (
        Claims(job.sweep).held({cell: x.outputs for cell, x in finished.items()}),
        executors.cluster(arguments.scheduler, _data(source, interface, cells, arguments.precision))
        if arguments.scheduler
        else executors.local(processes) as submit,
    ):
        yield from executors.outcomes(submit, job, cells, interface.const_names(), at_once)


def _data(source: Source, first: Interface, cells: list[Cell], precision: str | None) -> list[str]:
    """The local files that any run reads, and does not write."""
    paths: set[str] = set()
    for group in by_consts(cells, first.const_names()):
        compiled = Interface(settings_for(group[0]))
        with suppress(CompileError), pipeline.compiling():
            pipeline.elaborate(source, compiled, precision)
        read = [*compiled.consulted, *(x for x, writes in compiled.paths.items() if not writes)]
        for cell in group:
            run = replace(compiled, settings=settings_for(cell))
            paths |= run.paths_at(x for x in read if x.is_fixed)
    return [x for x in sorted(paths) if "://" not in x and os.path.isfile(files.expanded(x))]


def _summary(group: Group, options: Sequence[Option]) -> dict[str, Scalar]:
    spreads = {name: f"{number(x.mean)} ± {x.deviation:.2g}" for name, x in group.figures.items()}
    return {**settings_of(group.cell, options), "runs": group.runs, **spreads}
