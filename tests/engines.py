"""Every way to run a whole program, in this process."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from pathlib import Path
from types import MappingProxyType
from typing import Any
from unittest import mock

import numpy as np
import pytest

from mountain_goat.abi import requests
from mountain_goat.abi.settings import Scalar
from mountain_goat.codegen.target import Target, host
from mountain_goat.diagnostics import MountainGoatError, Source
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Options, compile_program, new_workspace
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.interpreter import Interpreter
from mountain_goat.runtime import formatting
from mountain_goat.runtime.console import Console
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.native import CpuWorkspace, Native
from mountain_goat.schedule import tiling
from mountain_goat.syntax.sources import read_source, source_from_text
from mountain_goat.transforms.passes import optimise
from tests.gpu import stand_in

ENGINES = ("interpreter", "O0", "optimised")
NARROW_ENGINES = ("avx2", "sse")
"""Optimised, with the vectors and registers of an older CPU."""
ALL_ENGINES = (*ENGINES, *NARROW_ENGINES, "threaded")
"""`threaded` is `optimised` on three threads. The others here use one."""
WIDE_ENGINE = "wide"
"""`threaded`, planned for AVX-512's vectors and registers, in the instructions this CPU has."""

TILED_ENGINE = "tiled"
"""`threaded`, with kernels run block by block wherever that is sound, whether or not it pays."""

GPU_ENGINES = ("cuda", "cuda-O0")
"""On hardware if there is any, and else in Triton's interpreter."""

Settings = Mapping[str, Scalar]
_NO_SETTINGS: Settings = MappingProxyType({})
_OLDER_CPUS = {"avx2": ("x86-64-v3", ("avx2", "fma", "bmi2")), "sse": ("x86-64-v2", ("sse4.2",))}


def run(
    program: str | Path, engine: str, settings: Settings = _NO_SETTINGS, as_json: bool = True
) -> str:
    """What the program prints. An error comes through, with the output so far as `.output`.

    `program` is source text, or a file: a `Path`, or one word that ends in `.mg`.
    """
    console = _Transcript(as_json)
    try:
        _execute(program, engine, settings, None, lambda interface: Host(interface, console))
    except MountainGoatError as error:
        error.output = "".join(console.pieces)
        raise
    return "".join(console.pieces)


def printed(
    program: str | Path, engine: str, settings: Settings = _NO_SETTINGS, threads: int | None = None
) -> list[Any]:
    """The values that the program prints, as arrays, and dicts and lists of them."""
    values: list[Any] = []
    _execute(program, engine, settings, threads, lambda interface: _Collector(interface, values))
    return values


def is_available(engine: str) -> bool:
    return engine not in _OLDER_CPUS or all(map(host().has, _OLDER_CPUS[engine][1]))


class _Transcript(Console):
    def __init__(self, as_json: bool) -> None:
        super().__init__(as_json)
        self.pieces: list[str] = []

    def write(self, text: str) -> None:
        self.pieces.append(text)


class _Collector(Host):
    def __init__(self, interface: Interface, values: list[Any]) -> None:
        super().__init__(interface, Console())
        self.values = values

    def serve(self, request: requests.Request, operands: Sequence[np.ndarray]) -> None:
        if not isinstance(request, requests.Print):
            return super().serve(request, operands)
        copies = [np.array(operand) for operand in operands]
        self.values.append(formatting.assemble(request.value, copies, self.sources))


def _execute(
    program: str | Path,
    engine: str,
    settings: Settings,
    threads: int | None,
    host_for: Callable[[Interface], Host],
) -> None:
    if engine in GPU_ENGINES:
        pytest.importorskip("triton")
        stand_in.installed()
        options = Options(settings, optimise=engine == "cuda", device="cuda")
        compiled = compile_program(_source(program), options)
        return new_workspace(Native(compiled.artifact), host_for(compiled.interface), None).run()
    if engine not in (*ALL_ENGINES, WIDE_ENGINE, TILED_ENGINE):
        raise ValueError(f"no engine is called {engine!r}")
    if not is_available(engine):
        pytest.skip(f"this CPU cannot run {engine} code")
    source = _source(program)
    if engine == "interpreter":
        return _interpret(source, Interface(settings), host_for)
    target = host()._replace(vector_bytes=64, registers=32) if engine == WIDE_ENGINE else host()
    if engine in _OLDER_CPUS:
        target = Target.of(target.triple, _OLDER_CPUS[engine][0])
    if engine == TILED_ENGINE:
        target = target._replace(second_cache=64 << 10)
    with _eager_tiling() if engine == TILED_ENGINE else nullcontext():
        compiled = compile_program(source, Options(settings, None, engine != "O0", target))
    server = host_for(compiled.interface)
    threads = threads or (3 if engine in ("threaded", WIDE_ENGINE, TILED_ENGINE) else 1)
    CpuWorkspace(Native(compiled.artifact), server, server.symbols(), threads).run()


@contextmanager
def _eager_tiling():
    def counts(first, _):
        extents = [n for n in first.kernel.shape if isinstance(n, int)]
        return [n for n in (*accumulate(extents, operator.mul), 2, 3, 4, 5) if 1 < n <= 300]

    with (
        mock.patch.object(tiling, "_counts", counts),
        mock.patch.object(tiling._Run, "_gain_of", lambda *_: 10**6),
    ):
        yield


def _interpret(source: Source, interface: Interface, host_for: Callable[[Interface], Host]) -> None:
    with pipeline.compiling():
        function = pipeline.elaborate(source, interface, None)
        function.verify()
        function = optimise(function)
        function.verify()
    host = host_for(interface)
    Interpreter(host.symbols(), host.serve).call(function)


def _source(program: str | Path) -> Source:
    if isinstance(program, Path) or (program.endswith(".mg") and len(program.split()) == 1):
        return read_source(str(program))
    return source_from_text(program, "test.mg")
