"""How each token of a step is to be chosen, packed as `_serving.mg` takes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    repeat_last_n: int
    presence_penalty: float = 0
    frequency_penalty: float = 0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: tuple[int, ...] = ()
    top_logprobs: int | None = None
    """None if not even the chosen token's is wanted."""


class Draw(NamedTuple):
    """The choice of the token to follow `ids`, of which the first are the `prompt`."""

    sampling: Sampling
    ids: Sequence[int]
    prompt: int
    allowed: NDArray[np.bool_] | None = None

    def uniform(self) -> float:
        """It depends only on the seed and the position, so it is the same whenever it is made."""
        digest = blake2b(repr((self.sampling.seed, len(self.ids))).encode(), digest_size=3).digest()
        return int.from_bytes(digest) / 2**24

    def used(self) -> Sequence[int]:
        """The tokens that the repetition penalty falls on."""
        count = self.sampling.repeat_last_n if self.sampling.repeat_penalty != 1 else 0
        return self.ids if count < 0 else self.ids[max(len(self.ids) - count, 0) :]

    def biases(self) -> dict[int, float]:
        how, biases = self.sampling, dict(self.sampling.logit_bias)
        if how.presence_penalty or how.frequency_penalty:
            for token, count in Counter(self.ids[self.prompt :]).items():
                penalty = how.presence_penalty + count * how.frequency_penalty
                biases[token] = biases.get(token, 0) - penalty
        return biases


class Token(NamedTuple):
    id: int
    """-1 if the model's numbers were not finite."""
    logprob: float = 0
    alternatives: Sequence[tuple[int, float]] = ()


def packed(draws: Sequence[Draw], rows: Sequence[int], vocabulary: int) -> list[NDArray[Any]]:
    """`rows` say which of the step's tokens each draw follows."""
    wholes, reals = [], []
    ids: list[int] = []
    amounts: list[float] = []
    masks: list[NDArray[np.bool_]] = []
    for draw, row in zip(draws, rows):
        how, used, biases = draw.sampling, draw.used(), draw.biases()
        bounds = len(ids), len(ids) + len(used), len(ids) + len(used) + len(biases)
        ids += (*used, *biases)
        amounts += (*[0] * len(used), *biases.values())
        mask = -1 if draw.allowed is None else len(masks)
        masks += [] if draw.allowed is None else [draw.allowed[:vocabulary]]
        wholes.append((row, how.top_k, *bounds, mask, how.top_logprobs is not None))
        reals.append((how.repeat_penalty, how.temperature, how.top_p, how.min_p, draw.uniform()))
    return [
        np.array(wholes, np.int64).reshape(-1, 7),
        np.array(reals, np.float32).reshape(-1, 5),
        np.array(ids, np.int64),
        np.array(amounts, np.float32),
        np.array(masks, bool).reshape(-1, vocabulary),
    ]


def unpacked(draw: Draw, ids: Sequence[int], logprobs: Sequence[float]) -> Token:
    alternatives = list(zip(ids[1:], logprobs[1:]))[: draw.sampling.top_logprobs or 0]
    return Token(ids[0], logprobs[0], alternatives)
