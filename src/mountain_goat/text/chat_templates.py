"""A chat template as the constant text between its messages, found by rendering it with markers."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from functools import partial
from typing import NoReturn, TypeAlias

from mountain_goat import files
from mountain_goat.diagnostics import extra
from mountain_goat.files.errors import ContentError, reporting
from mountain_goat.text.tokenizing import Json, read_text

_MARK = "\ue000Mark\ue001"
_REFUSAL = "its chat template does not just put fixed text round each message"
_SPACES = " \t\r\n"

Pieces: TypeAlias = "dict[str, str | bool | Pieces]"


def read_chat_template(
    path: str, exists: Callable[[str], bool], now: Callable[[str], str]
) -> Pieces:
    """The template's fixed pieces. Other files and the date are looked up through `exists` and
    `now`, so that the compile cache can record them."""
    sandbox = extra("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    sandbox.globals.update(raise_exception=_refuse, strftime_now=now)
    with reporting("use", path):
        try:
            source, tokens = _source(path, exists)
            # These tags only mark the answers for training.
            source = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", source)
            source = re.sub(r"(\{%-?\s*end)generation\b", r"\1if", source)
            constants = sandbox.parse(source).find_all(extra("jinja2.nodes").Const)
            strings = {x.value for x in constants if isinstance(x.value, str) and x.value.strip()}
            render = sandbox.from_string(source).render
            return _pieces(partial(render, tools=None, documents=None, **tokens), sorted(strings))
        except (ContentError, files.FileError):
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            _refuse(f"{type(error).__name__}: {error}")


def _refuse(message: str) -> NoReturn:
    raise ContentError(f"its chat template fails ({message})")


def _source(path: str, exists: Callable[[str], bool]) -> tuple[str, Json]:
    if path.lower().endswith(".gguf"):
        given = files.gguf_metadata(path)
        config = {"chat_template": given.get("tokenizer.chat_template")}
        for end in "bos", "eos":
            if (number := given.get(f"tokenizer.ggml.{end}_token_id")) is not None:
                config[f"{end}_token"] = given["tokenizer.ggml.tokens"][number]
    else:
        settings, own = (
            os.path.join(os.path.dirname(path), name)
            for name in ("tokenizer_config.json", "chat_template.jinja")
        )
        settings, own = (settings, path) if path.endswith(".jinja") else (path, own)
        config = json.loads(read_text(settings)) if settings == path or exists(settings) else {}
        older = os.path.join(os.path.dirname(path), "special_tokens_map.json")
        if "added_tokens_decoder" not in config and exists(older):
            config |= json.loads(read_text(older))
        if own == path or exists(own):
            config["chat_template"] = text = read_text(own)
            if len(config) == 1 and re.search(r"\b[be]os_token\b", text):
                raise ContentError("its tokens must be named in a tokenizer_config.json beside it")
    source = config.get("chat_template")
    if isinstance(source, list):
        source = {each["name"]: each["template"] for each in source}.get("default")
    if not source:
        raise ContentError("it has no chat template")
    return source, {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and token
    }


def _pieces(template: Callable[..., str], strings: list[str]) -> Pieces:
    def render(roles: str, contents: list[str], prompts: bool = True) -> str:
        messages = [{"role": role, "content": x} for role, x in zip(roles.split(), contents)]
        return template(messages=messages, add_generation_prompt=prompts)

    def around(roles: str, prompts: bool = True) -> list[str]:
        found = render(roles, [_MARK] * 3, prompts).split(_MARK)
        if len(found) != len(roles.split()) + 1:
            raise ContentError(_REFUSAL)
        return found

    opening, after_user, between, prompt = around("user assistant user")
    before_system, joint, _ = around("system user")
    after_answer = around("user assistant", prompts=False)[-1]
    before_user = between.removeprefix(after_answer)
    if not between.startswith(after_answer):  # Some templates always end in a prompt to answer.
        endings = (between[i:] for i in range(len(between) + 1))
        before_user = next(x for x in endings if opening.endswith(x) and joint.endswith(x))
        after_answer = between.removesuffix(before_user)
    start, after_system = opening.removesuffix(before_user), joint.removesuffix(before_user)
    trims = f" {_MARK} " not in render("user", [f" {_MARK} "])

    def in_history(answer: str) -> str:
        whole = render("user assistant user", [_MARK, answer, _MARK])
        return whole.split(_MARK)[1].removeprefix(after_user).removesuffix(between)

    reasoning = _reasoning(in_history, strings)
    # The prompt to answer may also begin the reasoning.
    lead = prompt.removeprefix(after_user) if reasoning else ""

    contents = [f' Message <{n}> & "more".\n\nIt\'s {n}. \n' for n in range(8)]
    system, *said = [x.strip() if trims else x for x in contents]
    if reasoning:
        said[1::2] = contents[2::2] = [x.strip() for x in contents[2::2]]
    for count in 1, 7:
        frames = [(before_user, after_user), ("", after_answer)] * count
        turns = "".join(before + x + after for (before, after), x in zip(frames, said[:count]))
        roles = "user" + " assistant user" * (count // 2)
        expected = start + turns + lead, before_system + system + after_system + turns + lead
        if (render(roles, contents[1:]), render(f"system {roles}", contents)) != expected:
            raise ContentError(_REFUSAL)
    names = "start", "before_system", "after_system", "before_user", "after_user", "after_answer"
    found = start, before_system, after_system, before_user, after_user, after_answer
    pieces: Pieces = {**dict(zip(names, found)), "trims": trims}
    return {**pieces, "reasoning": {"start": lead, **reasoning}} if reasoning else pieces


def _reasoning(in_history: Callable[[str], str], strings: list[str]) -> Pieces:
    """Find how the template strips reasoning from earlier answers. Empty if it does not.

    Each of its string literals is tried as the closing tag, such as `</think>`. The others go
    before it, since the template may also look for an opening tag.
    """

    def thought(end: str) -> str:
        return "".join(x for x in strings if end not in x) + f"\ue002{end}"

    kept = {end: in_history(f"{thought(end)}\ue003") for end in strings}
    if all("\ue002" in x and "\ue003" in x for x in kept.values()):
        return {}
    ends = [end for end in strings if kept[end] == "\ue003"]
    if not ends or any(min(ends, key=len) not in end for end in ends):
        raise ContentError("its chat template rewrites earlier answers in an unknown way")
    end = min(ends, key=len)
    skips = "".join(x for x in _SPACES if in_history(f"{thought(end)}{x}\ue003") == "\ue003")
    return {"end": end, "skips": skips, "trims": in_history(f"{thought(end)}\ue003 ") == "\ue003"}
