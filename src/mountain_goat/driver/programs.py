"""Whole programs: compiled through the cache, and run."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from mountain_goat import files
from mountain_goat.abi.artifact import Artifact
from mountain_goat.abi.settings import Scalar
from mountain_goat.codegen.target import Target, host
from mountain_goat.diagnostics import Source, UsageError
from mountain_goat.environment import mpi
from mountain_goat.environment.interface import Interface
from mountain_goat.runtime import cache, cuda, threads
from mountain_goat.runtime.console import Console
from mountain_goat.runtime.device import GpuWorkspace
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.native import CpuWorkspace, Native
from mountain_goat.schedule.machines import Gpu
from mountain_goat.syntax import sources


@dataclass(frozen=True)
class Options:
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    precision: str | None = None
    optimise: bool = True
    target: Target = field(default_factory=host)
    device: str = "cpu"
    check_nan: bool = False
    performs: bool = False
    """Whether loading a module runs its whole top level, with its prints and saves."""
    recycles: bool = False
    """Whether a def's results take the memory of its last call's, where nobody holds those."""

    chip: Gpu | None = None
    """By default this machine's, found now so that a missing one is reported before compiling."""

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "cuda"):
            raise UsageError(f"device must be 'cpu' or 'cuda', not {self.device!r}")
        if self.device == "cuda" and self.check_nan:
            raise UsageError("--check-nan runs on the CPU, so it cannot go with --device")
        if self.device == "cuda" and not self.chip:
            object.__setattr__(self, "chip", cuda.device().chip)


@dataclass
class Compiled:
    artifact: Artifact
    interface: Interface

    def workspace(
        self, console: Console, thread_count: int | None = None
    ) -> CpuWorkspace | GpuWorkspace:
        self.interface.check_destinations()
        return new_workspace(Native(self.artifact), Host(self.interface, console), thread_count)


def new_workspace(
    native: Native, host: Host, thread_count: int | None, symbols: Mapping[str, int] | None = None
) -> CpuWorkspace | GpuWorkspace:
    symbols = host.symbols() if symbols is None else symbols
    if native.artifact.gpu:
        return GpuWorkspace(native, host, symbols)
    return CpuWorkspace(native, host, symbols, thread_count or threads.available())


@cache.locked_across_processes()
def compile_program(source: Source, options: Options) -> Compiled:
    """Only compiling tells which settings are consts and which files are read. So a lookup has
    three steps: the source gives the names of its consts, the source and their values give a few
    variants, and the one to use is that whose imports and data files are still as it found them."""
    processes = mpi.count(), mpi.is_uncounted()
    program = cache.key(source.location, source.text, replace(options, settings={}), processes)

    def with_values(consts: set[str]) -> str:
        return cache.key(
            program, sorted((n, v) for n, v in options.settings.items() if n in consts)
        )

    consts: set[str] = cache.fetch(program) or set()
    layout_of = functools.cache(files.layout)  # For a .csv file, this reads all of it.
    compiled: Compiled | None = cache.fetch_variant(
        with_values(consts),
        lambda found: _is_current(replace(found, settings=options.settings), consts, layout_of),
    )
    if compiled:
        compiled.interface = replace(compiled.interface, settings=options.settings)
        compiled.interface.check_settings()
        return compiled

    from mountain_goat.driver import pipeline

    interface = Interface(options.settings, device=options.device)
    with pipeline.compiling():
        function = pipeline.elaborate(source, interface, options.precision)
        layout = pipeline.generate(function, options.target, options.optimise, options.chip)
        artifact = pipeline.assemble(layout, whole_program=True)
    consts = interface.const_names()
    cache.keep(program, consts)
    stored = replace(interface, settings={})
    # Tokenizers are large, and their files are among those that were consulted.
    dependencies = replace(stored, tokenizers={})
    cache.keep_variant(with_values(consts), dependencies, Compiled(artifact, stored))
    return Compiled(artifact, interface)


def _is_current(interface: Interface, consts: set[str], layout_of: Callable[[str], str]) -> bool:
    """Whether all that was read while compiling would read the same now."""
    try:
        params = interface.params()
        return (
            interface.const_names() == consts
            and all(sources.find_module(n, folder) == path for n, folder, path in interface.imports)
            and all(
                sources.read_source(path).text == text for path, text in interface.sources.items()
            )
            and all(time.strftime(format) == was for format, was in interface.dates.items())
            and all(files.stamp(p.filled(params)) == was for p, was in interface.consulted.items())
            and all(files.family_of(p.filled(params)) == x for p, x in interface.families.items())
            and all(layout_of(path.filled(params)) == was for path, was in interface.layouts)
        )
    except (UsageError, files.FileError):
        return False
