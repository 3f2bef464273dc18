"""Texts to vectors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mountain_goat.models.loading import Model, Opened
from mountain_goat.models.texts import Ids, blocks, checked, numbered, padded, report_cut

_DEFS = """
import embedder
let network = embedder.open(model, weights)
let limit, dimensions = network.limit, network.dimensions
def prompted(name) = (...network, ...network.prompted(name))
def tokens(words, prompt) = embedder.tokens(prompted(prompt), words)
def embed(ids: int[count?, time?], lengths: int[count?], prompt) {
  let x = embedder.embed(prompted(prompt), ids, lengths)
  return x / maximum(norm(x, axis = 1, keep = true), 1e-12)
}
"""


@dataclass(eq=False)
class Embedder(Opened):
    """A sentence model, by its name on the hub or its folder."""

    defs = _DEFS
    model: Model = "sentence-transformers/all-MiniLM-L6-v2"

    @cached_property
    def dimensions(self) -> int:
        return int(self._module.dimensions)

    def embed(
        self, texts: Iterable[str], prompt: str = "", truncate: bool = True
    ) -> NDArray[np.float32]:
        """A row of length 1 for each text. `prompt` names one of the model's own. A text that is
        too long is cut with a warning, or is an error without `truncate`."""
        return self.vectors(self.tokens(texts, prompt, truncate), prompt)

    def tokens(self, texts: Iterable[str], prompt: str = "", truncate: bool = True) -> list[Ids]:
        """The first half of `embed`, which does all the checking."""
        name, rows = checked(prompt, "prompt"), []
        for index, text in numbered(texts):
            ids, is_cut = self._module.tokens(text, name)
            rows.append(ids)
            if is_cut:
                report_cut(index, self._module.limit, truncate)
        return rows

    def vectors(self, rows: Sequence[Ids], prompt: str = "") -> NDArray[np.float32]:
        found = (self._module.embed(*padded(block), prompt) for block in blocks(rows))
        return np.concatenate([np.empty((0, self.dimensions), np.float32), *found])
