"""From a module to object code, in parts, since LLVM is most of a cold start.

Kernels that do little work in all skip LLVM's optimising back end, which would take longer than
they run. The others are shared among processes: llvmlite admits one thread at a time.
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
_HASTE = 5
"""How many times quicker the hasty back end is."""


class Part(NamedTuple):
    text: str
    target: Target
    hasty: bool


def split(module: Module, idle: Container[Function], processes: int) -> list[Part]:
    hasty = [function for function in module.functions if function in idle]
    careful = sorted((f for f in module.functions if f not in idle), key=len, reverse=True)
    count = max(1, min(processes, sum(map(len, careful)) // _LINES_PER_PROCESS))
    shares: list[list[Function]] = [[] for _ in range(count)]
    loads = [sum(map(len, hasty)) // _HASTE] + [0] * (count - 1)
    for function in careful:
        lightest = loads.index(min(loads))
        shares[lightest].append(function)
        loads[lightest] += len(function)
    groups = [(hasty, True), *((share, False) for share in shares)]
    return [Part(module.text(each), module.target, haste) for each, haste in groups if each]


def compile_parts(parts: list[Part]) -> list[bytes]:
    """This process takes the hasty parts and the first careful one."""
    careful = [part for part in parts if not part.hasty]
    alone = threading.active_count() == 1  # Another thread might hold a lock that the child needs.
    started = {part: _in_child(part) for part in careful[1:] if alone}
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
