"""How well each of some texts answers a query."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mountain_goat.models.loading import Model, Opened
from mountain_goat.models.texts import Ids, blocks, checked, numbered, padded, report_cut

_DEFS = """
import reranker
let network = reranker.open(model, weights)
let limit, labels = network.limit, size(network.head.output.weight, 0)
def tokens(query, words) = reranker.tokens(network, query, words)
def scores(ids: int[count?, time?], lengths: int[count?], query_lengths: int[count?]) {
  return reranker.scores(network, ids, lengths, query_lengths)
}
"""


@dataclass(eq=False)
class Reranker(Opened):
    """A cross-encoder, by its name on the hub or its folder."""

    defs = _DEFS
    model: Model = "cross-encoder/ms-marco-MiniLM-L6-v2"

    @cached_property
    def labels(self) -> int:
        return int(self._module.labels)

    def scores(
        self, query: str, texts: Iterable[str], truncate: bool = True
    ) -> NDArray[np.float32]:
        """A logit for each text, or a row of them if the model has several labels. A pair that is
        too long is cut with a warning, or is an error without `truncate`."""
        return self.logits(self.tokens(query, texts, truncate))

    def tokens(
        self, query: str, texts: Iterable[str], truncate: bool = True
    ) -> list[tuple[Ids, int]]:
        """The first half of `scores`: each pair's tokens, and how many are the query's."""
        query, pairs = checked(query, "query"), []
        for index, text in numbered(texts):
            ids, query_length, is_cut = self._module.tokens(query, text)
            pairs.append((ids, query_length))
            if is_cut:
                report_cut(index, self._module.limit, truncate)
        return pairs

    def logits(self, pairs: Sequence[tuple[Ids, int]]) -> NDArray[np.float32]:
        logits = [np.empty((0, self.labels), np.float32)]
        for block in blocks(pairs):
            rows, query_lengths = zip(*block)
            logits.append(self._module.scores(*padded(rows), np.array(query_lengths)))
        joined = np.concatenate(logits)
        return joined[:, 0] if self.labels == 1 else joined
