"""Kernels for NVIDIA GPUs, written in Triton through a typed builder.

A kernel is `kernel(status, table)`. The grid's first axis splits its work, and the second runs over
a batch of like launches. The table, in device memory, holds all that differs between launches:
addresses, and sizes fixed at start-up. So a CUDA graph never holds an address that may change.

Only `compiling.py` imports Triton.
"""
