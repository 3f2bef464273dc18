"""A function of the IR, compiled, as a Python callable from arrays to arrays."""

from collections.abc import Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np

from mountain_goat import pipeline
from mountain_goat.diagnostics import RunError
from mountain_goat.ir import sizes
from mountain_goat.ir.control_ops import Function, types_of, yielded
from mountain_goat.ir.types import Array, element_of
from mountain_goat.programs import Options
from mountain_goat.runtime import threads as thread_pools
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.native import Frame, Native


class NativeFunction:
    """Any number of threads may call it at once: each call takes a frame that is idle."""

    def __init__(
        self, function: Function, host: Host, options: Options, threads: int | None
    ) -> None:
        self._host, self._threads = host, threads or thread_pools.available()
        self._symbols = symbols = host.symbols()
        block = function.body.block
        self._input_types = [np.dtype(element_of(value)) for value in block.args]
        self._output_types = [
            (tuple(max(0, sizes.evaluate(size, symbols)) for size in shape), np.dtype(element))
            for element, shape in types_of(yielded(block))
        ]
        with pipeline.compiling():
            artifact = pipeline.assemble(
                pipeline.generate(function, options.machine, options.optimise)
            )
        self._native = Native(artifact)
        self._slots = [*artifact.inputs, *artifact.outputs]
        self._idle: list[Frame] = []

    def __call__(self, given: Sequence[Any]) -> list[Array]:
        inputs = list(map(np.ascontiguousarray, given, self._input_types))
        try:
            outputs = [np.empty(*type) for type in self._output_types]
        except (MemoryError, ValueError) as error:
            raise RunError(f"out of memory: {error}") from None
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(self._native, self._host, self._symbols, self._threads)
        slots = frame.slots
        for slot, array in zip(self._slots, inputs + outputs):
            try:
                slots[slot] = addressof(c_char.from_buffer(array.data))
            except (TypeError, ValueError):  # Read-only or empty. This way is several times slower.
                slots[slot] = array.ctypes.data
        frame.run()
        self._idle.append(frame)
        return outputs
