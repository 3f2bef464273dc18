"""Compiling a module to object code in parallel parts, since LLVM is most of a cold start.

Cold kernels, which do little work in all, use LLVM's fast instruction selector: optimising them
would take longer than they run. Hot ones go to forked processes, as llvmlite has a global lock.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Container
from functools import partial
from typing import NamedTuple

from mountain_goat.codegen.builder import Function, Module
from mountain_goat.codegen.machine import object_code
from mountain_goat.codegen.target import Target

_LINES_PER_PROCESS = 1500
_FAST_COMPILE_SPEEDUP = 5


class Part(NamedTuple):
    text: str
    target: Target
    fast_compile: bool


def split(module: Module, cold: Container[Function], processes: int) -> list[Part]:
    """One part for the cold functions, and the hot ones balanced by length over the processes."""
    fast = [function for function in module.functions if function in cold]
    hot = sorted((f for f in module.functions if f not in cold), key=len, reverse=True)
    count = max(1, min(processes, sum(map(len, hot)) // _LINES_PER_PROCESS))
    shares: list[list[Function]] = [[] for _ in range(count)]
    loads = [sum(map(len, fast)) // _FAST_COMPILE_SPEEDUP] + [0] * (count - 1)
    for function in hot:
        lightest = loads.index(min(loads))
        shares[lightest].append(function)
        loads[lightest] += len(function)
    return [Part(module.text(x), module.target, x is fast) for x in (fast, *shares) if x]


def compile_parts(parts: list[Part]) -> list[bytes]:
    """The object code of each part. Every optimised part but the first goes to a child process,
    while this one compiles the rest."""
    optimised = [part for part in parts if not part.fast_compile]
    alone = threading.active_count() == 1  # Another thread might hold a lock that the child needs.
    started = {part: _in_child(part) for part in optimised[1:] if alone}
    done = {part: object_code(*part) for part in parts if part not in started}
    done.update((part, result()) for part, result in started.items())
    return [done[part] for part in parts]


def _in_child(part: Part) -> Callable[[], bytes]:
    """Start compiling. If the child fails in any way, this process does the work instead."""
    here = partial(object_code, *part)
    reading, writing = os.pipe()
    try:
        child = os.fork()
    except OSError:
        child = None
    if child == 0:
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pipe.write(here())
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)

    def result() -> bytes:
        with open(reading, "rb") as pipe:
            code = pipe.read()
        return code if child and os.waitpid(child, 0)[1] == 0 else here()

    return result
