"""Reasoning, tool calls and stop strings in a stream, and answers that are held to a schema."""

import json
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict, Field
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from mountain_goat.models.chat import Chat
from mountain_goat.models.choices import Choice, as_message
from mountain_goat.models.engine import Token
from mountain_goat.models.guides import Guides
from mountain_goat.models.prompts import chat_prompt
from mountain_goat.models.requests import ChatRequest
from mountain_goat.text.answers import AnswerReader
from mountain_goat.text.chat_styles import style_of
from mountain_goat.text.chat_templates import ChatTemplate
from mountain_goat.text.messages import RequestError, parsed
from mountain_goat.text.stops import Stops
from mountain_goat.text.tokenizing import read_tokenizer
from tests.models.tiny_models import LLAMA

SPECIAL = (
    '<eos> <eot> <pad> <|tool_call> <tool_call|> <|"|> <|channel> <channel|> [TOOL_CALLS] [ARGS] '
    "[CALL_ID] <|channel|> <|message|> <|start|> <|end|> <|constrain|>"
)
TEXT = 'a "b" </tool_call> } é'
ARGUMENTS = {"city": TEXT, "zip": "7", "days": [1, 2], "metric": True}
JSON, QUOTED = json.dumps(ARGUMENTS), json.dumps(TEXT)
OBJECT = '{"name": "get-sky", "arguments": ' + JSON + "}"
XML = "".join(
    f"<parameter={key}>\n{x}\n</parameter>\n" for key, x in ARGUMENTS.items()
)  # fmt: skip
# How a template writes a call of NAME, and how the model writes one with `ARGUMENTS`.
FAMILIES = {
    "tags": (
        '<tool_call>\n{"name": "NAME", "arguments": {}}\n</tool_call>',
        f"<tool_call>\n{OBJECT}\n</tool_call>",
    ),
    "bare": ('{"name": "NAME", "parameters": {}}', OBJECT.replace("arguments", "parameters")),
    "xml": (
        "<tool_call>\n<function=NAME>\n</function>\n</tool_call>",
        f"<tool_call>\n<function=get-sky>\n{XML}</function>\n</tool_call>",
    ),
    "python": (
        "<|tool_call_start|>[NAME()]<|tool_call_end|>",
        f'<|tool_call_start|>[get-sky(city={QUOTED}, zip="7", days=[1, 2], metric=True)]'
        "<|tool_call_end|>",
    ),
    "gemma": (
        "<|tool_call>call:NAME{}<tool_call|>",
        f'<|tool_call>call:get-sky{{city:<|"|>{TEXT}<|"|>,days:[1,2],metric:true,zip:<|"|>7<|"|>}}'
        "<tool_call|>",
    ),
    "list": ('[TOOL_CALLS][{"name": "NAME", "arguments": {}}]', f"[TOOL_CALLS][{OBJECT}]"),
    "mistral": ("[TOOL_CALLS]NAME[ARGS]{}", f"[TOOL_CALLS]get-sky[ARGS]{JSON}"),
    "ids": (
        "[TOOL_CALLS]NAME[CALL_ID]{{ c.id }}[ARGS]{}",
        f"[TOOL_CALLS]get-sky[CALL_ID]a1b2c3d4e[ARGS]{JSON}",
    ),
    "harmony": (
        " to=functions.NAME<|channel|>commentary json<|message|>{}",
        f"<|channel|>commentary to=functions.get-sky <|constrain|>json<|message|>{JSON}",
    ),
}
THOUGHTS = {
    "gemma": "<|channel>thought\nHm <b>.\n<channel|>",
    "harmony": "<|channel|>analysis<|message|>Hm <b>.<|end|><|start|>assistant",
}


class Exact(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Sky(Exact):
    city: str
    zip: str | None = None
    days: list[int] = []
    metric: bool = False


class Hoof(Exact):
    side: Literal["left", "right"]
    size: int = Field(ge=3, le=40)


class Goat(Exact):
    mood: Literal["calm 🐐", "7"]
    hoof: Hoof
    spare: list[Hoof] = Field(max_length=1)
    is_tame: bool


def tool(name, form, **others):
    function = {"name": name, "parameters": form.model_json_schema(), **others}
    return {"type": "function", "function": function}


def schema(definition):
    return {"type": "json_schema", "json_schema": {"name": "it", "schema": definition}}


@cache
def tokenizer(kind):
    if kind == "bytes":
        letters = sorted(pre_tokenizers.ByteLevel.alphabet())
        made = Tokenizer(models.BPE({x: n for n, x in enumerate(letters)}, []))
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        made.decoder = decoders.ByteLevel()
    else:
        pieces = [*(f"<0x{n:02X}>" for n in range(256)), "▁", "▁{", '▁"', '":▁']
        made = Tokenizer(models.BPE({x: n for n, x in enumerate(pieces)}, [], byte_fallback=True))
        made.normalizer = normalizers.Replace(" ", "▁")
        steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
        made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    made.add_special_tokens(SPECIAL.split())
    made.add_tokens([AddedToken(x, normalized=False) for x in ("<tool_call>", "</think>")])
    return read_tokenizer(__file__, lambda _: json.loads(made.to_str()))


def network_for(source, words, ends="<eos><eot>", vocabulary=320):
    """All of a `Network` but the numbers. It has two ends, and more logits than tokens."""
    template = ChatTemplate((("default", source),), (("bos_token", ""), ("eos_token", "<eos>")))
    ends = frozenset(x for x in words.split(ends) if isinstance(x, int))
    return SimpleNamespace(
        style=style_of(template), tokenizer=words, ends=ends, vocabulary=vocabulary, context=10**5
    )


@cache
def network(family, kind="bytes", opening=""):
    call = FAMILIES.get(family, [family])[0].replace("NAME", "{{ c.function.name }}")
    source = (
        f"{{# {THOUGHTS.get(family, '<think>')} #}}{{{{ tools }}}}{{% for m in messages %}}"
        f"{{{{ m.content }}}}{{% for c in m.tool_calls %}}{call}{{% endfor %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{opening}{{% endif %}}"
    )
    return network_for(source, tokenizer(kind))


def asked(**settings):
    return parsed(ChatRequest, {"messages": [{"role": "user", "content": "Sky?"}], **settings})


def read(model, pieces, tools, prompt=()):
    prompt = prompt or prompt_of(model.tokenizer, model.style)
    reader = AnswerReader(model.style, model.tokenizer, prompt, tools)
    made = [x for piece in pieces for x in reader.feed(piece)] + reader.finish()
    calls = [(x.call.name, json.loads(x.call.arguments)) for x in made if x.call]
    return "".join(x.reasoning for x in made), "".join(x.content for x in made), calls


@cache
def prompt_of(words, style):
    return style.encode(words, [{"role": "user", "content": "Sky?"}])


def read_every_way(model, text, tools=(tool("get-sky", Sky),)):  # noqa: B008
    whole = read(model, list(text), tools)
    for at in range(len(text)):
        assert read(model, [text[:at], text[at:]], tools) == whole, at
    return whole


def spoken(model, choose, **settings):
    """The deltas of an answer whose tokens are picked, by `choose`, from those allowed."""
    request, deltas = asked(**settings), []
    prompt = chat_prompt(model, request)
    [guide] = Guides(model).for_request(request, prompt)
    reader = AnswerReader(model.style, model.tokenizer, prompt, request.shown_tools())
    parts = model.tokenizer, model.ends, Stops(request.stop), guide, reader
    choice = Choice(0, deltas.append, *parts, False, False, 99)
    for _ in range(3000):
        if not choice.take(Token(choose(choice.allowed()))):
            break
    choice.end(None)
    return deltas


def reciting(model, text):
    ids = iter([*model.tokenizer.encode(list(model.tokenizer.split(text))), max(model.ends)])

    def choose(allowed):
        token = next(ids)
        if not (allowed is None or allowed[token]):
            raise LookupError(model.tokenizer.decode([token, *ids]))
        return token

    return choose


def at_random(seed):
    random = np.random.default_rng(seed)
    return lambda allowed: int(random.choice(np.flatnonzero(allowed)))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_is_read_wherever_the_stream_is_cut(family):
    model, call, wanted = network(family), FAMILIES[family][1], ("get-sky", ARGUMENTS)
    thought = THOUGHTS.get(family, "<think>\nHm <b>.\n</think>\n\n")
    assert read_every_way(model, thought + call) == ("Hm <b>.", "", [wanted])
    for broken in (
        call[:-3],
        call.replace("get-sky", "other"),
        call.replace("=metric", "").replace("metric", ',"'),
    ):
        assert read_every_way(model, broken) == ("", broken, [])
    assert read(model, [call], []) == ("", call, [])
    if family not in ("bare", "harmony"):
        assert read_every_way(model, f"So [1] <\n{call}\n{call}") == ("", "So [1] <", [wanted] * 2)
        assert read_every_way(model, f"So {call[:40]}{call}") == ("", f"So {call[:40]}", [wanted])


def test_reasoning_comes_first_and_may_be_opened_by_the_prompt():
    opened, closed = (network("tags", opening=x) for x in ("<think>\n", "<think></think>"))
    assert read_every_way(opened, "Hm.\n</think>\n\nYes. ") == ("Hm.", "Yes. ", [])
    assert read_every_way(opened, "Hm </thi") == ("Hm </thi", "", [])
    assert read_every_way(closed, "<think>x") == ("", "<think>x", [])
    assert read_every_way(network("tags"), " Say <think>") == ("", " Say <think>", [])
    text = THOUGHTS["harmony"] + "<|channel|>final<|message|>Yes <."
    assert read_every_way(network("harmony"), text) == ("Hm <b>.", "Yes <.", [])


def test_harmony_may_speak_before_it_calls_and_call_twice():
    call = f"<|channel|>commentary to=functions.get-sky<|message|>{JSON}"
    text = "<|end|><|start|>assistant".join(["<|channel|>commentary<|message|>Wait.", call, call])
    reasoning, content, calls = read_every_way(network("harmony"), text)
    assert (reasoning, content, len(calls)) == ("", "Wait.", 2)


def test_only_what_could_begin_a_call_is_held_back():
    def given(family, *pieces):
        model = network(family)
        reader = AnswerReader(model.style, model.tokenizer, [], [tool("get-sky", Sky)])
        return ["".join(x.content for x in reader.feed(piece)) for piece in pieces]

    assert given("tags", "a", " <to", "p>") == ["a", "", " <top>"]
    assert given("bare", '{"n', "o", '{"name"') == ["", '{"no', '{"name"']


def test_python_is_read_but_not_run():
    model, form = network("python"), "<|tool_call_start|>[{}]<|tool_call_end|>"
    text = form.format(r"""get-sky(from='it\'s "\d"\n', to={'a': None}), get-sky()""")
    calls = [("get-sky", {"from": 'it\'s "\\d"\n', "to": {"a": None}}), ("get-sky", {})]
    assert read_every_way(model, text) == ("", "", calls)
    for text in map(form.format, ("get-sky(city=1 + 1)", "get-sky(city=get-sky())")):
        assert read_every_way(model, text) == ("", text, [])


@pytest.mark.parametrize(
    ("tokens", "stop", "wanted"),
    [
        ([b"go", b" EN", b"D", b"x"], "END", ["go", " ", "", "", ""]),
        ([b"Yes", b"!\n"], "\n", ["Yes", "!", ""]),
        ([b"go", b" EN"], "END", ["go", " ", "EN"]),
        ([bytes([x]) for x in "🐐".encode()], "END", ["", "", "", "🐐", ""]),
    ],
)
def test_stop_strings(tokens, stop, wanted):
    stops = Stops([stop])
    assert [*map(stops.feed, tokens), stops.feed(b"", is_last=True)] == wanted


def test_special_tokens_are_left_out_but_their_spellings_are_text():
    model = network("tags")
    ids = iter([*model.tokenizer.encode([*model.tokenizer.split("a<pad>b"), "<pad>"]), *model.ends])
    assert as_message(spoken(model, lambda _: next(ids)))["content"] == "ab<pad>"


@pytest.mark.thinned(2)
@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_is_enforced_in_the_family_s_syntax(family, kind):
    model, call = network(family, kind), FAMILIES[family][1].replace("\\u00e9", "é")
    tools = [tool("get-sky", Sky, strict=True), tool("goat", Goat, strict=True)]
    thought = THOUGHTS.get(family, "<think>\nHm <b>.\n</think>\n\n")
    for choice in "auto", "required":
        deltas = spoken(model, reciting(model, thought + call), tools=tools, tool_choice=choice)
        [made] = as_message(deltas)["tool_calls"]
        assert json.loads(made["function"]["arguments"]) == ARGUMENTS
        assert deltas[-1].finish_reason == "tool_calls"
        with pytest.raises(LookupError, match="x"):
            wrong = reciting(model, call.replace("2]", "x]"))
            spoken(model, wrong, tools=tools, tool_choice=choice)
    text = "<|channel|>final<|message|>" * (family == "harmony") + "No."
    assert as_message(spoken(model, reciting(model, text), tools=tools))["content"] == "No."
    model = network(family, kind, "" if family in THOUGHTS else "</think>")
    for seed in range(3):
        named = {"type": "function", "function": {"name": "goat"}}
        [made] = as_message(spoken(model, at_random(seed), tools=tools, tool_choice=named))[
            "tool_calls"
        ]
        Goat.model_validate_json(made["function"]["arguments"])


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("family", ["tags", "gemma", "harmony"])
def test_a_schema_holds_after_the_reasoning(family, kind):
    model, form = network(family, kind), {"type": "json_object"}
    lead = THOUGHTS.get(family, "<think>Hm <b>.</think>\n\n")
    lead += "<|channel|>final<|message|>" * (family == "harmony")
    message = as_message(spoken(model, reciting(model, lead + '{"a": 1}'), response_format=form))
    assert (message["reasoning_content"], message["content"]) == ("Hm <b>.", '{"a": 1}')
    for wrong in "No", "{", "{}x", " " * 3 + "{}", "{" + "\n" * 3 + "}", "{" + " " * 30 + "}":
        with pytest.raises(LookupError):
            spoken(model, reciting(model, lead + wrong), response_format=form)


def test_calls_go_into_the_content_for_a_template_that_cannot_write_them():
    model = network("{# <|tool_call_start|> #}")
    call = {"function": {"name": "get-sky", "arguments": JSON}}
    request = asked(messages=[{"role": "assistant", "tool_calls": [call]}])
    shown = model.tokenizer.decode(chat_prompt(model, request)).decode()
    assert shown.endswith(FAMILIES["python"][1].replace("\\u00e9", "é"))


CHAIN = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(2000)} | {"2000": {}}


class Coded(Exact):
    code: str = Field(pattern="^a+$")


@pytest.mark.parametrize(
    ("family", "settings", "complaint"),
    [
        ("tags", {"response_format": schema({"$ref": "other.json"})}, "other.json"),
        ("tags", {"response_format": schema({"not": {}, "x-guidance": {"lenient": True}})}, "not"),
        ("tags", {"response_format": schema({"enum": []})}, "Unsatisfiable"),
        ("tags", {"response_format": schema({"enum": ["a" * 10**5]})}, "at most 100000"),
        ("tags", {"response_format": schema({}), "ignore_eos": True}, "ignore_eos"),
        ("tags", {"response_format": schema({"$defs": CHAIN, "$ref": "#/$defs/0"})}, "too many"),
        ("tags", {"tool_choice": "required"}, "not in tools"),
        ("tags", {"tools": [tool("a", Sky)] * 2}, "same name"),
        ("xml", {"tools": [tool("a", Coded, strict=True)]}, "pattern cannot be enforced"),
        ("<call>NAME</call>", {"tools": [tool("a", Sky)]}, "unknown syntax"),
    ],
)
def test_what_cannot_be_enforced_is_refused(family, settings, complaint):
    with pytest.raises(RequestError, match=complaint):
        spoken(network(family), at_random(0), **settings)


@pytest.mark.thinned
def test_a_random_model_keeps_to_a_schema_and_calls_a_tool(tmp_path):
    template = network("tags").style.template.sources[0][1].replace("{{ tools }}", "goat")
    template = template.replace("<think>", "")  # Or it might think until its context ends.
    chat = Chat(str(replace(LLAMA, template=template).write_folder(tmp_path / "model")), threads=1)
    for seed in range(4):
        settings = {"seed": seed, "temperature": 1.0}
        answer = chat.answer("Why?", response_format=schema(Goat.model_json_schema()), **settings)
        Goat.model_validate_json(answer["content"])
        settings |= {"tool_choice": "required", "parallel_tool_calls": False}
        [call] = chat.answer("Why?", tools=[tool("goat", Goat)], **settings)["tool_calls"]
        Goat.model_validate_json(call["function"]["arguments"])
