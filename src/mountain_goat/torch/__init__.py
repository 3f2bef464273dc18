"""The bridge to PyTorch: defs under autograd, a back end for `torch.compile`, and `mgc import`."""

from mountain_goat.diagnostics import extra

extra("torch", "torch")
