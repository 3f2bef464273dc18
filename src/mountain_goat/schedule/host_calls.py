"""Lowering a request to the host, whose operands must be contiguous in memory."""

from __future__ import annotations

from dataclasses import replace

from mountain_goat.abi.requests import Load, ReadBytes, ReadInput, Save
from mountain_goat.formats import BYTE, FORMATS, Format
from mountain_goat.ir import control_ops as control
from mountain_goat.ir.sizes import as_atom, varying_in
from mountain_goat.ir.types import Value, shape_of, type_of
from mountain_goat.schedule.lowering import Lowering
from mountain_goat.schedule.steps import Address, Argument, Bind, Call
from mountain_goat.schedule.views import Buffer, counting


def lower_host_call(lowering: Lowering, op: control.Host) -> None:
    request, results, narrow = op.request, list(op.outputs), lowering.narrow
    input_formats = [""] * len(op.inputs)
    result_formats = {x: type_of(x).format for x in results}
    match request:
        case ReadBytes() | ReadInput():
            result_formats.update(dict.fromkeys(results[:1], BYTE))
        case Save(formats=formats):
            input_formats[len(op.inputs) - len(formats) :] = formats
        case Load(names=names) if used := {n: x for n, x in zip(names, results) if x.first_use}:
            request, results = replace(request, names=tuple(used), formats=()), list(used.values())
    inputs = [_input(lowering, x, FORMATS.get(name)) for x, name in zip(op.inputs, input_formats)]
    outputs = [_argument(x, narrow.allocate(type_of(x), result_formats[x])) for x in results]
    # The host reads each size from a slot, so an expression in sizes that vary needs its own.
    for size in dict.fromkeys(size for each in (*inputs, *outputs) for size in each.shape):
        if varying_in([size]) not in ([], [as_atom(size)]):
            lowering.items.append(Bind(size, lowering.address(counting(offset=size))))
    lowering.items.append(Call(request, inputs, outputs))
    for value, ((buffer, _), _) in zip(results, outputs):
        narrow.interleave(buffer)
        lowering.views[value] = narrow.view_of(value, buffer)


def _input(lowering: Lowering, value: Value, format: Format | None) -> Argument:
    if format is None:
        return Argument(lowering.address(lowering.views[value]), shape_of(value))
    if format.coding:
        return _argument(value, lowering.narrow.packed(value, banded=False))
    return _argument(value, lowering.whole(lowering.views[value], format))


def _argument(value: Value, buffer: Buffer) -> Argument:
    shape, is_quantised = shape_of(value), buffer.format and buffer.format.coding
    return Argument(Address(buffer), (*shape[:-1], buffer.shape[-1]) if is_quantised else shape)
