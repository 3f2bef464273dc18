"""PyTorch's tensors as a def's arguments, and its results as tensors, in the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from mountain_goat.formats import BF16, dtype_of


def lent(x: torch.Tensor) -> Any:
    """A def takes any tensor, but NumPy's arrays more quickly."""
    return x.numpy(force=True) if x.is_cpu and x.dtype != torch.bfloat16 else x.detach()


def stored(x: torch.Tensor) -> Any:
    """A dense array, as the writers of files take it."""
    if (x := x.contiguous()).dtype == torch.bfloat16:
        return x.view(torch.int16).numpy(force=True).view(dtype_of(BF16.name))
    return x.numpy(force=True)


def as_tensor(x: Any, device: torch.device) -> torch.Tensor:
    if hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray):
        return torch.from_dlpack(x)
    tensor = torch.from_numpy(np.asarray(x))
    return tensor if device.type == "cpu" else tensor.to(device)
