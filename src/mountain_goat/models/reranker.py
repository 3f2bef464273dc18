"""How well each of some texts answers a query."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from mountain_goat.models.loading import Model, opened
from mountain_goat.models.texts import blocks, checked, padded, report_cut

_DEFS = """
import reranker
let network = reranker.open(model, weights)
let limit, labels = network.limit, size(network.head.output.weight, 0)
def tokens(query, words) = reranker.tokens(network, query, words)
def scores(ids: int[count?, time?], lengths: int[count?], query_lengths: int[count?]) {
  return reranker.scores(network, ids, lengths, query_lengths)
}
"""


class Reranker:
    """A cross-encoder, by its name on the hub or its folder."""

    def __init__(
        self,
        model: Model = "cross-encoder/ms-marco-MiniLM-L6-v2",
        weights: str = "stored",
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._module = opened(_DEFS, model, weights, threads, device)

    def scores(
        self, query: str, texts: Iterable[str], truncate: bool = True
    ) -> NDArray[np.float32]:
        """A logit for each text, or a row of them if the model has several labels. A pair that is
        too long is cut with a warning, or is an error without `truncate`."""
        module, query = self._module, checked(query, "query")
        logits = [np.empty((0, int(module.labels)), np.float32)]
        for block in blocks(texts):
            rows, query_lengths, cuts = zip(*(module.tokens(query, text) for _, text in block))
            for (index, _), is_cut in zip(block, cuts):
                if is_cut:
                    report_cut(index, module.limit, truncate)
            logits.append(module.scores(*padded(rows), np.array(query_lengths)))
        joined = np.concatenate(logits)
        return joined[:, 0] if module.labels == 1 else joined
