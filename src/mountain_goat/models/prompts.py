"""From a request to the tokens that the model is shown."""

from __future__ import annotations

import re

from mountain_goat.files.errors import ContentError
from mountain_goat.models.network import Network
from mountain_goat.models.requests import ChatRequest, CompletionRequest, RequestError
from mountain_goat.text.dialects import dialect_of
from mountain_goat.text.tokenizing import Json

_CHARACTERS_IN_A_TOKEN = 64
"""Far more than in any real text. A longer one is refused without being encoded."""
_RESERVED = {"messages", "tools", "add_generation_prompt", "prompts", "now", "tokenizer", "self"}


def tools_of(request: ChatRequest) -> list[Json]:
    """Those that the model is shown."""
    tools = [] if request.tool_choice == "none" else request.tools
    return [tool.model_dump(exclude_none=True) for tool in tools]


def chat_prompt(network: Network, request: ChatRequest) -> list[int]:
    style, variables = network.style, dict(request.chat_template_kwargs)
    messages = [message.for_template(style.reasoning.field) for message in request.messages]
    for name in variables.keys() & (_RESERVED | dict(style.template.tokens).keys()):
        raise RequestError(f"chat_template_kwargs cannot set {name}", "chat_template_kwargs")
    if not style.takes_system and any(x["role"] == "system" for x in messages):
        raise RequestError("this model's chat template takes no system message", "messages")
    dialect, tools = dialect_of(style.template, network.tokenizer), tools_of(request)
    if dialect.syntax and not dialect.renders_calls:
        for message in messages:
            if made := [x["function"] for x in message.pop("tool_calls", [])]:
                message["content"] += dialect.written([(x["name"], x["arguments"]) for x in made])
    optional = {"tools": tools, "reasoning_effort": request.reasoning_effort}
    variables |= {name: x for name, x in optional.items() if x}
    try:
        text = style.template.render(messages, **variables)
        _require_room(network, len(text) // _CHARACTERS_IN_A_TOKEN, "messages", "over ")
        if tools and not any(x.function.name in text for x in request.tools):
            raise RequestError("this model's chat template does not take tools", "tools")
        if tools and not dialect.syntax:
            raise RequestError("this model writes calls of tools in an unknown syntax", "tools")
        if request.reasoning_effort and "reasoning_effort" not in str(style.template.sources):
            complaint = "this model's chat template has no reasoning_effort"
            raise RequestError(complaint, "reasoning_effort", "unsupported_parameter")
        if any(
            x.tool_calls and x.tool_calls[0].function.name not in text for x in request.messages
        ):
            raise RequestError("this model's chat template does not take tool_calls", "messages")
        ids = style.encode(network.tokenizer, messages, **variables)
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
