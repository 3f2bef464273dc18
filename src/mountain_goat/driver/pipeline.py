"""The compiler's stages, in order."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mountain_goat.codegen.artifact import Artifact
from mountain_goat.codegen.builder import Module
from mountain_goat.codegen.cpu import generate as cpu
from mountain_goat.codegen.cpu.runner import runner_module
from mountain_goat.codegen.gpu import generate as gpu
from mountain_goat.codegen.layout import Layout
from mountain_goat.codegen.machine import assembly, object_code
from mountain_goat.codegen.objects import Part, compile_parts, split
from mountain_goat.codegen.target import Target
from mountain_goat.diagnostics import Source
from mountain_goat.elaborate.program import Program
from mountain_goat.interface import Interface
from mountain_goat.ir.control_ops import Function
from mountain_goat.runtime import cache, threads
from mountain_goat.schedule.planning import plan
from mountain_goat.transforms.passes import optimise

_DEEPEST_RECURSION = 100_000
"""Python frames. The limits on nesting and calls keep the compiler far below this."""


def elaborate(
    source: Source, interface: Interface, precision: str | None, reroll: bool = True
) -> Function:
    return Program(source, interface, precision, reroll=reroll).builder.function("main")


def generate(function: Function, target: Target, optimised: bool, device: str = "cpu") -> Layout:
    if device == "cuda":
        return gpu.generate(plan(optimise(function), optimised), target, optimised)
    return cpu.generate(plan(optimise(function), optimised, target.second_cache), target, optimised)


def assemble(layout: Layout, whole_program: bool = False) -> Artifact:
    """A whole program runs once and has the process to itself, so it can compile more quickly."""
    module = layout.module
    parts = [Part(str(runner_module(module.target)), module.target, hasty=False)]
    if whole_program:
        parts = [*split(module, layout.idle_functions(), threads.available()), *parts]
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
    if layout.device:
        artifact.ptx = ptx(layout.device).encode()
    return artifact


def ptx(device: Module) -> str:
    return assembly(str(device), device.target)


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
