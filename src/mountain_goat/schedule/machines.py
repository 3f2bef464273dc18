"""What the scheduler knows of the machine that it plans for."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

WORTH_SHARING = 20_000
"""Cycles. Handing smaller work to another core costs more than it saves."""


class Cpu(NamedTuple):
    cache: int
    """The bytes of a core's second-level cache."""


class Gpu(NamedTuple):
    """A plan depends only on the first three, so all chips of one capability give the same bits."""

    capability: int
    processors: int
    shared_bytes: int
    """The most shared memory that one program may have."""
    bandwidth: float
    """Bytes a second. This and the rest are NVIDIA's published peaks, and serve only estimates."""
    tensor_flops: float
    """In bf16, summed in f32."""
    flops: float


Machine: TypeAlias = Cpu | Gpu

CHIPS = {
    "a100": Gpu(80, 108, 163 << 10, 2.0e12, 312e12, 19.5e12),
    "rtx3090": Gpu(86, 82, 99 << 10, 0.94e12, 71e12, 35.6e12),
    "rtx4090": Gpu(89, 128, 99 << 10, 1.0e12, 165e12, 82.6e12),
    "h100": Gpu(90, 132, 227 << 10, 3.35e12, 989e12, 67e12),
    "b200": Gpu(100, 148, 227 << 10, 8.0e12, 2250e12, 75e12),
    "rtx5090": Gpu(120, 170, 99 << 10, 1.8e12, 210e12, 105e12),
}
OLDEST_CAPABILITY = min(chip.capability for chip in CHIPS.values())


def chip_of(capability: int, shared_bytes: int) -> Gpu:
    """A chip that is not listed is planned for as the nearest older one."""
    elder = max(chip for chip in CHIPS.values() if chip.capability <= capability)
    return elder._replace(capability=capability, shared_bytes=shared_bytes)
