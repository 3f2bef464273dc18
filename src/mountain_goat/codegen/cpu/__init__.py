"""Kernels for the CPU, in explicit vectors, with the runner and the threads that launch them."""
