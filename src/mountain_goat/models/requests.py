"""What may be asked of a `Chat`, in OpenAI's words. Any other field is refused by name."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mountain_goat.text.messages import Conversation, Strict, Tool
from mountain_goat.text.tokenizing import Json

MOST_CHOICES = 128
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Stop = Annotated[str, Field(min_length=1, max_length=1024)]


class Schema(Strict):
    name: str = ""
    description: str = ""
    definition: Annotated[Json, Field(alias="schema")]
    strict: bool = True


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("json_schema goes with the type json_schema, and only with that")
        return self


class StreamOptions(Strict):
    include_usage: bool = False
    include_obfuscation: bool = False


class Request(Strict):
    """What is left out is as the model's files have it."""

    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    stop: _Stop | Annotated[list[_Stop], Field(max_length=64)] = Field(default=[])
    ignore_eos: bool = False
    seed: int | None = None
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_k: Annotated[int, Field(ge=0, le=1 << 30)] | None = None
    top_p: _Share | None = None
    min_p: _Share | None = None
    repeat_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: dict[str | int, Annotated[float, Field(ge=-100, le=100)]] = Field(default={})
    response_format: ResponseFormat = ResponseFormat(type="text")


class ChatRequest(Conversation, Request):
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    modalities: list[Literal["text"]] = Field(default=[])

    def shown_tools(self) -> list[Json]:
        return [] if self.tool_choice == "none" else super().shown_tools()


class CompletionRequest(Request):
    prompt: str | Annotated[list[str] | list[int] | list[list[int]], Field(min_length=1)]
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    echo: Literal[False] = False
    best_of: Literal[1] = 1
