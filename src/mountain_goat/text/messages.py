"""Messages and tools in OpenAI's words, for requests and for training data alike."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from mountain_goat.diagnostics import UsageError
from mountain_goat.text.tokenizing import Json

_HARMLESS = {
    "user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
    "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "prompt_cache_breakpoint",
    "parsed", "parsed_arguments",  # OpenAI's client adds these two to the messages it gets.
}  # fmt: skip
"""These cannot change an answer."""


class RequestError(UsageError):
    """The request is at fault, and `field` says where."""

    def __init__(self, message: str, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.field, self.code = field, code


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A null is the same as leaving the field out."""
        if not isinstance(given, dict):
            return given
        return {key: x for key, x in given.items() if x is not None and key not in _HARMLESS}


_Form = TypeVar("_Form", bound=Strict)


def parsed(form: type[_Form], given: Any) -> _Form:
    try:
        return form.model_validate(given)
    except ValidationError as errors:
        # Of a union's complaints, the one that got furthest is the one that was meant.
        first, *others = errors.errors()
        alike = (x for x in others if x["loc"][:1] == first["loc"][:1])
        error = max((first, *alike), key=lambda x: (len(x["loc"]), not x["type"].endswith("_type")))
        steps = []
        for step in error["loc"]:  # Those that lead nowhere in what was given name a union's arms.
            if step in given if isinstance(given, dict) else isinstance(step, int):
                steps.append(step)
                given = given[step]
        field = ".".join(map(str, [*steps, *error["loc"][-1:] * (error["type"] == "missing")]))
        if error["type"] == "extra_forbidden":
            raise RequestError(
                f"{field} is not supported", field, "unsupported_parameter"
            ) from None
        cause = error["msg"].removeprefix("Value error, ")
        raise RequestError(f"{field or 'the request'}: {cause}", field or None) from None


class Part(Strict):
    type: Literal["text"]
    text: str


class Called(Strict):
    name: str
    arguments: str | Json

    def as_object(self) -> Json:
        given = self.arguments
        try:
            found = (
                from_json(given or "{}", allow_inf_nan=False) if isinstance(given, str) else given
            )
        except ValueError as error:
            raise ValueError(f"a call's arguments are not valid JSON: {error}") from None
        if not isinstance(found, dict):
            raise ValueError("a call's arguments must be a JSON object")
        return found


class Call(Strict):
    function: Called
    id: str = ""
    type: Literal["function"] = "function"
    index: int = 0


class Message(Strict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] = []
    tool_call_id: str | None = None
    annotations: Annotated[list[Any], Field(max_length=0)] = []

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.role != "assistant" and (self.content is None or self.tool_calls):
            raise ValueError(f"a {self.role}'s message needs content, and cannot have tool_calls")
        self.for_template()
        return self

    def for_template(self, reasoning_field: str = "") -> Json:
        """Templates want plain text, and a call's arguments as an object."""
        content = self.content or ""
        message: Json = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True) | {
            "role": "system" if self.role == "developer" else self.role,
            "content": content if isinstance(content, str) else "".join(x.text for x in content),
        }
        if self.reasoning_content:
            message[reasoning_field or "reasoning_content"] = self.reasoning_content
        for call in self.tool_calls:
            function = {"name": call.function.name, "arguments": call.function.as_object()}
            made = {"id": call.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        return message


class Function(Strict):
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,128}$")]
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Tool(Strict):
    type: Literal["function"]
    function: Function


class Conversation(Strict):
    """All that a chat template is given."""

    messages: Annotated[list[Message], Field(min_length=1)]
    tools: Annotated[list[Tool], Field(max_length=512)] = []
    reasoning_effort: str | None = None
    chat_template_kwargs: Json = {}

    def shown_tools(self) -> list[Json]:
        return [tool.model_dump(exclude_none=True) for tool in self.tools]
