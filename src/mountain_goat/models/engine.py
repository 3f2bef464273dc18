"""Continuous batching: sequences join and leave a batch that one thread keeps stepping.

A step reads the latest token of every sequence that is answering, with any guesses at the next, and
a chunk of some prompt. A token's logits have the same bits in any batch, and its draw depends only
on its seed and position. So nothing here can change an answer, but only when it comes.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from mountain_goat.diagnostics import RunError
from mountain_goat.models.draws import Draw, Sampling, Token
from mountain_goat.models.network import PAGE, Network, Span
from mountain_goat.models.prefixes import FullError, Prefix, Prefixes
from mountain_goat.models.speculation import Guesser

_CHUNK, _CHUNK_BESIDE_ANSWERS = 256, 96
"""The most tokens of prompts in a step. Others' next tokens wait for them."""
_CHEAP_ROWS = 12
"""Up to about so many, a row costs far less than a step of its own."""
_RETAINED = 16384


class Listener(Protocol):
    """Its methods are called on the engine's thread, so they must not wait."""

    def allowed(self) -> NDArray[np.bool_] | None:
        """Which tokens may come next. None is all."""

    def take(self, token: Token) -> bool:
        """Gives whether to go on."""

    def end(self, error: Exception | None) -> None:
        """Called once, however it ends."""


@dataclass(eq=False)
class Generation:
    ids: list[int]
    """The prompt, and then the tokens so far."""
    sampling: Sampling
    limit: int
    """The most tokens to make."""
    listener: Listener
    is_cancelled: bool = False
    """Any thread may set this."""
    prompt: int = field(init=False)
    cached: int | None = None
    """How many of the prompt's tokens did not have to be read."""
    times: list[float] = field(default_factory=list)
    """When reading began, and when the first token came."""
    _allowed: NDArray[np.bool_] | None = None
    _prefix: Prefix | None = None
    _marks: frozenset[int] = frozenset()
    _guesser: Guesser = field(default_factory=Guesser)

    def __post_init__(self) -> None:
        self.prompt, self._allowed = len(self.ids), self.listener.allowed()

    @property
    def made(self) -> int:
        return len(self.ids) - self.prompt


class Engine:
    def __init__(self, network: Network, parallel: int, speculate: bool = True) -> None:
        self.network, self._parallel, self._speculates = network, parallel, speculate
        self._prefixes = self._no_prefixes()
        self._lock, self._is_stepping, self._is_dirty = threading.Lock(), False, False
        self._waiting: deque[Generation] = deque()
        self._running: list[Generation] = []

    def _no_prefixes(self) -> Prefixes:
        return Prefixes(self.network, max(self.network.context + PAGE, _RETAINED))

    def submit(self, generations: Sequence[Generation]) -> None:
        """Each must have a prompt, and room in the context for its limit, of at least one."""
        with self._lock:
            self._waiting += generations
            if not self._is_stepping:
                self._is_stepping = True
                threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while self._admit():
            try:
                if self._is_dirty:
                    self.network.clear()
                    self._is_dirty = False
                self._step()
            except Exception as error:  # The cache may be half written.
                for generation in self._running:
                    _tell_end(generation, error)
                self._prefixes, self._running, self._is_dirty = self._no_prefixes(), [], True

    def _admit(self) -> bool:
        """Gives whether there is any work."""
        for generation in [x for x in self._running if x.is_cancelled]:
            self._end(generation, None)
        with self._lock:
            gone = [x for x in self._waiting if x.is_cancelled]
            self._waiting = deque(x for x in self._waiting if x not in gone)
            while self._waiting and len(self._running) < self._parallel:
                self._running.append(self._waiting.popleft())
            self._is_stepping = has_work = bool(self._running)
        for generation in gone:
            _tell_end(generation, None)
        return has_work

    def _step(self) -> None:
        planned = self._plan()
        tokens = iter(self.network.step([span for _, span in planned]) if planned else ())
        for generation, span in planned:
            prefix, error, goes_on = generation._prefix, None, True
            assert prefix
            try:
                goes_on = self._accept(generation, span, [next(tokens) for _ in span.draws])
            except Exception as failure:  # It is this sequence's alone.
                error, goes_on = failure, False
            end = min(span.start + len(span.tokens), len(generation.ids) - bool(span.draws))
            self._prefixes.extend(prefix, generation.ids[span.start : end], generation._marks)
            if not goes_on:
                self._end(generation, error)

    def _plan(self) -> list[tuple[Generation, Span]]:
        """The oldest go first. If the cache is full, the youngest give way and read again."""
        answering = sum(x.made > 0 for x in self._running)
        budget = _CHUNK_BESIDE_ANSWERS if answering else _CHUNK
        guesses = self._speculates * max(_CHEAP_ROWS // max(answering, 1) - 1, 0)
        planned: list[tuple[Generation, Span]] = []
        for number, generation in enumerate(self._running):
            while True:
                try:
                    span = self._span(generation, budget, guesses)
                    break
                except FullError:
                    younger = [x for x in self._running[number + 1 :] if x._prefix]
                    if not younger and planned:
                        return planned
                    self._close(younger[-1])
            if span:
                planned.append((generation, span))
                budget -= len(span.tokens) - len(span.draws)
        return planned

    def _span(self, generation: Generation, budget: int, guesses: int) -> Span | None:
        ids = generation.ids
        if generation._prefix is None:
            if budget <= 0:  # By its turn, others may have read what it begins with.
                return None
            self._open(generation)
        prefix = generation._prefix
        assert prefix
        start = len(prefix.ids)
        end = min(
            len(ids), start + max(budget, 0) + 1, *(x for x in generation._marks if x > start)
        )
        if budget <= 0 and end < len(ids):
            return None
        if end < len(ids):
            return Span(
                ids[start:end], start, prefix.pages, self._prefixes.make_room(prefix, end), ()
            )
        first = Draw(generation.sampling, ids, generation.prompt, generation._allowed)
        # What a schema would allow after a guess is not known yet.
        most = min(guesses, generation.limit - generation.made - 1) * (first.allowed is None)
        guessed = [*generation._guesser.guess(ids, most)] if most and start + 1 == end else []
        draws = [first, *(first._replace(ids=ids + guessed[: n + 1]) for n in range(len(guessed)))]
        states = self._prefixes.make_room(prefix, end + len(guessed))
        return Span(ids[start:] + guessed, start, prefix.pages, states, draws)

    def _open(self, generation: Generation) -> None:
        generation._prefix = prefix = self._prefixes.open(generation.ids[:-1])
        if generation.cached is None:
            generation.cached = len(prefix.ids)
            generation.times.append(time.monotonic())
        if self.network.is_recurrent:
            # Other conversations begin with the first turn, and the next request with the last.
            prompt = generation.ids[: generation.prompt - 1]
            turns = [i + 1 for i, x in enumerate(prompt) if x in self.network.ends] or [len(prompt)]
            generation._marks = frozenset((turns[0], turns[-1]))

    def _accept(self, generation: Generation, span: Span, tokens: Sequence[Token]) -> bool:
        """Take tokens for as long as they are those that were guessed. Gives whether to go on."""
        guessed = [*span.tokens[len(span.tokens) - len(tokens) + 1 :], None]
        for token, guess in zip(tokens, guessed):
            if token.id < 0:
                raise RunError("the model's numbers are no longer finite", "try weights=f32")
            generation.ids.append(token.id)
            if generation.made == 1:
                generation.times.append(time.monotonic())
            if not generation.listener.take(token) or generation.made == generation.limit:
                return False
            generation._allowed = generation.listener.allowed()
            if token.id != guess or generation._allowed is not None:
                break
        return True

    def _close(self, generation: Generation, is_sound: bool = True) -> None:
        if generation._prefix:
            self._prefixes.close(generation._prefix, is_sound)
        generation._prefix = None

    def _end(self, generation: Generation, error: Exception | None) -> None:
        self._close(generation, is_sound=error is None)  # A NaN spreads to earlier tokens too.
        self._running.remove(generation)
        _tell_end(generation, error)


def _tell_end(generation: Generation, error: Exception | None) -> None:
    """A listener's own failure must reach nobody else."""
    try:
        generation.listener.end(error)
    except Exception as failure:
        with suppress(Exception):
            generation.listener.end(failure)
