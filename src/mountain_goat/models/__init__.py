"""The ready models, as Python classes. Each calls a few defs of the library."""

from mountain_goat.models.chat import Chat
from mountain_goat.models.embedder import Embedder
from mountain_goat.models.reranker import Reranker
from mountain_goat.models.transcriber import Segment, Transcriber, Transcript

__all__ = ["Chat", "Embedder", "Reranker", "Segment", "Transcriber", "Transcript"]
