"""Kernels for NVIDIA GPUs, written in Triton through a typed builder.

A kernel is `kernel(status, table)`. The grid's first axis shares out its work, and the second has a
row for each member of a batch. The table in device memory holds all that differs between launches:
addresses, and sizes that are fixed at start-up. So a graph never holds an address that may change.

Only `compiling.py` imports Triton.
"""
