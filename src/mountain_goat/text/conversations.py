"""What a chat template is given for a conversation. Serving and fine-tuning both go through here,
so that a model is taught what it will later be shown."""

from __future__ import annotations

from mountain_goat.text.chat_styles import ChatStyle
from mountain_goat.text.dialects import dialect_of
from mountain_goat.text.messages import Conversation, RequestError
from mountain_goat.text.tokenizing import Json, Tokenizer

_RESERVED = {"messages", "tools", "add_generation_prompt", "prompts", "now", "tokenizer", "self"}


def for_template(
    style: ChatStyle, tokenizer: Tokenizer, talk: Conversation
) -> tuple[list[Json], Json]:
    """The messages and the variables. What the template would pass over is refused."""
    variables = dict(talk.chat_template_kwargs)
    messages = [message.for_template(style.reasoning.field) for message in talk.messages]
    for name in variables.keys() & (_RESERVED | dict(style.template.tokens).keys()):
        raise RequestError(f"chat_template_kwargs cannot set {name}", "chat_template_kwargs")
    if not style.takes_system and any(x["role"] == "system" for x in messages):
        raise RequestError("this model's chat template takes no system message", "messages")
    dialect, tools = dialect_of(style.template, tokenizer), talk.shown_tools()
    if dialect.syntax and not dialect.renders_calls:
        for message in messages:
            if made := [x["function"] for x in message.pop("tool_calls", [])]:
                message["content"] += dialect.written([(x["name"], x["arguments"]) for x in made])
    optional = {"tools": tools, "reasoning_effort": talk.reasoning_effort}
    variables |= {name: x for name, x in optional.items() if x}

    called = [x.tool_calls[0].function.name for x in talk.messages if x.tool_calls]
    text = style.template.render(messages, **variables) if tools or called else ""
    if tools and not any(x.function.name in text for x in talk.tools):
        raise RequestError("this model's chat template does not take tools", "tools")
    if tools and not dialect.syntax:
        raise RequestError("this model writes calls of tools in an unknown syntax", "tools")
    if talk.reasoning_effort and "reasoning_effort" not in str(style.template.sources):
        complaint = "this model's chat template has no reasoning_effort"
        raise RequestError(complaint, "reasoning_effort", "unsupported_parameter")
    if any(name not in text for name in called):
        raise RequestError("this model's chat template does not take tool_calls", "messages")
    return messages, variables
