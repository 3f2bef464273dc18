"""A decoder's compiled defs, and the memory of its cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mountain_goat.api import Kept
from mountain_goat.api.defs import repeating
from mountain_goat.api.modules import interface_of
from mountain_goat.diagnostics import UsageError
from mountain_goat.models.draws import Draw, Sampling, Token, packed, unpacked
from mountain_goat.models.loading import Model, opened
from mountain_goat.runtime import cuda
from mountain_goat.runtime.formatting import amount
from mountain_goat.runtime.memory import available_bytes

PAGE, _BLOCK = 128, 32
"""As in `paging.mg`."""
_LONGEST_USUAL_CONTEXT = 32768
_STATES_EACH = 6

_DEFS = """
import _serving
let served = _serving.open(model, weights, adapter)
let facts = served.facts
def one_page() = _serving.one_page(served)
def copy(var pages, source, target) { _serving.copy(var pages, source, target) }
def step(var cache, context, tokens: int[3, ?], tables: int[n?, ?], blocks: int[?, 3],
         spans: int[n?, 4], wholes: int[m?, 7], reals: tensor[m?, 5], ids: int[k?],
         biases: tensor[k?], masks: bool[?, served.vocabulary]) {
  let batch = (positions = tokens[1], owners = tokens[2], tables = tables, blocks = blocks,
               spans = spans, context = context)
  return _serving.step(served, var cache, tokens[0], batch, wholes, reals, ids, biases, masks)
}
"""


class Span(NamedTuple):
    """What one sequence reads in a step."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    states: tuple[int, int]
    """Those that its recurrent layers go on from, and leave."""
    draws: Sequence[Draw]
    """One after each of its last tokens."""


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
        page_bytes, state_bytes = (self._bytes(is_paged) for is_paged in (True, False))
        # On a CPU these take memory only once they are used. If too few fit, sequences take turns.
        free = (available_bytes() if device == "cpu" else cuda.device().free_bytes()) * 3 // 4
        states = min(_STATES_EACH * parallel, max(free // 4 // state_bytes, _STATES_EACH))
        self.states = 1 + states * self.is_recurrent
        room = max(free - self.states * state_bytes, 0) // page_bytes
        usual = min(int(facts["usual"]), _LONGEST_USUAL_CONTEXT, max(room - 2, 1) * PAGE)
        self.context = context or usual
        each = -(-self.context // PAGE) + 1
        if each > room:
            needed = amount(each * page_bytes)
            raise UsageError(
                f"a context of {self.context} needs {needed}, which is more than is free"
            )
        self.pages = min((parallel + 1) * each, room)
        self.clear()
        self.copy(0, 0)

    def _bytes(self, is_paged: bool) -> int:
        """Of one page, or else one state, in all the layers."""
        layers = (layer for layer in self._one_page if ("keys" in layer) == is_paged)
        cells = (cell for layer in layers for cell in layer.cells)
        return max(sum(x.memory.dtype.itemsize * math.prod(x.shape) for x in cells), 1)

    def clear(self) -> None:
        """Start again with a new cache. State 0 is all zeros, and stays so."""

        def many(layer: Kept) -> dict[str, Kept]:
            count = self.pages if "keys" in layer else self.states
            return {x: layer[x].zeros(count) for x in layer if x != "count"}

        for old in "_pages", "_step":  # There may not be room for both.
            vars(self).pop(old, None)
        layers = tuple(map(many, self._one_page))
        first = self._packed([Span([0], 0, [0], (0, self.states - 1), ())])
        self._step = repeating(self._module.step, (Kept.of(layers), self.context), first)
        self._pages = Kept.of(tuple(x for each in layers if "keys" in each for x in each.values()))

    def sampling(self, **given: Any) -> Sampling:
        """The model's own settings, but for those that are given and not None."""
        own = {x: y for x, y in self.defaults.items() if x not in ("length", "suppressed")}
        return Sampling(**own | {name: x for name, x in given.items() if x is not None})

    def step(self, spans: Sequence[Span]) -> list[Token]:
        """Read them all, and give a token for each of their draws."""
        ids, logprobs = self._step(*self._packed(spans))
        draws = (draw for span in spans for draw in span.draws)
        return list(map(unpacked, draws, ids.tolist(), logprobs.tolist()))

    def _packed(self, spans: Sequence[Span]) -> list[NDArray[Any]]:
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
            wanted += range(end - len(span.draws), end)
        draws = [draw for span in spans for draw in span.draws]
        batch = (
            np.asarray(x, np.int64) for x in ((tokens, positions, owners), tables, blocks, bounds)
        )
        return [*batch, *packed(draws, wanted, self.vocabulary)]

    def copy(self, source: int, target: int) -> None:
        self._module.copy(self._pages, source, target)
