"""A decoder's compiled defs, and the memory of its cache."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mountain_goat.api import Kept
from mountain_goat.api.modules import interface_of
from mountain_goat.diagnostics import UsageError
from mountain_goat.models.loading import Model, opened
from mountain_goat.runtime.formatting import amount
from mountain_goat.runtime.native import available_bytes

PAGE, _BLOCK = 128, 32
"""As in `paging.mg`."""
_LONGEST_USUAL_CONTEXT = 32768
_STATES_EACH = 6
_GPU_BYTES = 8 << 30

_DEFS = """
import _serving
let served = _serving.open(model, weights, adapter)
let facts = served.facts
def one_page() = _serving.one_page(served)
def copy(var pages, source, target) { _serving.copy(var pages, source, target) }
def read(var cache, tokens: int[time?], positions: int[time?], tables: int[n?, ?],
         blocks: int[?, 3], owners: int[time?], spans: int[n?, 4], context, wanted: int[?]) {
  let batch = (positions = positions, tables = tables, blocks = blocks, owners = owners,
               spans = spans, context = context)
  return _serving.read(served, var cache, tokens, batch, wanted)
}
def choose(logits: tensor[?, served.vocabulary], row, allowed: bool[?], biased: int[n?],
           biases: tensor[n?], used: int[?], settings, number) {
  seed(number)
  return _serving.choose(served, logits[row], allowed, biased, biases, used, ...settings)
}
def log_probabilities(logits: tensor[?, served.vocabulary], row, token) {
  return _serving.log_probabilities(logits[row], token)
}
"""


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


class Span(NamedTuple):
    """What one sequence reads in a step."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    states: tuple[int, int]
    """Those that its recurrent layers go on from, and leave."""
    wanted: int
    """For how many of the last tokens to give logits."""


class Network:
    def __init__(
        self,
        model: Model,
        weights: str,
        threads: int | None,
        device: str,
        parallel: int,
        context: int | None,
        adapter: Model | None = None,
    ) -> None:
        self._module = module = opened(_DEFS, model, weights, threads, device, adapter)
        facts, interface = module.facts, interface_of(module)
        [self.tokenizer], [self.style] = interface.tokenizers.values(), interface.chats.values()
        self.vocabulary, positions = int(facts["vocabulary"]), int(facts["positions"])
        self.ends = frozenset(int(x) for x in facts["ends"] if x >= 0)
        self.defaults = {name: np.asarray(x).tolist() for name, x in facts["default"].items()}
        if context is not None and not 0 < context <= positions:
            raise UsageError(f"context must be from 1 to this model's {positions}, not {context}")

        self._one_page: list[Kept] = list(module.one_page.keep())
        self.is_recurrent = any("keys" not in layer for layer in self._one_page)
        paged = (
            layer[x] for layer in self._one_page if "keys" in layer for x in ("keys", "values")
        )
        page_bytes = max(
            1,
            sum(
                cell.memory.dtype.itemsize * math.prod(cell.shape)
                for x in paged
                for cell in x.cells
            ),
        )
        # Pages take memory only once they are used. If too many are, sequences take turns.
        room = (available_bytes() if device == "cpu" else _GPU_BYTES) * 3 // 4 // page_bytes
        usual = min(int(facts["usual"]), _LONGEST_USUAL_CONTEXT, max(room - 2, 1) * PAGE)
        self.context = context or usual
        each = -(-self.context // PAGE) + 1
        if each > room:
            needed = amount(each * page_bytes)
            raise UsageError(
                f"a context of {self.context} needs {needed}, which is more than is free"
            )
        self.pages = min((parallel + 1) * each, room)
        self.states = 1 + _STATES_EACH * parallel if self.is_recurrent else 1
        self.clear()
        self.copy(0, 0)
        self.choose(
            self.read([Span([0], 0, [0], (0, self.states - 1), 1)]), 0, self.sampling(), [0], 1
        )

    def clear(self) -> None:
        """Start again with a new cache. State 0 is all zeros, and stays so."""

        def many(layer: Kept) -> dict[str, Kept]:
            count = self.pages if "keys" in layer else self.states
            return {x: layer[x].zeros(count) for x in layer if x != "count"}

        layers = tuple(map(many, self._one_page))
        self._cache = Kept.of(layers)
        self._pages = Kept.of(tuple(x for each in layers if "keys" in each for x in each.values()))

    def sampling(self, **given: Any) -> Sampling:
        """The model's own settings, but for those that are given and not None."""
        own = {x: y for x, y in self.defaults.items() if x not in ("length", "suppressed")}
        return Sampling(**own | {name: x for name, x in given.items() if x is not None})

    def read(self, spans: Sequence[Span]) -> Kept:
        """Gives the wanted rows of logits, in order."""
        tokens: list[int] = []
        positions: list[int] = []
        owners: list[int] = []
        wanted: list[int] = []
        blocks: list[tuple[int, ...]] = []
        bounds = []
        tables = np.zeros((len(spans), max(len(span.pages) for span in spans)), np.int64)
        for number, span in enumerate(spans):
            first, end = len(tokens), len(tokens) + len(span.tokens)
            tokens += span.tokens
            positions += range(span.start, span.start + len(span.tokens))
            tables[number, : len(span.pages)] = span.pages
            for at in range(first, end, _BLOCK):
                owners += [len(blocks)] * min(_BLOCK, end - at)
                blocks.append((number, at, min(at + _BLOCK, end)))
            bounds.append((first, end, *span.states))
            wanted += range(end - span.wanted, end)
        batch = map(_ints, (tokens, positions, tables, blocks, owners, bounds))
        logits: Kept = self._module.read.keep(self._cache, *batch, self.context, _ints(wanted))
        return logits

    def copy(self, source: int, target: int) -> None:
        self._module.copy(self._pages, source, target)

    def choose(
        self,
        logits: Kept,
        row: int,
        sampling: Sampling,
        ids: Sequence[int],
        prompt: int,
        allowed: NDArray[np.bool_] | None = None,
    ) -> int:
        """The token to follow `ids`, of which the first are the `prompt`. The draw depends only on
        the seed and the position, so it is the same whenever it is made."""
        s, biases = sampling, dict(sampling.logit_bias)
        if s.presence_penalty or s.frequency_penalty:
            for token, count in Counter(ids[prompt:]).items():
                biases[token] = (
                    biases.get(token, 0) - s.presence_penalty - count * s.frequency_penalty
                )
        oldest = max(len(ids) - s.repeat_last_n, 0) if s.repeat_last_n >= 0 else 0
        changes = _ints(list(biases)), np.array(list(biases.values()), np.float32)
        used = _ints(ids[oldest:] if s.repeat_penalty != 1 else ())
        numbers = (
            float(s.repeat_penalty),
            float(s.temperature),
            s.top_k,
            float(s.top_p),
            float(s.min_p),
        )
        seed = int.from_bytes(blake2b(repr((s.seed, len(ids))).encode(), digest_size=7).digest())
        mask = np.zeros(0, bool) if allowed is None else allowed
        return int(self._module.choose(logits, row, mask, *changes, used, numbers, seed))

    def log_probabilities(
        self, logits: Kept, row: int, token: int
    ) -> tuple[float, list[tuple[int, float]]]:
        """The token's own, and the likeliest tokens with theirs, before any setting."""
        own, (values, ids) = self._module.log_probabilities(logits, row, token)
        return float(own), list(zip(np.asarray(ids).tolist(), np.asarray(values).tolist()))


def _ints(values: Any) -> NDArray[np.int64]:
    return np.asarray(values, np.int64)
