"""BPE with only the tokens and merges that a text can use.

The library takes longer to load a large vocabulary than a cached program takes to answer. But BPE
makes nothing that is not a substring of a word, so the excerpt that holds those gives the same ids.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mountain_goat.diagnostics import extra

_SEPARATOR = b"\xff"
"""No UTF-8 has it."""


@dataclass(eq=False)
class Index:
    """A BPE model, in a form that unpickles as a few blocks of memory."""

    joined: bytes
    """The tokens, sorted. A token's place is its position here."""
    ids: NDArray[np.uint32]
    by_id: NDArray[np.intp]
    """The places, in order of id."""
    merges: NDArray[np.int32]
    """For each merge in order of rank, the places of its left, its right and what it makes."""
    byte_fallback: bool
    ignore_merges: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @cached_property
    def tokens(self) -> list[bytes]:
        return self.joined.split(_SEPARATOR)

    def token(self, number: int) -> str | None:
        at = bisect_left(self.by_id.data, number, key=self.ids.data.__getitem__)
        is_known = at < len(self.ids) and self.ids[self.by_id[at]] == number
        return self.tokens[self.by_id[at]].decode() if is_known else None

    def excerpt(self, words: Collection[str]) -> Any:
        """The library's model for these words, or None if they have a character it cannot spell."""
        found = self._within(words)
        lacking = set("".join(words)).difference(found)
        spelt = {ord(x): [f"<0x{byte:02X}>" for byte in x.encode()] for x in lacking}
        if lacking and self.byte_fallback:
            table = {code: "".join(names) for code, names in spelt.items()}
            found |= self._within(word.translate(table) for word in words)
        if not all(self.byte_fallback and found.keys() >= {*names} for names in spelt.values()):
            return None
        is_found, names = np.zeros(len(self.ids), bool), {at: x for x, at in found.items()}
        is_found[list(names)] = True
        merges = self.merges[is_found[self.merges[:, 2]]].tolist()
        return extra("tokenizers").models.BPE(
            {token: int(self.ids[at]) for token, at in found.items()},
            [(names[left], names[right]) for left, right, _ in merges],
            byte_fallback=self.byte_fallback,
            ignore_merges=self.ignore_merges,
        )

    def _within(self, words: Iterable[str]) -> dict[str, int]:
        """Each token that is a substring of a word, and its place."""
        tokens, found = self.tokens, {}
        for word in words:
            for start in range(len(word)):
                at = 0
                for end in range(start + 1, len(word) + 1):
                    at = bisect_left(tokens, piece := word[start:end].encode(), at)
                    if at == len(tokens) or not tokens[at].startswith(piece):
                        break
                    if tokens[at] == piece:
                        found[word[start:end]] = at
        return found


def index_of(model: dict[str, Any], hidden: Collection[str]) -> Index | None:
    """The index of a plain BPE model of a `tokenizer.json`, less its `hidden` tokens."""
    affixes = "dropout", "continuing_subword_prefix", "end_of_word_suffix"
    if "merges" not in model or any(map(model.get, affixes)):
        return None
    tokens = sorted(token for token in model["vocab"] if token not in hidden)
    places = {token: at for at, token in enumerate(tokens)}
    ids = np.array([model["vocab"][token] for token in tokens], np.uint32)
    pairs = (x.split(" ") if isinstance(x, str) else x for x in model["merges"])
    merges = np.fromiter((places[x] for a, b in pairs for x in (a, b, a + b)), np.int32)
    options = (bool(model.get(key)) for key in ("byte_fallback", "ignore_merges"))
    joined = _SEPARATOR.join(map(str.encode, tokens))
    return Index(joined, ids, np.argsort(ids), merges.reshape(-1, 3), *options) if tokens else None
