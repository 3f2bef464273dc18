"""The inputs of the two experiments in IR Forge, chapters 30 and 36: data, positions, weights.

Everything comes from one linear congruential stream, so the order of the draws matters.
"""

import itertools
import math

import numpy as np

MODULUS = 2**31


class Stream:
    """The book's random numbers, in [0, 1)."""

    def __init__(self, seed: int) -> None:
        self.state = seed

    def draw(self, *shape: int) -> np.ndarray:
        numbers = np.empty(math.prod(shape))
        for index in range(numbers.size):
            self.state = (1103515245 * self.state + 12345) % MODULUS
            numbers[index] = self.state / MODULUS
        return numbers.reshape(shape)

    def weights(self, rows: int, columns: int, span: float) -> np.ndarray:
        """A matrix within `span` of zero, to two decimals."""
        return np.round((self.draw(rows, columns) - 0.5) * 2 * span, 2)

    def gain(self, width: int) -> np.ndarray:
        """A row within 0.1 of one, to two decimals."""
        return np.round(1 + 0.2 * (self.draw(1, width) - 0.5), 2)


def positions(length: int, width: int, base: float) -> np.ndarray:
    """Sines in the even columns and cosines in the odd ones, to four decimals."""
    column = np.arange(width)
    angle = np.arange(length)[:, None] / base ** ((column - column % 2) / width)
    return np.round(np.where(column % 2 == 0, np.sin(angle), np.cos(angle)), 4)


def sequences() -> np.ndarray:
    """All 64 sequences `a b c a b c a` over four tokens, in lexicographic order."""
    triples = np.array(list(itertools.product(range(4), repeat=3)))
    return triples[:, np.arange(7) % 3]


def shuffled_sequences() -> np.ndarray:
    """The same in the book's order: it trains on the first 16 and holds out the next 16."""
    return sequences()[np.argsort(Stream(5).draw(64))]


def forward_weights() -> dict[str, np.ndarray]:
    """Chapter 30's matrices, in the order of drawing."""
    stream = Stream(1)
    weights = {"embed": stream.weights(5, 4, 1.0), "unembed": stream.weights(4, 5, 0.8)}

    def add_norm(name: str) -> None:
        weights[f"{name}_gain"] = stream.gain(4)
        weights[f"{name}_shift"] = stream.weights(1, 4, 0.1)

    add_norm("final")
    for block in ("block1", "block2"):
        add_norm(f"{block}_attend")
        weights |= _heads(stream, block, width=4, span=0.8)
        add_norm(f"{block}_feed")
        weights[f"{block}_up"] = stream.weights(4, 8, 0.8)
        weights[f"{block}_up_bias"] = stream.weights(1, 8, 0.1)
        weights[f"{block}_down"] = stream.weights(8, 4, 0.8)
        weights[f"{block}_down_bias"] = stream.weights(1, 4, 0.1)
    return weights


def training_weights() -> dict[str, np.ndarray]:
    """The 36 matrices that chapter 36 starts from."""
    stream = Stream(1)
    weights = {"embed": stream.weights(4, 8, 1.0)}

    def add_norm(name: str) -> None:
        weights[f"{name}_gain"] = np.ones((1, 8))
        weights[f"{name}_shift"] = np.zeros((1, 8))

    for block in ("block1", "block2"):
        add_norm(f"{block}_attend")
        weights |= _heads(stream, block, width=8, span=0.3)
        add_norm(f"{block}_feed")
        weights[f"{block}_up"] = stream.weights(8, 16, 0.3)
        weights[f"{block}_up_bias"] = np.zeros((1, 16))
        weights[f"{block}_down"] = stream.weights(16, 8, 0.3)
        weights[f"{block}_down_bias"] = np.zeros((1, 8))
    add_norm("final")
    weights["unembed"] = stream.weights(8, 4, 0.3)
    return weights


def _heads(stream: Stream, block: str, width: int, span: float) -> dict[str, np.ndarray]:
    weights = {}
    for head in (f"{block}_head1", f"{block}_head2"):
        for role in ("query", "key", "value"):
            weights[f"{head}_{role}"] = stream.weights(width, width // 2, span)
        weights[f"{head}_output"] = stream.weights(width // 2, width, span)
    return weights
