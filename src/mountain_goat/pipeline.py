"""The compiler's stages, in order."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mountain_goat.codegen.artifact import Artifact
from mountain_goat.codegen.builder import Module
from mountain_goat.codegen.generate import Generator
from mountain_goat.codegen.machine import Machine, object_code
from mountain_goat.codegen.runner import runner_module
from mountain_goat.diagnostics import Source
from mountain_goat.elaborate.program import Program
from mountain_goat.interface import Interface
from mountain_goat.ir.control_ops import Function
from mountain_goat.runtime import cache
from mountain_goat.schedule.planning import plan
from mountain_goat.transforms.passes import optimise

_DEEPEST_RECURSION = 100_000
"""Python frames. The limits on nesting and calls keep the compiler far below this."""


def elaborate(source: Source, interface: Interface, precision: str | None) -> Function:
    return Program(source, interface, precision).builder.function("main")


def generate(function: Function, machine: Machine, optimised: bool) -> Generator:
    return Generator(plan(optimise(function), optimised), machine, optimised)


def assemble(generator: Generator) -> Artifact:
    modules = runner_module(generator.module.machine), generator.module
    return generator.artifact([_object_code(module) for module in modules])


def _object_code(module: Module) -> bytes:
    """Cached by itself too, since many edits to a program leave its kernels as they were."""
    text = str(module)
    key = cache.key(module.machine, text)
    code: bytes | None = cache.fetch(key)
    if code is None:
        code = object_code(text, module.machine)
        cache.keep(key, code)
    return code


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
