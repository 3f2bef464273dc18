"""The syntaxes in which models write reasoning and tool calls, and which a chat template uses."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from mountain_goat.text.chat_templates import ChatTemplate, TemplateError, verbatim
from mountain_goat.text.tokenizing import Json, Tokenizer

Calls = list[tuple[str, Any]]
Schemas = Mapping[str, Json]
"""Each tool's parameters, by its name."""

QUOTE = '<|"|>'
_STRING = r'"(?:[^"\\]|\\.)*"'
_MOST_CASES = 32
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_TYPES = {
    str: "string", int: "integer", float: "number", bool: "boolean", list: "array",
    dict: "object", type(None): "null",
}  # fmt: skip


def _json(text: str) -> Any:
    return json.loads(text, strict=False)


def _parts(pattern: str, text: str) -> tuple[str, ...]:
    if not (found := re.fullmatch(pattern, text.strip(), re.DOTALL)):
        raise ValueError(text)
    return found.groups()


def _json_calls(text: str, _: Schemas) -> Calls:
    def call(given: Any) -> tuple[str, Any]:
        match given:
            case {"name": str(name), "arguments": x} | {"name": str(name), "parameters": x}:
                return name, _json(x) if isinstance(x, str) else x
            case {"name": str(name)} if len(given) == 1:
                return name, {}
        raise ValueError(text)

    given = _json(text)
    return [call(x) for x in (given if isinstance(given, list) else [given])]


def _mistral_call(text: str, _: Schemas) -> Calls:
    name, arguments = _parts(r"([\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\](.*)", text)
    return [(name, _json(arguments))]


def _harmony_call(text: str, _: Schemas) -> Calls:
    name, arguments = _parts(r".*?to=functions\.([\w.-]+).*?<\|message\|>(.*)", text)
    return [(name, _json(arguments))]


def _gemma_call(text: str, _: Schemas) -> Calls:
    def as_json(found: re.Match[str]) -> str:
        if found[1] is not None:
            return json.dumps(found[1])
        return (
            f"{json.dumps(found[2].strip())}:" if found[2] else _CONSTANTS.get(found[0], found[0])
        )

    name, arguments = _parts(r"call:([\w.-]+)(\{.*)", text)
    quote, key = re.escape(QUOTE), r'(?<=[{,])([^][{},:"<]+):'
    words = f"(?s){quote}(.*?){quote}|{_STRING}|{key}|None"
    return [(name, _json(re.sub(words, as_json, arguments)))]


def _python(text: str, has_calls: bool = False) -> Any:
    """A literal, or a list with `f(a=1)` as `["f", {"a": 1}]`. It is made JSON, and never run."""

    def escape(found: re.Match[str]) -> str:
        known = {"\\'": "'", '"': '\\"', "\\x": "\\u00"}
        return known.get(found[0]) or "\\" * (found[0][1] not in '"\\/bfnrtu') + found[0]

    def as_json(found: re.Match[str]) -> str:
        if found[1]:
            return '"' + re.sub(r'(?s)\\.|"', escape, found[1][1:-1]) + '"'
        if found[3]:
            return f'["{found[2]}", {{' if found[3] == "(" else f'"{found[2]}":'
        return "}]" if found[0] == ")" else _CONSTANTS.get(found[0], found[0])

    words = rf"(?s)({_STRING}|'(?:[^'\\]|\\.)*')|([\w.-]+)\s*([(=])|[\w.-]+|\)"
    value = _json(re.sub(words, as_json, text))
    if sum(x[3] == "(" for x in re.finditer(words, text)) != (len(value) if has_calls else 0):
        raise ValueError(text)
    return value


def _python_calls(text: str, _: Schemas) -> Calls:
    [calls] = _parts(r"(\[.*\)\s*\])", text)
    return [(name, arguments) for name, arguments in _python(calls, has_calls=True)]


def types_of(schema: Any, root: Json) -> set[str]:
    """The JSON types that a schema names, if it names any."""

    def listed(given: Any) -> list[Any]:
        return given if isinstance(given, list) else [given] * (given is not None)

    types, cases = set(), [schema]
    for case in islice(cases, _MOST_CASES):  # The list grows, and a `$ref` may lead in a circle.
        if isinstance(case, dict):
            values = listed(case.get("enum")) + [case.get("const")] * ("const" in case)
            named = set(map(str, listed(case.get("type")))) or {
                _TYPES.get(type(x), "") for x in values
            }
            others = [*listed(case.get("anyOf")), *listed(case.get("oneOf")), referent(case, root)]
            types |= named
            cases += [] if named else filter(None, others)
    return types


def referent(schema: Json, root: Json) -> Any:
    """What its `$ref` names, or None."""
    found: Any = root
    for step in str(schema.get("$ref")).removeprefix("#/").split("/"):
        found = found.get(step) if isinstance(found, dict) else None
    return found


def _xml_call(text: str, schemas: Schemas) -> Calls:
    """Strings have no quotes, so only the schema tells 7 from "7"."""

    def typed(key: str, written: str) -> Any:
        types = types_of(root.get("properties", {}).get(key), root)
        with suppress(ValueError):
            value = _python(written)
            kind = _TYPES[type(value)]
            fits = kind in types or (kind == "integer" and "number" in types)
            if "string" not in types or (fits and kind != "string"):
                return value
        return written

    name, rest = _parts(r"<function=([\w.-]+)>(.*)</function>", text)
    parameter = r"(?s)<parameter=([^>]+)>\n?(.*?)\n?</parameter>"
    if re.sub(parameter, "", rest).strip():
        raise ValueError(text)
    root = schemas.get(name, {})
    return [(name, {key: typed(key, x) for key, x in re.findall(parameter, rest)})]


class Syntax(NamedTuple):
    """Calls are written between `start` and `end`. With no `end`, they stop with their JSON."""

    name: str
    start: str
    layout: str
    """One call, with `$name` and `$arguments` in it."""
    end: str
    parse: Callable[[str, Schemas], Calls]
    arguments: str = "json"
    is_list: bool = False
    """Whether the calls are in one pair of brackets, and not each after a `start` of its own."""


_OBJECT = '{"name": "$name", "arguments": $arguments}'
_ID = "a1b2c3d4e"
_TAGS = "<tool_call>", "</tool_call>"
_MISTRAL, _PYTHON = "[TOOL_CALLS]", ("<|tool_call_start|>", "<|tool_call_end|>")
_XML = "\n<function=$name>\n$arguments</function>\n"
_HARMONY = "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$arguments"
HARMONY = Syntax("Harmony", "", _HARMONY, "", _harmony_call)
BARE = Syntax("bare JSON", "", '{"name": "$name", "parameters": $arguments}', "", _json_calls)
SYNTAXES = (
    Syntax("Python", _PYTHON[0], "$name($arguments)", _PYTHON[1], _python_calls, "python", True),
    Syntax("JSON in tags", _TAGS[0], f"\n{_OBJECT}\n", _TAGS[1], _json_calls),
    Syntax("XML", _TAGS[0], _XML, _TAGS[1], _xml_call, "xml"),
    Syntax("Gemma 4", "<|tool_call>", "call:$name$arguments", "<tool_call|>", _gemma_call, "gemma"),
    Syntax("Mistral's list", _MISTRAL, _OBJECT, "", _json_calls, is_list=True),
    Syntax("Mistral", _MISTRAL, "$name[ARGS]$arguments", "", _mistral_call),
    Syntax("Mistral's ids", _MISTRAL, f"$name[CALL_ID]{_ID}[ARGS]$arguments", "", _mistral_call),
    BARE,
)  # fmt: skip
ANALYSIS = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
_THOUGHTS = (
    ANALYSIS,
    ("<|channel>thought", "<channel|>"),
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
)


@dataclass(frozen=True)
class Dialect:
    thought: tuple[str, str]
    """What reasoning is between. Both are empty for a model that does not reason."""
    syntax: Syntax | None
    renders_calls: bool
    """If not, the template expects earlier calls in a message's content."""
    silent: frozenset[int]
    """The special tokens that are no part of either syntax."""

    def thought_after(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> tuple[str, str]:
        """What is left of the `thought`'s two marks, since a prompt may end in either."""
        tail = tokenizer.decode(prompt[-32:]).decode(errors="replace").rstrip()
        if self.thought == ANALYSIS or not tail.endswith(self.thought):
            return self.thought
        return "", "" if tail.endswith(self.thought[1]) else self.thought[1]

    def written(self, calls: Calls) -> str:
        """For a template that does not render calls, whose syntax is Python or JSON in tags."""
        assert self.syntax
        start, end = verbatim(self.syntax.start), verbatim(self.syntax.end)

        def dumped(value: Any) -> str:
            return json.dumps(value, ensure_ascii=False)

        def keywords(given: Json) -> str:
            pairs = ((k, x if isinstance(x, bool | None) else dumped(x)) for k, x in given.items())
            return ", ".join(f"{key}={x}" for key, x in pairs)

        if self.syntax.is_list:
            return f"{start}[{', '.join(f'{name}({keywords(x)})' for name, x in calls)}]{end}"
        return "\n".join(f"{start}\n{dumped({'name': n, 'arguments': x})}\n{end}" for n, x in calls)


@cache
def dialect_of(template: ChatTemplate, tokenizer: Tokenizer) -> Dialect:
    source = "".join(text for _, text in template.sources)
    added = {token["content"] for token in tokenizer.added.values()}
    known = (x for where in (source, added) for x in _THOUGHTS if x[0] in where or x[1] in where)
    thought, answer = next(known, ("", "")), _marked_call(template)

    def is_used(syntax: Syntax) -> bool:
        head = syntax.start + "[" * syntax.is_list + syntax.layout.partition("$arguments")[0]
        head = "".join(head.replace("$name", "marked").split())
        return head in answer if syntax.start else answer.startswith(head)

    if thought == ANALYSIS:
        syntax = HARMONY if "to=functions.marked" in answer else None
    elif "marked" in answer:
        syntax = next(filter(is_used, SYNTAXES), None)
    else:  # LFM2's and SmolLM3's templates list the tools, but have no way to write a call.
        syntax = next((x for x in SYNTAXES[:2] if x.start in source or x.start in added), None)
    marks = "".join((*thought, *(syntax[1:4] if syntax else ()))) + QUOTE
    specials = (x for x in tokenizer.added.values() if x["special"])
    silent = frozenset(x["id"] for x in specials if x["content"] not in marks)
    return Dialect(thought, syntax, "marked" in answer, silent)


def _marked_call(template: ChatTemplate) -> str:
    """What the template adds to a prompt for a call of `marked`, without white space."""
    parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}}
    function = {"name": "marked", "description": "B.", "parameters": parameters}
    called = {"name": "marked", "arguments": {"a": "b"}}
    call = {"id": _ID, "type": "function", "function": called}
    question = {"role": "user", "content": "\ue000"}
    answer: Json = {"role": "assistant", "content": "", "tool_calls": [call]}
    tools = [{"type": "function", "function": function}]
    try:
        prompt = template.render([question], tools=tools).rpartition("\ue000")[2]
        whole = template.render([question, answer], False, tools=tools).rpartition("\ue000")[2]
    except TemplateError:
        return ""
    return "".join(whole.removeprefix(prompt).split())
