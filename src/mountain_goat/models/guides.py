"""Holding an answer to a JSON schema, or to a call of a tool, with llguidance."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mountain_goat.diagnostics import extra
from mountain_goat.models.grammars import Grammar
from mountain_goat.models.network import Network
from mountain_goat.models.requests import ChatRequest, Request
from mountain_goat.text.dialects import dialect_of
from mountain_goat.text.messages import Function, RequestError, Tool

LONGEST_SCHEMA = 100_000
"""In characters of JSON, for all that a request has enforced."""


@dataclass
class Guide:
    """For one choice."""

    matcher: Any = None
    field: str = ""
    """The part of the request that it enforces."""

    def allowed(self) -> NDArray[np.bool_] | None:
        """Which tokens may come next. None is all."""
        if self.matcher is None:
            return None
        biases = self.matcher.compute_logit_bias()
        if self.matcher.is_error():  # From now on it would allow only the end.
            cause = re.split(r"\n +\d+ \||<backtrace>", self.matcher.get_error())[0]
            cause = cause.rpartition("JSON schema: ")[2].removesuffix("<non-verbose/>")
            cause = cause.replace("NoExtensionBias", "nothing satisfies it")
            complaint = f"{self.field} cannot be enforced: {' '.join(cause.split())[:300]}"
            raise RequestError(complaint, self.field)
        return np.frombuffer(biases, np.uint8).astype(np.bool_)

    def accept(self, token: int) -> None:
        if self.matcher is not None:
            self.matcher.consume_token(token)


class _Vocabulary:
    """What llguidance wants of a tokenizer. It keeps special tokens out of a grammar's text."""

    bos_token_id = None

    def __init__(self, network: Network) -> None:
        tokenizer, self.eos_token_id = network.tokenizer, min(network.ends)
        spellings = [tokenizer.decode([n], continues=True) for n in range(network.vocabulary)]
        special = {n for n, token in tokenizer.added.items() if token["special"]} | network.ends
        # Padding has no spelling, and llguidance marks special tokens with a byte that UTF-8 lacks.
        special |= {n for n, x in enumerate(spellings) if x[:1] in (b"", b"\xff")}
        self.tokens = [b"<|%d|>" % n if n in special else x for n, x in enumerate(spellings)]
        self.special_token_ids = sorted(n for n in special if n < network.vocabulary)

    def __call__(self, text: bytes) -> list[int]:
        """Only forced text is encoded, and the grammars force none."""
        return []


class Guides:
    def __init__(self, network: Network) -> None:
        self._network = network

    @cached_property
    def _tokenizer(self) -> Any:
        llguidance = extra("llguidance", "serve")
        vocabulary = llguidance.TokenizerWrapper(_Vocabulary(self._network))
        return llguidance.LLTokenizer(vocabulary, eos_token=sorted(self._network.ends))

    def for_request(self, request: Request, prompt: Sequence[int]) -> list[Guide]:
        """One for each choice. Raises `RequestError` for what cannot be enforced."""
        tools, must_call = _callable(request)
        form = request.response_format
        has_form = form.type != "text" and not must_call
        if not (has_form or must_call or any(x.strict for x in tools)):
            return [Guide() for _ in range(request.n)]
        field = "response_format" if has_form else "tools"
        if request.ignore_eos:
            raise RequestError(f"ignore_eos cannot go with enforced {field}", "ignore_eos")
        if not self._network.ends:
            raise RequestError(f"{field} needs a model that has an end token", field)
        try:
            text = self._grammar(request, prompt, field)
        except RecursionError:
            raise RequestError(f"{field} has too many $refs or levels", field) from None
        llguidance = extra("llguidance", "serve")
        limits = llguidance.LLParserLimits(verbose_errors=False)
        matcher = llguidance.LLMatcher(self._tokenizer, text, log_level=0, limits=limits)
        Guide(matcher, field).allowed()
        return [Guide(matcher.deep_copy(), field) for _ in range(request.n)]

    def _grammar(self, request: Request, prompt: Sequence[int], field: str) -> str:
        (tools, must_call), tokenizer = _callable(request), self._network.tokenizer
        given = request.response_format.json_schema
        schema = given.definition if given else {"type": "object"}
        if len(json.dumps([schema, *(x.parameters for x in tools)])) > LONGEST_SCHEMA:
            complaint = f"{field} may have at most {LONGEST_SCHEMA} characters of JSON schema"
            raise RequestError(complaint, field)
        dialect, grammar = dialect_of(self._network.style.template, tokenizer), Grammar(tokenizer)
        is_chat, has_form = isinstance(request, ChatRequest), field == "response_format"
        thought = dialect.thought_after(tokenizer, prompt) if is_chat else ("", "")
        answers = [grammar.content(schema, thought)] if has_form else []
        if isinstance(request, ChatRequest) and tools:
            assert dialect.syntax  # Or the prompt was refused.
            many = request.parallel_tool_calls and not isinstance(request.tool_choice, Tool)
            answers.append(grammar.calls(dialect.syntax, tools, many, not (has_form or must_call)))
        return grammar.whole(thought, answers)


def _callable(request: Request) -> tuple[list[Function], bool]:
    """The tools that the answer may call, and whether it must call one."""
    if not isinstance(request, ChatRequest) or request.tool_choice == "none":
        return [], False
    tools, choice = [x.function for x in request.tools], request.tool_choice
    if len({x.name for x in tools}) < len(tools):
        raise RequestError("two tools have the same name", "tools")
    if isinstance(choice, Tool):
        tools = [x for x in tools if x.name == choice.function.name]
    if choice != "auto" and not tools:
        raise RequestError("tool_choice asks for a tool that is not in tools", "tool_choice")
    return tools, choice != "auto"
