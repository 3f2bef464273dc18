"""Letting kernels that differ only in a few numbers be one kernel, which reads those from memory.

Triton takes long to compile each kernel, and only launches of one kernel can be batched. So a flat
kernel's length becomes a size that varies, and a large int that is only added, such as the place in
the random stream, becomes an operand.
"""

from __future__ import annotations

import numpy as np

from mountain_goat.ir.sizes import Size, varying
from mountain_goat.ir.types import INT
from mountain_goat.schedule.kernels import Access, Apply, Form, Immediate, Kernel, Read
from mountain_goat.schedule.steps import Address, Launch
from mountain_goat.schedule.views import Buffer, Storage

_MULTIPLE = 16
"""Lengths are counted in these, so that Triton knows that it may load vectors."""
_BOUNDS = 1 << 16, 1 << 28
_LARGE_INT = 1 << 10
_NUMBER = -1
"""The number of the length's size symbol, which no symbol of the program uses."""


def shareable(launch: Launch) -> tuple[Kernel, list[Address], dict[Size, Address]]:
    """The generalised kernel, its operands, and the address of each size that it gained."""
    kernel, operands = _with_ints_lifted(launch.kernel, list(launch.operands))
    length, *rest = kernel.shape
    if not (_is_flat(kernel) and isinstance(length, int) and length % _MULTIPLE == 0):
        return kernel, operands, {}
    if (bound := next((n for n in _BOUNDS if length <= n), None)) is None:
        return kernel, operands, {}
    size = varying(_NUMBER, bound // _MULTIPLE)
    shared = kernel._replace(shape=(size * _MULTIPLE, *rest))
    return shared, operands, {size: _constant(np.int64(length // _MULTIPLE).tobytes())}


def _constant(bits: bytes) -> Address:
    return Address(Buffer(INT, (), None, Storage.CONSTANT, bits))


def _is_flat(kernel: Kernel) -> bool:
    if kernel.form is Form.COLUMNS:
        return kernel.shape[1:] == (1,) and kernel.parts > 1
    by_row = kernel.reduces or not all(map(kernel.is_along_row, kernel.stores))
    return kernel.form is Form.ROWS and len(kernel.shape) == 1 and not by_row


def _with_ints_lifted(kernel: Kernel, operands: list[Address]) -> tuple[Kernel, list[Address]]:
    body, accesses, strides = list(kernel.body), list(kernel.accesses), list(kernel.strides)
    for index, each in enumerate(body):
        if isinstance(each, Immediate) and each.element is INT:
            users = (user for user in body if index in user.arguments)
            is_large = np.frombuffer(each.bits, INT).item() >= _LARGE_INT
            if is_large and all(isinstance(x, Apply) and x.primitive == "add" for x in users):
                body[index] = Read(INT, len(accesses))
                accesses.append(Access(len(operands), INT, 0, ()))
                strides.append((0,) * len(kernel.shape))
                operands.append(_constant(each.bits))
    lifted = kernel._replace(body=tuple(body), accesses=tuple(accesses), strides=tuple(strides))
    return lifted, operands
