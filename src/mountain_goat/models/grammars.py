"""What a request demands of an answer, as a grammar in llguidance's dialect of Lark."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from mountain_goat.text.dialects import (
    ANALYSIS,
    BARE,
    FINAL,
    HARMONY,
    QUOTE,
    Syntax,
    referent,
    types_of,
)
from mountain_goat.text.messages import Function, RequestError
from mountain_goat.text.tokenizing import Json, Tokenizer

# Forcing would have llguidance encode pieces of text, to which SentencePiece adds a space.
_PREAMBLE = r"""%llguidance {"no_forcing": true}
TEXT: /(?s:.*)/
GAP: /[ \n]{1,2}/
"""
_SPACE = r"[ ]|\n[ \t]{0,20}"
_DEFINITIONS = {"$defs", "definitions"}
_REMARKS = {"title", "description", "default", "examples", "$schema", "$comment", *_DEFINITIONS}
_OF_OBJECTS = {"type", "properties", "required", "additionalProperties"}
_DEEPEST = 16
_MOST_REACH = 1000
"""llguidance follows `$ref` by recursion, and a long chain of them overflows its stack."""
_MOST_RULES, _MOST_CHARACTERS = 4096, 1 << 20


class Grammar:
    """Its methods give expressions, and add the rules that those need."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._rules: list[str] = []
        self._characters = 0

    def whole(self, thought: tuple[str, str], answers: Sequence[str]) -> str:
        """Any of the answers, after reasoning if there may be some."""
        start, end = thought
        reasoning = self._until(end, start) if end else ""
        reasoning = f"({reasoning})?" if start else reasoning
        return "\n".join([f"{_PREAMBLE}start: {reasoning} ({' | '.join(answers)})", *self._rules])

    def content(self, schema: Json, thought: tuple[str, str]) -> str:
        return f"{self._text(FINAL) if thought == ANALYSIS else 'GAP?'} {self._json(schema, True)}"

    def calls(self, syntax: Syntax, tools: Sequence[Function], many: bool, chats: bool) -> str:
        """If the model `chats`, it may write text before its calls, or in place of them."""
        call = self._rule(" | ".join(self._call(syntax, tool) for tool in tools))
        if syntax is HARMONY:
            return f"{call} | {self._text(FINAL)} TEXT" if chats else call
        if syntax is BARE:
            return f"GAP? {call}" + r" | /[ \n]{0,2}[^\s{](?s:.*)/" * chats
        if syntax.is_list:
            call = f'"[" {call} ' + f'(", " {call})* ' * many + '"]"'
        rest, start = f"{call} {self._text(syntax.end)}", self._text(syntax.start)
        more = f' ("\\n"? {start} {rest})*' * (many and not syntax.is_list)
        if chats:
            return f"{self._until(syntax.start)} {rest}{more} | TEXT"
        return f"GAP? {start} {rest}{more}"

    def _rule(self, body: str, attribute: str = "") -> str:
        self._characters += len(body)
        if len(self._rules) > _MOST_RULES or self._characters > _MOST_CHARACTERS:
            raise RequestError("tools have too many parameters to be enforced", "tools")
        self._rules.append(f"r{len(self._rules)}{attribute}: {body}")
        return f"r{len(self._rules) - 1}"

    def _text(self, text: str) -> str:
        """Of the syntax's own, so it may have special tokens."""
        parts = self._tokenizer.split(text)
        return " ".join(f"<[{x}]>" if isinstance(x, int) else _quoted(x) for x in parts)

    def _until(self, end: str, start: str = "") -> str:
        """Any text from `start` to the first `end`."""
        before, after = self._text(start), self._text(end)
        if "<[" in after:
            return f"{before} TEXT {after}"
        if "<[" in before:
            return f"{before} {self._until(end)}"
        return self._rule(f"{before} TEXT {after}", "[lazy]")

    def _json(self, schema: Any, is_strict: bool) -> str:
        """The options are set last, since a schema's own could switch its checks off."""
        options = {"whitespace_pattern": _SPACE, "lenient": not is_strict}
        schema = schema if isinstance(schema, dict) else {"allOf": [schema]}
        if _reach(schema) > _MOST_REACH:
            raise RecursionError
        return self._rule(f"%json {json.dumps(schema | {'x-guidance': options})}")

    def _call(self, syntax: Syntax, tool: Function) -> str:
        schema = {"type": "object"} | (tool.parameters or {"additionalProperties": False})
        if schema["type"] != "object":
            raise RequestError(f"the parameters of {tool.name} must be an object", "tools")
        before, after = syntax.layout.replace("$name", tool.name).split("$arguments")
        if syntax.arguments == "json":
            arguments = self._json(schema, bool(tool.strict))
        else:
            arguments = _Arguments(self, syntax, tool, schema).members(schema, 0)
        return f"{self._text(before)} {arguments} {self._text(after)}"


class _Arguments:
    """For a syntax that writes each argument by itself. Values are JSON where that can be read."""

    def __init__(self, grammar: Grammar, syntax: Syntax, tool: Function, root: Json) -> None:
        self._grammar, self._syntax, self._tool, self._root = grammar, syntax, tool, root
        if re.search(r'"\$ref": "(?!#/\$defs/|#/definitions/)', json.dumps(root)):
            complaint = f"in {syntax.name}, a $ref of {tool.name} must be to its $defs"
            raise RequestError(complaint, "tools")

    def _approximate(self, what: Any) -> None:
        if self._tool.strict:
            complaint = f"{self._tool.name} cannot be strict: {what} cannot be enforced"
            raise RequestError(f"{complaint} in this model's syntax, {self._syntax.name}", "tools")

    def members(self, schema: Json, depth: int) -> str:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        if not (isinstance(properties, dict) and isinstance(required, list)):
            complaint = f"{self._tool.name} needs an object for properties, and a list for required"
            raise RequestError(complaint, "tools")
        for key in sorted(schema.keys() - _OF_OBJECTS - _REMARKS):
            self._approximate(key)
        if any(str(x) not in properties for x in required):
            self._approximate("a required name that is not in properties")
        kind, rule = self._syntax.arguments, self._grammar._rule
        comma = {"xml": "", "python": '", "', "gemma": '","'}[kind]
        first = later = '""'  # The members from here on, without and with a comma before them.
        # Gemma's template shows the parameters in alphabetical order.
        for key in reversed(sorted(properties, key=str.lower) if kind == "gemma" else properties):
            if not re.fullmatch(r"[\w.-]+", key):
                complaint = f"the parameter {key!r} cannot be written in {self._syntax.name}"
                raise RequestError(complaint, "tools")
            name = {"xml": f"<parameter={key}>\n", "python": f"{key}=", "gemma": f"{key}:"}[kind]
            ending = '"\\n"' * (kind == "xml")
            value = self._value(properties[key], depth + 1)
            member = rule(f"{_quoted(name)} ({value}) {ending} {later}")
            is_optional = key not in required
            first = rule(member + f" | {first}" * is_optional)
            later = rule(f"{comma} {member}" + f" | {later}" * is_optional)
        return f'"{{" {first} "}}"' if kind == "gemma" else first

    def _value(self, schema: Any, depth: int) -> str:
        grammar, kind = self._grammar, self._syntax.arguments
        start, end = {"xml": ("", "\n</parameter>"), "gemma": (QUOTE, QUOTE)}.get(kind, ("", ""))
        closing = grammar._text(end) * (kind == "xml")
        types = types_of(schema, self._root)
        keys = schema.keys() - _REMARKS if types and depth < _DEEPEST else {"depth"}

        def either(parts: Any) -> str:
            return " | ".join(grammar._rule(self._value(x, depth + 1)) for x in parts)

        if keys == {"$ref"} and ("string" in types or kind == "gemma"):
            return self._value(referent(schema, self._root), depth + 1)
        if keys == {"anyOf"} and kind != "xml" and isinstance(schema["anyOf"], list):
            return either(schema["anyOf"])
        if end and "string" in types:
            if kind == "xml" and not types <= {"string", "null"}:
                self._approximate("a choice between a string and another type")
            if keys == {"anyOf"} and isinstance(schema["anyOf"], list):
                return either(schema["anyOf"])
            if keys == {"type"} and isinstance(schema["type"], list):
                return either({"type": x} for x in schema["type"])
            values = [schema["const"]] if "const" in keys else schema.get("enum")
            if isinstance(values, list) and keys <= {"type", "enum", "const"}:
                words = (f"{grammar._text(start)} {_quoted(x)} {grammar._text(end)}"
                         if isinstance(x, str) else f"{_quoted(json.dumps(x))} {closing}"
                         for x in values)  # fmt: skip
                return " | ".join(words)
            if keys == {"type"}:
                return grammar._until(end.lstrip(), start)
            if kind == "xml":
                self._approximate(f"a string's {min(keys - {'type'})}")
            if kind == "xml" or not self._tool.strict:
                return grammar._until(end.lstrip(), start)
        if kind == "gemma" and types == {"array"} and keys == {"type", "items"}:
            item = either([schema["items"]])
            return f'"[" ({item} ("," {item})*)? "]"'
        if kind == "gemma" and types == {"object"} and {"properties"} < keys <= _OF_OBJECTS:
            return self.members(schema, depth)
        shared = {x: self._root[x] for x in _DEFINITIONS & self._root.keys()}
        value = grammar._json({"allOf": [schema], **shared}, bool(self._tool.strict))
        if kind != "gemma" and types == {"boolean"} and keys == {"type"}:
            value = f'({value} | "True" | "False")'
        if kind == "python" and "string" in types and keys == {"type"}:
            value = rf"({value} | /'([^'\\]|\\['\\nt])*'/)"
        return f"{value} {closing}"


def _reach(part: Any, depth: int = 0) -> int:
    """The depths of all `$ref`s, added up. No path through a schema is longer than that."""
    if isinstance(part, dict):
        return depth * ("$ref" in part) + _reach(list(part.values()), depth)
    return sum(_reach(x, depth + 1) for x in part) if isinstance(part, list) else 0


def _quoted(text: str) -> str:
    return json.dumps(text) if text else ""
