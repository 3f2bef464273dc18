"""LLVM's types, and how it spells constants of them."""

from __future__ import annotations

import struct
from typing import NamedTuple

_BITS = {"float": 32, "double": 64, "bfloat": 16, "half": 16, "i64": 64, "ptr": 64}


class LlvmType(NamedTuple):
    """A scalar type, or a vector of them."""

    scalar: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def is_real(self) -> bool:
        return self.scalar in ("float", "double")

    @property
    def bits(self) -> int:
        return _BITS.get(self.scalar) or int(self.scalar[1:])

    @property
    def suffix(self) -> str:
        """The type as it appears in an intrinsic's name, such as `v8f32`."""
        name = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.scalar, self.scalar)
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def of(self, scalar: str) -> LlvmType:
        return LlvmType(scalar, self.lanes)

    def times(self, lanes: int) -> LlvmType:
        return LlvmType(self.scalar, lanes)

    def literal(self, number: float) -> str:
        if self.is_real:
            if self.scalar == "float":
                [number] = struct.unpack("f", struct.pack("f", number))
            text = "0x" + struct.pack(">d", number).hex()
        elif self.scalar == "ptr":
            text = "null"
        else:
            half = 1 << self.bits - 1
            text = str((int(number) + half) % (2 * half) - half)
        return text if self.lanes == 1 else f"splat ({self.scalar} {text})"


I1, I8, I16, I32, I64, PTR = map(LlvmType, ("i1", "i8", "i16", "i32", "i64", "ptr"))
FLOAT, DOUBLE = LlvmType("float"), LlvmType("double")
