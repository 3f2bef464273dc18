"""Guessing the next tokens from where the last few have come before (prompt lookup)."""

from __future__ import annotations

from collections.abc import Sequence

_KEY = 3
"""Tokens that must match for any guess."""


class Guesser:
    """For one sequence, which only ever grows."""

    def __init__(self) -> None:
        self._following: dict[tuple[int, ...], int] = {}
        self._indexed = _KEY
        self._followed = 0
        """How far the tokens are from the earlier ones that they last matched."""

    def guess(self, ids: Sequence[int], most: int) -> Sequence[int]:
        """The longer the match, the likelier it is to go on, and so the more is guessed."""
        for end in range(self._indexed, len(ids)):
            self._following[tuple(ids[end - _KEY : end])] = end
        self._indexed = max(self._indexed, len(ids))

        def matched(end: int) -> int:
            reach = min(end, most + _KEY) if end < len(ids) else 0
            return next((n for n in range(reach) if ids[end - 1 - n] != ids[-1 - n]), reach)

        latest = self._following.get(tuple(ids[-_KEY:]), 0)
        length, end = max((matched(x), x) for x in (latest, len(ids) - self._followed))
        if length < _KEY:
            return ()
        self._followed = len(ids) - end
        return ids[end : end + min(2 * (length - _KEY) + 1, most)]
