"""A function of the IR, compiled, as a Python callable from arrays to arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mountain_goat.diagnostics import RunError
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Options, new_workspace
from mountain_goat.ir import sizes
from mountain_goat.ir.control_ops import Function, types_of, yielded
from mountain_goat.ir.types import Array, element_of
from mountain_goat.runtime.device import GpuWorkspace
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.native import CpuWorkspace, Native


class NativeFunction:
    """Any number of threads may call it at once: each call takes a workspace that is idle."""

    def __init__(
        self, function: Function, host: Host, options: Options, threads: int | None
    ) -> None:
        self._host, self._threads = host, threads
        symbols = host.symbols()
        block = function.body.block
        self._input_types = [np.dtype(element_of(value)) for value in block.args]
        self._output_types = [
            (tuple(max(0, sizes.evaluate(size, symbols)) for size in shape), np.dtype(element))
            for element, shape in types_of(yielded(block))
        ]
        with pipeline.compiling():
            artifact = pipeline.assemble(
                pipeline.generate(function, options.target, options.optimise, options.device)
            )
        self._native = Native(artifact)
        self._idle: list[CpuWorkspace | GpuWorkspace] = []

    def __call__(self, given: Sequence[Any]) -> list[Array]:
        inputs = list(map(np.ascontiguousarray, given, self._input_types))
        try:
            outputs = [np.empty(*type) for type in self._output_types]
        except (MemoryError, ValueError) as error:
            raise RunError(f"out of memory: {error}") from None
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = new_workspace(self._native, self._host, self._threads)
        workspace.run(inputs + outputs)
        self._idle.append(workspace)
        return outputs
