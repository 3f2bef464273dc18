"""A model's chat template, rendered whole in Jinja's sandbox, as transformers renders it."""

from __future__ import annotations

import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NoReturn

from mountain_goat import files
from mountain_goat.diagnostics import extra
from mountain_goat.files.errors import ContentError
from mountain_goat.text.tokenizing import Json, Tokenizer, read_text

_ESCAPE = str(10**23 + secrets.randbelow(10**23))
"""Stands before a character's code. Digits come through all of a template's filters unchanged."""
_VERBATIM = str(10**23 + secrets.randbelow(10**23))


def verbatim(text: str) -> str:
    """For a message: text that `parts` takes as the template's own, special tokens and all."""
    return f"{_VERBATIM}{text.encode().hex()}{_VERBATIM}"


class TemplateError(ContentError):
    """The template rejects a conversation, or is itself faulty."""


@dataclass(frozen=True)
class ChatTemplate:
    sources: tuple[tuple[str, str], ...]
    """By name. `tool_use`, if there is one, takes the place of `default` when there are tools."""
    tokens: tuple[tuple[str, str], ...]
    """Such as `bos_token`."""

    def render(
        self,
        messages: Sequence[Json],
        prompts: bool = True,
        now: Callable[[str], str] = time.strftime,
        **variables: Any,
    ) -> str:
        """With `prompts`, the text ends where the model is to answer."""
        sources, given = dict(self.sources), {"tools": None, "documents": None, **variables}
        name = "tool_use" if given["tools"] is not None and "tool_use" in sources else "default"
        given |= {"messages": list(messages), "add_generation_prompt": prompts, "strftime_now": now}
        try:
            return str(_compiled(sources[name]).render(dict(self.tokens) | given))
        except ContentError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            _refuse(f"{type(error).__name__}: {error}")

    def parts(
        self, tokenizer: Tokenizer, messages: Sequence[Json], prompts: bool = True, **variables: Any
    ) -> list[str | int]:
        """What `Tokenizer.encode` takes. Only the template's own text yields special tokens.

        Which those are shows when every mark that a special token is spelt with is escaped in
        what was given. But a template may look into a message, for `</think>` say, so the result
        is the least escaped rendering that has just those tokens.
        """

        def rendered(said: Any, others: Any) -> list[str | int]:
            pieces = self.render(said, prompts, **others).split(_VERBATIM)
            pieces[1::2] = (bytes.fromhex(x).decode() for x in pieces[1::2])
            parts = tokenizer.split("".join(pieces))
            return [_unescaped(x) if isinstance(x, str) else x for x in parts]

        def specials(parts: list[str | int]) -> list[int]:
            return [x for x in parts if isinstance(x, int)]

        given, (whole, marks) = [messages, variables], _special_patterns(tokenizer)
        safe = rendered(*(escaped := _escaped(given, marks)))
        if escaped == given:
            return safe
        candidates = (rendered(*_escaped(given, x)) for x in (None, whole))
        return next((x for x in candidates if specials(x) == specials(safe)), safe)

    @cached_property
    def strings(self) -> list[str]:
        """Its string literals, among which is whatever it looks for in a message."""
        tree = _sandbox().parse(_plain(dict(self.sources)["default"]))
        constants = (x.value for x in tree.find_all(extra("jinja2.nodes").Const))
        return sorted({x for x in constants if isinstance(x, str) and x.strip()})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(f"its chat template fails ({message})")


@cache
def _sandbox() -> Any:
    def tojson(x: Any, ensure_ascii: bool = False, indent: Any = None, **style: Any) -> str:
        return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, **style)

    sandbox = extra("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"], sandbox.globals["raise_exception"] = tojson, _refuse
    return sandbox


def _plain(source: str) -> str:
    """Without the `generation` tags, which only mark the answers for training."""
    return re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source)


@cache
def _compiled(source: str) -> Any:
    return _sandbox().from_string(_plain(source))


@cache
def _special_patterns(tokenizer: Tokenizer) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For any special token; and for any mark in one, or all of one that has no mark."""
    names = [token["content"] for token in tokenizer.added.values() if token["special"]]
    marks = {x for name in names for x in re.findall(r"[^\w\s]", name) or [name]}
    whole, mark = ("|".join(map(re.escape, sorted(x))) or "(?!)" for x in (names, marks))
    return re.compile(whole), re.compile(mark)


def _escaped(tree: Any, unwanted: re.Pattern[str] | None) -> Any:
    if isinstance(tree, dict):
        return {_escaped(key, unwanted): _escaped(x, unwanted) for key, x in tree.items()}
    if isinstance(tree, list | tuple):
        return [_escaped(x, unwanted) for x in tree]
    if unwanted and isinstance(tree, str):
        return unwanted.sub(lambda x: f"{_ESCAPE}{ord(x[0][0]):07}{x[0][1:]}", tree)
    return tree


def _unescaped(text: str) -> str:
    if _ESCAPE not in text:
        return text
    return re.sub(rf"{_ESCAPE}(\d{{7}})", lambda x: chr(int(x[1])), text)


def read_chat_template(
    path: str, exists: Callable[[str], bool], default: str = ""
) -> ChatTemplate | None:
    """Other files are looked for through `exists`, so that the compile cache can record them."""
    config = _from_gguf(path) if path.lower().endswith(".gguf") else _from_folder(path, exists)
    if not (given := config.get("chat_template") or default):
        return None
    named = [{"name": "default", "template": given}] if isinstance(given, str) else given
    sources = {each["name"]: each["template"] for each in named}
    if not sources.get("default"):
        raise ContentError("none of its chat templates is named default")
    return ChatTemplate(tuple(sources.items()), tuple(_tokens(config)))


def _tokens(config: Json) -> Iterator[tuple[str, str]]:
    others = config.get("extra_special_tokens")
    for name, token in (config | (others if isinstance(others, dict) else {})).items():
        if name.endswith("_token") and token and isinstance(token, str | dict):
            yield name, token["content"] if isinstance(token, dict) else token


def _from_gguf(path: str) -> Json:
    given, key = files.gguf_metadata(path), "tokenizer.chat_template"
    names = {"default": key, "tool_use": f"{key}.tool_use"}
    config: Json = {
        "chat_template": [{"name": x, "template": given[y]} for x, y in names.items() if y in given]
    }
    for end in "bos", "eos":
        if (number := given.get(f"tokenizer.ggml.{end}_token_id")) is not None:
            config[f"{end}_token"] = given["tokenizer.ggml.tokens"][number]
    return config


def _from_folder(path: str, exists: Callable[[str], bool]) -> Json:
    settings, own, older = (
        os.path.join(os.path.dirname(path), name)
        for name in ("tokenizer_config.json", "chat_template.jinja", "special_tokens_map.json")
    )
    settings, own = (settings, path) if path.endswith(".jinja") else (path, own)
    config: Json = json.loads(read_text(settings)) if settings == path or exists(settings) else {}
    if "added_tokens_decoder" not in config and exists(older):
        config |= json.loads(read_text(older))
    if own == path or exists(own):
        config["chat_template"] = text = read_text(own)
        if not text.strip():
            raise ContentError("its chat_template.jinja is empty")
        if len(config) == 1 and re.search(r"\b[be]os_token\b", text):
            raise ContentError("its tokens must be named in a tokenizer_config.json beside it")
        if exists(
            tools := os.path.join(os.path.dirname(path), "additional_chat_templates/tool_use.jinja")
        ):
            named = {"default": text, "tool_use": read_text(tools)}
            config["chat_template"] = [{"name": x, "template": y} for x, y in named.items()]
    return config
