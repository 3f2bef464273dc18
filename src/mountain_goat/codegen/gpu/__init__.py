"""The second kernel emitter: the same plan and the same scalar rules, for NVIDIA GPUs.

A kernel is `void kernel(frame, words)`, run on a one-dimensional grid whose blocks are its units.
The frame and the step table are copies in device memory, so a launch's parameters never change and
it can be replayed in a graph. No kernel uses atomics, so results repeat from run to run.
"""
