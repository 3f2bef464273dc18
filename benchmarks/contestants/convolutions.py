"""Convolutions alone and with both gradients, ours and PyTorch's. Argument: THREADS"""

import json
import sys
import time
import timeit
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import mountain_goat

# The images, the weight, the stride and the groups.
CASES = {
    "3 x 3": ((32, 32, 16, 16), (32, 32, 3, 3), 1, 1),
    "3 x 3, strided": ((32, 16, 32, 32), (32, 16, 3, 3), 2, 1),
    "3 x 3, in 32 groups": ((8, 128, 28, 28), (128, 4, 3, 3), 1, 32),
    "Depthwise 7 x 7": ((8, 96, 56, 56), (96, 1, 7, 7), 1, 96),
    "Depthwise 3 x 3, strided": ((8, 96, 56, 56), (96, 1, 3, 3), 2, 96),
    "Transposed 4 x 4": ((8, 64, 16, 16), (64, 32, 4, 4), 2, 1),
}


def contest(name, images, weight, stride, groups):
    kind, padding = "conv_transpose2d" if "Transposed" in name else "conv2d", (weight[-1] - 1) // 2
    source = f"""
        import nn
        def alone(given) = nn.{kind}(...given, {stride}, {padding}, groups = {groups})
        def whole(given, upstream) = (alone(given), vjp(alone, given)[1](upstream))
    """
    module = mountain_goat.compile(source, precision="f32", threads=torch.get_num_threads())
    given = [torch.randn(x, requires_grad=True) for x in (images, weight)]
    alone = partial(getattr(functional, kind), *given, None, stride, padding, groups=groups)
    upstream = torch.randn_like(alone())
    arrays = [x.detach().numpy() for x in given]
    np.testing.assert_allclose(module.alone(arrays), alone().detach(), atol=1e-3)
    calls = (
        *(partial(module.alone, arrays), torch.no_grad()(alone)),
        partial(module.whole, arrays, upstream.numpy()),
        lambda: torch.autograd.grad(alone(), given, upstream),
    )
    best = np.full(len(calls), np.inf)
    for _ in range(3):
        for i, call in enumerate(calls):
            time.sleep(0.05)  # The other's threads stop spinning.
            best[i] = min(best[i], *timeit.repeat(call, number=1, repeat=6))
    return [name, *best]


torch.set_num_threads(int(sys.argv[1]))
for name, case in CASES.items():
    print(json.dumps(contest(name, *case)), flush=True)
