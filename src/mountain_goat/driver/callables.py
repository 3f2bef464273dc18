"""A function of the IR, compiled, as a Python callable from arrays to arrays."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from mountain_goat.codegen.indices import round_up
from mountain_goat.diagnostics import RunError
from mountain_goat.driver import pipeline
from mountain_goat.driver.cuda_arrays import conformed
from mountain_goat.driver.programs import Options, new_workspace
from mountain_goat.driver.recycling import ArraySpec, Recycler
from mountain_goat.formats import dtype_of
from mountain_goat.ir import sizes
from mountain_goat.ir.cloning import binders, varying_sizes
from mountain_goat.ir.control_ops import Function, yielded
from mountain_goat.ir.sizes import Provenance, Size, varying_in
from mountain_goat.ir.types import Array, Type, shape_of
from mountain_goat.runtime.device import GpuWorkspace
from mountain_goat.runtime.dlpack import CudaArray
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.memory import Resident, pages
from mountain_goat.runtime.native import CpuWorkspace, Native
from mountain_goat.schedule.arena import ALIGNMENT
from mountain_goat.schedule.narrow import band_for, grid_of


class NativeFunction:
    """Any number of threads may call it at once: each call takes a workspace that is idle.

    A narrow tensor is an array of `formats.dtype_of`, a quantised one in rows of blocks."""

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
        """Each size symbol that a call's arguments bind, with the argument and the axis."""
        # The sizes that vary come back as further results, to say how much of the others is filled.
        results, ending = yielded(block), block.last_op
        self._varying = varying_sizes(value for value in results if shape_of(value))
        assert ending
        ending.operands = results + [binders(block)[size].result for size in self._varying]
        self._in_place = function.in_place
        self._band = band_for(options.chip is None, options.optimise)
        self._types = function.returned_types[len(self._in_place) :]
        self._specs = [] if self._axes else self._result_specs(self._symbols)
        with pipeline.compiling():
            artifact = pipeline.assemble(
                pipeline.generate(function, options.target, options.optimise, options.chip)
            )
        self._native = Native(artifact)
        self._dense: Callable[..., Any] = _dense if artifact.gpu else np.asanyarray
        self._recycler = Recycler() if options.recycles else None
        self._idle: list[CpuWorkspace | GpuWorkspace] = []

    def __call__(
        self, given: Sequence[Any], on_gpu: bool = False, is_kept: bool = False
    ) -> list[Any]:
        """With `on_gpu`, the results stay there. What changes in place must be dense already."""
        inputs: list[Any] = list(map(self._dense, given, self._input_types, repeat("C")))
        symbols = self._symbols
        if self._axes:
            symbols = symbols | {name: inputs[i].shape[axis] for name, i, axis in self._axes}
        try:
            outputs = self._allocate(self._specs or self._result_specs(symbols), on_gpu, is_kept)
        except (MemoryError, OSError, OverflowError, ValueError) as error:
            raise RunError(f"out of memory: {error}") from None
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = new_workspace(self._native, self._host, self._threads, symbols)
        if self._axes:
            workspace = workspace.resize(symbols)
        if self._in_place:
            inputs += [inputs[index] for index in self._in_place]
        workspace.run(inputs + outputs)
        self._idle.append(workspace)
        return self._trimmed(outputs, symbols) if self._varying else outputs

    def _allocate(self, specs: list[ArraySpec], on_gpu: bool, is_kept: bool) -> list[Any]:
        if on_gpu:
            return [CudaArray.empty(*x) for x in specs]
        if is_kept:
            return _allocate_together(specs)
        return self._recycler.arrays(specs) if self._recycler else [np.empty(*x) for x in specs]

    def repeating(self, given: list[Any], changing: range) -> Callable[..., list[Any]]:
        """Run it, and give a callable for one thread to run it again, with other dense arrays at
        the positions `changing`. For the CPU, and for results whose sizes do not vary."""
        inputs: list[Any] = list(map(self._dense, given, self._input_types, repeat("C")))
        self(inputs)
        workspace, first = self._idle.pop(), len(inputs) + len(self._in_place)
        positions = [*changing, *range(first, first + len(self._types))]
        assert isinstance(workspace, CpuWorkspace) and not self._varying

        def again(*arrays: Array) -> list[Any]:
            inputs[changing.start : changing.stop] = arrays
            symbols = self._symbols | {name: inputs[i].shape[axis] for name, i, axis in self._axes}
            outputs = [np.empty(*x) for x in self._result_specs(symbols)]
            workspace.resize(symbols).run([*arrays, *outputs], positions)
            return outputs

        return again

    def _result_specs(self, symbols: Mapping[str, int]) -> list[ArraySpec]:
        def spec(type: Type) -> ArraySpec:
            format, shape = type.format, type.shape
            if format and format.coding:
                shape = grid_of(type, format._replace(band=self._band))
            dtype = dtype_of(format.name if format else type.element)
            return _evaluated(map(sizes.bound_of, shape), symbols), dtype

        return list(map(spec, self._types))

    def _trimmed(self, outputs: list[Any], symbols: Mapping[str, int]) -> list[Any]:
        count = len(outputs) - len(self._varying)
        symbols = {**symbols, **dict(zip(map(str, self._varying), map(int, outputs[count:])))}
        shapes = [_evaluated(shape, symbols) for _, shape, _ in self._types[:count]]
        are_cut = (bool(varying_in(type.shape)) for type in self._types)
        return [
            _first(x, shape) if is_cut else x for x, shape, is_cut in zip(outputs, shapes, are_cut)
        ]


def _allocate_together(specs: Sequence[ArraySpec]) -> list[Array]:
    """Allocate these arrays in one run of huge pages, as a whole program's weights are."""
    lengths = (round_up(math.prod(shape) * dtype.itemsize, ALIGNMENT) for shape, dtype in specs)
    starts = list(accumulate(lengths, initial=0))
    memory = pages(starts[-1])
    arrays = [Resident(shape, dtype, memory, start) for (shape, dtype), start in zip(specs, starts)]
    for array in arrays:
        array.address = array.ctypes.data
    return [*arrays]


def _dense(array: Any, dtype: np.dtype[Any] | None, order: Any) -> Array | CudaArray:
    if isinstance(array, CudaArray):
        return conformed(array, array.dtype if dtype is None else dtype)
    return np.asarray(array, dtype, order)


def _first(array: Array | CudaArray, shape: tuple[int, ...]) -> Array | CudaArray:
    if isinstance(array, CudaArray):
        return replace(array, shape=shape)
    return array.ravel()[: math.prod(shape)].reshape(shape).copy()


def _evaluated(shape: Iterable[Size], symbols: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(max(0, sizes.evaluate(size, symbols)) for size in shape)
