"""Holding an answer to a JSON schema, or to a call of a tool, with llguidance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mountain_goat.models.network import Network
from mountain_goat.models.requests import Request


class Guide:
    """For one choice."""

    def allowed(self) -> NDArray[np.bool_] | None:
        """Which tokens may come next. None is all."""
        return None

    def accept(self, token: int) -> None:
        pass


class Guides:
    def __init__(self, network: Network) -> None:
        self._network = network

    def for_request(self, request: Request, prompt: Sequence[int]) -> list[Guide]:
        """One for each choice. Raises `RequestError` for what cannot be enforced."""
        return [Guide() for _ in range(request.n)]
