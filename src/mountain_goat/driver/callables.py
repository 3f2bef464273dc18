"""A function of the IR, compiled, as a Python callable from arrays to arrays."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mountain_goat.diagnostics import RunError
from mountain_goat.driver import pipeline
from mountain_goat.driver.cuda_arrays import conformed
from mountain_goat.driver.programs import Options, new_workspace
from mountain_goat.ir import sizes
from mountain_goat.ir.cloning import binders, varying_sizes
from mountain_goat.ir.control_ops import Function, types_of, yielded
from mountain_goat.ir.sizes import Provenance, Size
from mountain_goat.ir.types import Array, shape_of
from mountain_goat.runtime.device import GpuWorkspace
from mountain_goat.runtime.dlpack import CudaArray
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.native import CpuWorkspace, Native


class NativeFunction:
    """Any number of threads may call it at once: each call takes a workspace that is idle."""

    def __init__(
        self, function: Function, host: Host, options: Options, threads: int | None
    ) -> None:
        self._host, self._threads = host, threads
        self._symbols = host.symbols()
        block = function.body.block
        self._input_types = [
            None if type.narrow else np.dtype(type.element) for type in function.argument_types
        ]
        self._axes = [
            (atom.text, index, axis)
            for index, value in enumerate(block.args)
            for axis, atom in enumerate(map(sizes.as_atom, shape_of(value)))
            if atom and atom.provenance is Provenance.STARTUP and atom.text not in self._symbols
        ]
        """The sizes that each call's arguments give."""
        # The sizes that vary come back as further results, to say how much of the others is filled.
        results, ending = yielded(block), block.last_op
        self._varying = varying_sizes(value for value in results if shape_of(value))
        assert ending
        ending.operands = results + [binders(block)[size].result for size in self._varying]
        self._types = types_of(yielded(block))
        self._room = [] if self._axes else self._sized(self._symbols)
        with pipeline.compiling():
            artifact = pipeline.assemble(
                pipeline.generate(function, options.target, options.optimise, options.chip)
            )
        self._native = Native(artifact)
        self._idle: list[CpuWorkspace | GpuWorkspace] = []

    def __call__(self, given: Sequence[Any], on_gpu: bool = False) -> list[Any]:
        """With `on_gpu`, the results stay there."""
        dense: Callable[..., Any] = _dense if self._native.artifact.gpu else np.ascontiguousarray
        empty: Callable[..., Any] = CudaArray.empty if on_gpu else np.empty
        inputs = list(map(dense, given, self._input_types))
        symbols = self._symbols
        if self._axes:
            symbols = symbols | {name: inputs[i].shape[axis] for name, i, axis in self._axes}
        try:
            outputs = [empty(*type) for type in self._room or self._sized(symbols)]
        except (MemoryError, ValueError) as error:
            raise RunError(f"out of memory: {error}") from None
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = new_workspace(self._native, self._host, self._threads, symbols)
        if self._axes:
            workspace = workspace.resize(symbols)
        workspace.run(inputs + outputs)
        self._idle.append(workspace)
        return self._trimmed(outputs, symbols) if self._varying else outputs

    def _sized(self, symbols: Mapping[str, int]) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        return [
            (_evaluated(map(sizes.bound_of, shape), symbols), np.dtype(element))
            for element, shape, _ in self._types
        ]

    def _trimmed(self, outputs: list[Any], symbols: Mapping[str, int]) -> list[Any]:
        count = len(outputs) - len(self._varying)
        symbols = {**symbols, **dict(zip(map(str, self._varying), map(int, outputs[count:])))}
        shapes = [_evaluated(shape, symbols) for _, shape, _ in self._types[:count]]
        return list(map(_first, outputs, shapes))


def _dense(array: Any, dtype: np.dtype[Any] | None) -> Array | CudaArray:
    if isinstance(array, CudaArray):
        return conformed(array, array.dtype if dtype is None else dtype)
    return np.ascontiguousarray(array, dtype)


def _first(array: Array | CudaArray, shape: tuple[int, ...]) -> Array | CudaArray:
    if isinstance(array, CudaArray):
        return replace(array, shape=shape)
    return array.ravel()[: math.prod(shape)].reshape(shape).copy()


def _evaluated(shape: Iterable[Size], symbols: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(max(0, sizes.evaluate(size, symbols)) for size in shape)
