"""From a request to the tokens that the model is shown."""

from __future__ import annotations

import re

from mountain_goat.files.errors import ContentError
from mountain_goat.models.network import Network
from mountain_goat.models.requests import ChatRequest, CompletionRequest
from mountain_goat.text.conversations import for_template
from mountain_goat.text.messages import RequestError

_CHARACTERS_IN_A_TOKEN = 64
"""Far more than in any real text. A longer one is refused without being encoded."""


def chat_prompt(network: Network, request: ChatRequest) -> list[int]:
    style, tokenizer = network.style, network.tokenizer
    try:
        messages, variables = for_template(style, tokenizer, request)
        text = style.template.render(messages, **variables)
        _require_room(network, len(text) // _CHARACTERS_IN_A_TOKEN, "messages", "over ")
        ids = style.encode(tokenizer, messages, **variables)
    except (ContentError, RecursionError, UnicodeError) as error:
        raise RequestError(f"the model cannot take these messages: {error}", "messages") from None
    return _checked(network, ids, "messages")


def completion_prompts(network: Network, request: CompletionRequest) -> list[list[int]]:
    def encoded(prompt: str | list[int]) -> list[int]:
        if isinstance(prompt, str):
            _require_room(network, len(prompt) // _CHARACTERS_IN_A_TOKEN, "prompt", "over ")
            prompt = [*network.tokenizer.opening, *network.tokenizer.encode([_whole(prompt)])]
        return _checked(network, prompt, "prompt")

    given = request.prompt
    if isinstance(given, str):
        return [encoded(given)]
    several = [encoded(x) for x in given if not isinstance(x, int)]
    return several or [encoded([x for x in given if isinstance(x, int)])]


def _whole(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise RequestError("the prompt has half of a surrogate pair", "prompt")
    return text


def _checked(network: Network, ids: list[int], field: str) -> list[int]:
    _require_room(network, len(ids), field)
    if not ids:
        raise RequestError("the prompt has no tokens", field)
    if not 0 <= min(ids) <= max(ids) < network.vocabulary:
        raise RequestError(f"a token's id must be from 0 to {network.vocabulary - 1}", field)
    return ids


def _require_room(network: Network, count: int, field: str, qualifier: str = "") -> None:
    if count >= network.context:
        complaint = f"the prompt has {qualifier}{count} tokens, which leaves no room for an answer"
        complaint += f" in the context of {network.context}"
        raise RequestError(complaint, field, "context_length_exceeded")
