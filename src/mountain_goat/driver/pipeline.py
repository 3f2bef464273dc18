"""The compiler's stages, in order."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mountain_goat.abi.artifact import Artifact, Binary
from mountain_goat.codegen.builder import Module
from mountain_goat.codegen.cpu.generate import emitter
from mountain_goat.codegen.cpu.gpu_runner import GpuRunner
from mountain_goat.codegen.cpu.runner import Runner, runner_module
from mountain_goat.codegen.gpu import compiling as triton
from mountain_goat.codegen.gpu.compiling import Job
from mountain_goat.codegen.gpu.layout import GpuLayout
from mountain_goat.codegen.layout import Layout
from mountain_goat.codegen.machine import object_code
from mountain_goat.codegen.objects import Part, compile_parts, split
from mountain_goat.codegen.target import Target
from mountain_goat.diagnostics import Source
from mountain_goat.elaborate.program import Program
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.control_ops import Function
from mountain_goat.runtime import cache, threads
from mountain_goat.schedule.machines import Cpu, Gpu
from mountain_goat.schedule.planning import plan
from mountain_goat.transforms.dead_code import remove_dead_code
from mountain_goat.transforms.own_files import own_files
from mountain_goat.transforms.passes import optimise
from mountain_goat.transforms.precision import is_mixed, round_factors
from mountain_goat.transforms.products import split_products
from mountain_goat.transforms.unrolling import unroll_all

_DEEPEST_RECURSION = 100_000
"""Python frames. The limits on nesting and calls keep the compiler far below this."""


def elaborate(
    source: Source, interface: Interface, precision: str | None, reroll: bool = True
) -> Function:
    function = Program(source, interface, precision, reroll=reroll).builder.function("main")
    if process := interface.process_symbols():
        interface.own_files = own_files(function, process)
    return function


def generate(
    function: Function, target: Target, optimised: bool, chip: Gpu | None = None
) -> Layout:
    function, module = optimise(unroll_all(function) if chip else function), Module(target)
    emit = emitter(module, optimised)
    if chip is None:
        function = split_products(function) if optimised else function
        return Layout(plan(function, Cpu(target.second_cache), optimised), module, emit)
    mixed = optimised and is_mixed(function)
    function = remove_dead_code(round_factors(function)) if mixed else function
    return GpuLayout(plan(function, chip, optimised), module, emit, chip, mixed)


def assemble(layout: Layout, whole_program: bool = False) -> Artifact:
    """A whole program runs once and has the process to itself, so it can compile more quickly."""
    module = layout.module
    runner = runner_module(module.target, GpuRunner if isinstance(layout, GpuLayout) else Runner)
    parts = [Part(str(runner), module.target, fast_compile=False)]
    if whole_program:
        parts = [*split(module, layout.cold_functions(), threads.available()), *parts]
    else:
        parts = [*split(module, (), 1), *parts]
    # Object code is cached by itself too: many edits to a program leave its kernels as they were.
    keys = {part: cache.key(*part) for part in parts}
    objects: dict[Part, bytes] = {part: cache.fetch(key) for part, key in keys.items()}
    missing = [part for part in parts if objects[part] is None]
    compiled = compile_parts(missing) if whole_program else [object_code(*p) for p in missing]
    for part, code in zip(missing, compiled):
        objects[part] = code
        cache.keep(keys[part], code)
    artifact = layout.artifact(list(objects.values()))
    if isinstance(layout, GpuLayout):
        return layout.linked(artifact, binaries(layout.jobs, layout.chip))
    return artifact


def binaries(jobs: Iterable[Job], chip: Gpu) -> dict[Job, Binary]:
    """A GPU's kernels. Each is cached by itself, and Triton is imported only if some are not."""
    keys = {job: cache.key(*job, chip) for job in jobs}
    found: dict[Job, Binary] = {job: cache.fetch(key) for job, key in keys.items()}
    if missing := [job for job, binary in found.items() if binary is None]:
        missing.sort(key=lambda job: -len(job.text) * job.stages)
        for job, binary in zip(missing, triton.compile_all(missing, chip, threads.available())):
            found[job] = binary
            cache.keep(keys[job], binary)
    return found


@contextmanager
def compiling() -> Iterator[None]:
    """The compiler makes a great many objects and frees none, so collecting is wasted on it."""
    was_collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(limit, _DEEPEST_RECURSION))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()
