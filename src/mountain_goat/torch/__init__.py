"""The bridge to PyTorch: defs under autograd, a back end for `torch.compile`, and `mgc import`."""

from mountain_goat.diagnostics import extra

extra("torch", "torch")

from mountain_goat.torch.autograd import function  # noqa: E402

__all__ = ["function"]
