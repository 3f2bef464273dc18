"""Each shape that a record of training data comes in, as a conversation or a text."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from mountain_goat.files.errors import ContentError
from mountain_goat.text.messages import Conversation, Message, parsed
from mountain_goat.text.record_files import NO_SHAPE
from mountain_goat.text.tokenizing import Json

_UNSUPPORTED = (
    "functions", "documents", "history", "weight", "system_prompt", "chosen", "rejected", "kto_tag",
    "image", "images", "audios", "videos",
)  # fmt: skip
"""To ignore these would change what is learned. Any other field, such as an id, is only a label."""
_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_call": "assistant"}
_FIELDS = {
    "from": "role", "value": "content", "thinking": "reasoning_content",
    "reasoning": "reasoning_content",
}  # fmt: skip


class Dialogue(NamedTuple):
    conversation: Conversation
    learned: list[int]
    """The places of the answers that are to be learned."""


def _is_given(value: Any) -> bool:
    return value not in (None, "", [], {})


def understood(record: Json) -> Dialogue | str:
    given = {name: x for name, x in record.items() if _is_given(x)}
    for name in (x for x in _UNSUPPORTED if x in given):
        raise ContentError(f"the record has '{name}', which cannot be learned")
    if str(given.get("label")).lower() == "false":
        raise ContentError("the record's 'label' marks a bad answer, which cannot be learned from")
    if "context" in given and not given.keys() & {"messages", "conversations"}:
        raise ContentError("the record has 'context', which belongs in the question")
    options = {x: given[x] for x in Conversation.model_fields if x in given and x != "messages"}
    turns = _turns(record, given)
    if turns is None:
        if record.get("text") is None:
            raise ContentError(f"the record has {NO_SHAPE}, or it is empty")
        for name in given.keys() & {"system", *options}:
            raise ContentError(f"a 'text' cannot have '{name}'")
        return _string(record, "text")

    messages = [_message(x, f"message {i}") for i, x in enumerate(turns, 1)]
    if "system" in given:
        if any(x.get("role") == "system" for x in messages):
            raise ContentError("the record has both a 'system' and a system message")
        messages.insert(0, {"role": "system", "content": _string(record, "system")})
    learned = [i for i, x in enumerate(messages) if x.pop("weight", x.get("role") == "assistant")]
    for name in options.keys() & {"tools", "chat_template_kwargs"}:
        options[name] = _decoded(options[name], f"its '{name}'")
    if isinstance(options.get("tools"), list):
        options["tools"] = list(map(_wrapped, options["tools"]))
    _require_whole(json.dumps([messages, options], ensure_ascii=False))
    conversation = parsed(Conversation, {"messages": messages, **options})
    if not learned:
        raise ContentError("there is no answer from the assistant to learn")
    if all(x.role in ("system", "developer") for x in conversation.messages[: learned[0]]):
        raise ContentError("its first answer has no question before it")
    return Dialogue(conversation, learned)


def _turns(record: Json, given: Json) -> list[Any] | None:
    for name in (x for x in ("messages", "conversations") if x in given):
        if not isinstance(turns := _decoded(given[name], f"its '{name}'"), list):
            raise ContentError(f"its '{name}' is not a list")
        return turns
    if "instruction" in given:
        asked = "\n\n".join(_string(record, x) for x in ("instruction", "input") if x in given)
        answer = _string(record, "output")
    elif isinstance(given.get("prompt"), list) and isinstance(given.get("completion"), list):
        shown = [x | {"weight": 0} if isinstance(x, dict) else x for x in given["prompt"]]
        return [*shown, *given["completion"]]
    elif given.keys() & {"prompt", "completion"}:
        asked, answer = _string(record, "prompt"), _string(record, "completion")
    else:
        return None
    thought = {"reasoning_content": record.get("reasoning_content")}
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": answer, **thought}]


def _message(turn: Any, place: str) -> Json:
    """In OpenAI's words, if it was in ShareGPT's."""
    if not isinstance(turn, dict):
        raise ContentError(f"{place} is not an object with a role and content")
    message: Json = {}
    for key, value in turn.items():
        name = _FIELDS.get(key, key)
        if _is_given(value) or (name == "content" and value is not None):
            if name not in (*Message.model_fields, "weight") or message.get(name, value) != value:
                raise ContentError(f"{place} has '{key}', which cannot be learned")
            message[name] = value
    who, content = str(message.get("role", "")), message.get("content")
    message["role"] = role = _ROLES.get(who, who)
    if role not in ("system", "developer", "user", "assistant", "tool"):
        raise ContentError(f"{place} is from '{who}', and not system, user, assistant or tool")
    if who == "function_call":
        calls = _decoded(message.pop("content", None), f"the call in {place}")
        message["tool_calls"] = calls if isinstance(calls, list) else [calls]
    if isinstance(message.get("tool_calls"), list):
        message["tool_calls"] = list(map(_wrapped, message["tool_calls"]))
    elif content is None:
        raise ContentError(f"{place} has no content")
    for part in content if isinstance(content, list) and who != "function_call" else ():
        if isinstance(part, dict) and (kind := part.get("type")) != "text":
            raise ContentError(f"{place} has a part of the type '{kind}', which cannot be learned")
    if (weight := message.get("weight", 0)) not in (0, 1):
        raise ContentError(f"{place} has the weight {weight!r}, where 0 and 1 are known")
    if weight and role != "assistant":
        raise ContentError(f"{place} has a weight, but is no answer")
    return message


def _wrapped(function: Any) -> Any:
    """ShareGPT has tools and calls without OpenAI's wrapping."""
    is_bare = isinstance(function, dict) and "function" not in function
    return {"type": "function", "function": function} if is_bare else function


def _decoded(value: Any, subject: str) -> Any:
    """A table holds lists and objects as JSON in a string, and so do many files made from one."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ContentError(f"{subject} is not JSON: {error}") from None


def _string(record: Json, name: str) -> str:
    if (value := record.get(name)) is None:
        raise ContentError(f"the record has no '{name}'")
    if not isinstance(value, str):
        raise ContentError(f"its '{name}' is not a string")
    return _require_whole(value)


def _require_whole(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise ContentError("the record has half of a surrogate pair")
    return text
