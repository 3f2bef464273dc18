"""Runs a generated program as Python on NumPy.

The interpreter shares the front end and the builder's simplifications with the back ends. This
shares nothing with them but the hash behind the random stream.
"""

import math
import re

import numpy as np

from mountain_goat.ir.elementwise import PRIMITIVES

_REWRITES = (
    (r"^(precision|def along).*", ""),
    (r"^( *)(let|var|param|const) ", r"\1"),
    (r"^( *)print (.*)", r"\1show(\2)"),
    (r"^( *)(\S.*) ([-+])= (.*)", r"\1\2 = \2 \3 (\4)"),
    (r"^( *)(\w+)(\[.*\]) = (.*)", r"\1_ = \2.copy(); _\3 = \4; \2 = _"),
    (r"^( *)\} else", r"\1else"),
    (r"^( *)(.*) \{$", r"\1\2:\n\1  pass"),
    (r"^ *\}$", ""),
)


def printed(source: str) -> list:
    """What the program prints, in f64. A gradient, which NumPy cannot give, is None."""
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source, flags=re.MULTILINE)
    shown, stream = [], _Stream()
    exec(
        source,
        {**_FUNCTIONS, "show": shown.append, "random_int": stream.draw, "along": stream.along},
    )
    return shown


class _Stream:
    drawn = 0

    def draw(self, limit, *shape):
        counters = self.drawn + np.arange(math.prod(shape))
        self.drawn += counters.size
        return (PRIMITIVES["mix"].meaning(0, counters).astype(np.int64) % limit).reshape(shape)

    def along(self, function, x, direction):
        """The derivative in one direction, by central differences that all see the same draws."""
        start, step, total = self.drawn, 1e-5, 0
        for offset, weight in ((-2, 1), (-1, -8), (1, 8), (2, -1)):
            self.drawn = start
            total += weight * function(x + offset * step * direction)
        return total / (12 * step)


def _reduction(function):
    return lambda x, axis=None, keep=False: function(x, axis=axis, keepdims=keep)


_SAME = "maximum minimum where tanh sin cos exp log log1p sqrt abs floor round cumsum sort arange"
_FUNCTIONS = {
    **{name: getattr(np, name) for name in _SAME.split()},
    **{
        name: _reduction(getattr(np, name))
        for name in ("sum", "mean", "max", "min", "argmax", "any", "all")
    },
    "true": True,
    "none": None,
    "value_and_grad": lambda f: lambda x: [f(x), None],
    "tensor": lambda x: np.asarray(x, np.float64),
    "int": lambda x: np.asarray(x).astype(np.int64),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "argsort": lambda x, axis: np.argsort(x, axis, stable=True),
    "windows": lambda x, length, axis, step, apart: np.lib.stride_tricks.sliding_window_view(
        x, (length - 1) * apart + 1, axis
    )[(*[slice(None)] * axis, slice(None, None, step), ..., slice(None, None, apart))],
    "concat": np.concatenate,
    "full": lambda value, *shape: np.full(shape, value),
    "reshape": lambda x, *shape: x.reshape(shape),
    "permute": lambda x, *axes: x.transpose(axes),
    "transpose": lambda x: x.swapaxes(-1, -2),
}
