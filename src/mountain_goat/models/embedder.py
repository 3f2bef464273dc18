"""Texts to vectors."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from mountain_goat.models.loading import Model, opened
from mountain_goat.models.texts import blocks, checked, padded, report_cut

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


class Embedder:
    """A sentence model, by its name on the hub or its folder."""

    def __init__(
        self,
        model: Model = "sentence-transformers/all-MiniLM-L6-v2",
        weights: str = "stored",
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._module = opened(_DEFS, model, weights, threads, device)

    def embed(
        self, texts: Iterable[str], prompt: str = "", truncate: bool = True
    ) -> NDArray[np.float32]:
        """A row of length 1 for each text. `prompt` names one of the model's own. A text that is
        too long is cut with a warning, or is an error without `truncate`."""
        module, name = self._module, checked(prompt, "prompt")
        vectors = [np.empty((0, int(module.dimensions)), np.float32)]
        for block in blocks(texts):
            rows = []
            for index, text in block:
                ids, is_cut = module.tokens(text, name)
                rows.append(ids)
                if is_cut:
                    report_cut(index, module.limit, truncate)
            vectors.append(module.embed(*padded(rows), name))
        return np.concatenate(vectors)
