"""What PyTorch's contestants on a GPU share. With REHEARSE set, the CPU takes the GPU's place."""

import json
import os
import sys
from collections.abc import Callable

import torch

REHEARSING = bool(os.environ.get("REHEARSE"))
DEVICE = "cpu" if REHEARSING else "cuda"
WARM_UP = 3
"""Calls before a capture, in which kernels are compiled and an optimiser makes its state."""


def say(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def await_turn() -> None:
    """Others need the GPU's memory in the meantime."""
    if not REHEARSING:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    say(ready=True)
    if not sys.stdin.readline():
        sys.exit("nobody is timing this")


def use_side_stream() -> None:
    """The default stream cannot be captured. Autograd remembers the stream of a weight's first use,
    so all the work goes into one other."""
    if not REHEARSING:
        torch.cuda.set_stream(torch.cuda.Stream())


def captured(work: Callable) -> Callable:
    """`work` as one CUDA graph. Capturing does not run it."""
    if REHEARSING:
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        result = work()

    def replay():
        graph.replay()
        return result

    return replay
