"""Training data as tokens, against transformers' templates and the server's own prompts."""

import csv
import io
import json
import re
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from mountain_goat.files import FileError
from mountain_goat.models.prompts import chat_prompt
from mountain_goat.models.requests import ChatRequest
from mountain_goat.text.chat_styles import CONTINUATION, style_of
from mountain_goat.text.chat_templates import ChatTemplate
from mountain_goat.text.datasets import Dataset
from mountain_goat.text.messages import parsed
from mountain_goat.text.tokenizing import read_tokenizer
from tests.models.tiny_models import QWEN
from tests.shipping.shipped import mgc, succeed

SPECIAL = "<s> </s> <|start|> <|end|> <|return|> <|call|> <|tool_call_start|> <|tool_call_end|>"
LISTED = "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
EACH = "{% for m in messages %}<|start|>{{ m.role }}\nBODY<|end|>\n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|start|>assistant\nOPENING{% endif %}"
CALLS = (
    "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}"
)
THOUGHT = "<think>\n{{ m.reasoning_content }}\n</think>\n\n"


def chatml(body="{{ m.content }}", opening=""):
    return LISTED + EACH.replace("BODY", body) + PROMPT.replace("OPENING", opening)


# Each is in the manner of the models that it is named for.
TEMPLATES = {
    "qwen2": chatml("{{ m.content }}" + CALLS),
    "qwen3": chatml(
        "{% if loop.last and m.role == 'assistant' %}" + THOUGHT + "{% endif %}{{ m.content }}",
        "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",
    ),
    "r1": chatml("{{ m.content.split('</think>')[-1].lstrip() }}", "<think>\n"),
    "lfm2": chatml(),
    "phi3": chatml("{{ m.content | trim }}") + "{{ '' if add_generation_prompt else eos_token }}",
    "gpt_oss": LISTED
    + "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}" + CALLS
    + "{{ '<|call|>' if m.tool_calls else '<|end|>' if add_generation_prompt or not loop.last"
    + " else '<|return|>' }}{% endfor %}" + PROMPT.replace("OPENING", ""),
    "nemo": "<s>{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST]"
    "{{ messages[0].content if loop.last and messages[0].role == 'system' }}{{ m.content }}[/INST]"
    "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}",
    "base": CONTINUATION,
}  # fmt: skip


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **others):
    return {"role": "assistant", "content": content, **others}


ASKED, SAID = 'Why, "goat";\nwhy?', "Two é\n\n too"
TURNS = [user(ASKED), assistant(SAID)]
GOOD = json.dumps({"messages": TURNS})
TALK = [
    {"role": "system", "content": "Hm."},
    user("a"),
    assistant("Two"),
    user("b"),
    assistant("c"),
]
THINKING = [user("a"), assistant("b", reasoning_content="So"), user("c"), assistant("d")]
FUNCTION = {"name": "sky", "description": "Looks up.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALLED = {"name": "sky", "arguments": {"at": 1}}
CALL = {"type": "function", "function": CALLED}
CALLING = [
    user("a"), assistant("", tool_calls=[CALL]), {"role": "tool", "content": "b"}, assistant("c"),
]  # fmt: skip
TAGGED = f"<tool_call>\n{json.dumps(CALLED)}\n</tool_call>"


@cache
def library(kind):
    """Some of its tokens span the join of a prompt and an answer."""
    if kind == "bytes":
        merges = [("Ċ", "Ċ"), ("T", "w"), ("Tw", "o")]
        tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
        made = Tokenizer(models.BPE({x: n for n, x in enumerate(tokens)}, merges))
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        made.decoder = decoders.ByteLevel()
    else:
        pieces = ["?", *map(chr, range(33, 63)), *map(chr, range(64, 127)), *"\n▁é", "▁Two", "\n\n"]
        made = Tokenizer(models.Unigram([(x, -1.0) for x in [*pieces, "]Two", "Two"]], unk_id=0))
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        made.decoder = decoders.Metaspace(prepend_scheme="first")
    made.add_special_tokens(SPECIAL.split())
    made.post_processor = processors.TemplateProcessing(
        "<s> $A", None, [("<s>", made.token_to_id("<s>"))]
    )
    return made


@cache
def network(family="qwen2", kind="bytes"):
    template = ChatTemplate((("default", TEMPLATES[family]),), (("eos_token", "</s>"),))
    tokenizer = read_tokenizer(__file__, lambda _: json.loads(library(kind).to_str()))
    return SimpleNamespace(
        tokenizer=tokenizer, style=style_of(template), context=9999, vocabulary=999
    )


def read(content, name="data.jsonl", model=None):
    model = model or network()
    content = json.dumps(content) if isinstance(content, dict) else content
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Dataset(name, model.tokenizer, model.style)


def answers(dataset):
    """The tokens before each learned stretch, and those in it."""
    for start, length, _ in dataset.examples(9999, False)[0]:
        for is_learned, run in groupby(range(start, start + length), dataset.learned.__getitem__):
            if is_learned and (places := list(run)):
                yield list(dataset.ids[start : places[0]]), [dataset.ids[i] for i in places]


def answering(**fields):
    return {"messages": [TURNS[0], TURNS[1] | fields]}


def table(*rows, **form):
    csv.writer(text := io.StringIO(), **form).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize(
    ("family", "messages", "variables", "count", "written"),
    [
        ("qwen2", TALK, {}, 1, ["Two<|end|>", "c<|end|>"]),
        ("qwen2", [user("a"), assistant("\nb")], {}, 1, ["\nb<|end|>"]),
        ("qwen2", CALLING, {}, 1, [f"{TAGGED}<|end|>", "c<|end|>"]),
        ("qwen3", THINKING, {}, 2,
         ["<think>\nSo\n</think>\n\nb<|end|>", "<think>\n\n</think>\n\nd<|end|>"]),
        ("qwen3", TALK, {"enable_thinking": False}, 2, ["Two<|end|>", "c<|end|>"]),
        ("r1", THINKING, {}, 2, ["So\n</think>\n\nb<|end|>", "\n</think>\n\nd<|end|>"]),
        ("r1", [user("a"), assistant("<think>So</think> b")], {}, 1, ["So\n</think>\n\nb<|end|>"]),
        ("phi3", [*TALK[:4], assistant(" c\n")], {}, 1, ["Two<|end|>", "c<|end|>"]),
        ("gpt_oss", TALK, {}, 2, ["Two<|return|>", "c<|return|>"]),
        ("gpt_oss", CALLING, {}, 1, [f"{TAGGED}<|call|>", "c<|return|>"]),
        ("nemo", TALK, {}, 2, ["Two</s>", "c</s>"]),
    ],
)  # fmt: skip
def test_each_answer_follows_the_prompt_that_it_will_be_given(
    family, messages, variables, count, written, kind
):
    from transformers import PreTrainedTokenizerFast

    tools, model = TOOLS if messages is CALLING else None, network(family, kind)
    oracle = PreTrainedTokenizerFast(tokenizer_object=library(kind), eos_token="</s>")
    record = {"messages": messages, "tools": tools, "chat_template_kwargs": variables}
    dataset = read(record, model=model)
    places = [i for i, x in enumerate(messages) if x["role"] == "assistant"]
    for i, text, (before, learned) in zip(places, written, answers(dataset), strict=True):
        assert before == chat_prompt(
            model, parsed(ChatRequest, record | {"messages": messages[:i]})
        )
        assert before == oracle.apply_chat_template(
            messages[:i], tools, chat_template=TEMPLATES[family], add_generation_prompt=True,
            return_dict=False, **variables,
        )  # fmt: skip
        assert oracle.decode(before + learned) == oracle.decode(before) + text
    assert [x.record for x in dataset.examples(9999, False)[0]] == [0] * count


def test_a_conversation_is_tokenised_as_a_whole():
    text = "<|start|>system\nHm.<|end|>\n<|start|>user\na<|end|>\n<|start|>assistant\nTwo<|end|>"
    dataset = read({"messages": TALK[:3]}, model=network(kind="pieces"))
    assert list(dataset.ids) == library("pieces").encode(text, add_special_tokens=False).ids


def test_a_model_with_no_template_learns_to_stop():
    [(before, learned)] = answers(read({"prompt": "a", "completion": "b"}, model=network("base")))
    assert (before, before + learned) == tuple(
        library("bytes").encode(x).ids for x in ("a", "ab</s>")
    )


def test_a_call_that_the_template_cannot_write_has_its_special_tokens():
    (_, learned), _ = answers(read({"messages": CALLING, "tools": TOOLS}, model=network("lfm2")))
    text = "<|tool_call_start|>[sky(at=1)]<|tool_call_end|><|end|>"
    assert learned == library("bytes").encode(text, add_special_tokens=False).ids


def test_no_message_yields_a_special_token():
    [(before, learned)] = answers(read({"prompt": "<|end|>", "completion": "<|end|><s>"}))
    specials = [library("bytes").id_to_token(n) for n in before + learned if n > 258]
    assert specials == ["<|start|>", "<|end|>"] * 2
    assert network().tokenizer.decode(learned) == b"<|end|><s><|end|>"


def test_an_answer_with_no_weight_is_only_shown():
    messages = [*TALK[:2], TALK[2] | {"weight": 0}, *TALK[3:]]
    expected = list(answers(read({"messages": TALK})))[1:]
    assert list(answers(read({"messages": messages}))) == expected
    assert list(answers(read({"prompt": TALK[:4], "completion": TALK[4:]}))) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.JSONL", f"\ufeff\r\n{GOOD}\r\n \r\n"),
        ("a.json", json.dumps([{"messages": TURNS, "id": '"}\\', "tools": []}], indent=1)),
        ("a.json", {"messages": json.dumps(TURNS)}),
        ("a.json", {"conversations": [{"from": "human", "value": ASKED},
                                      {"from": "gpt", "value": SAID}]}),
        ("a.json", {"instruction": ASKED, "input": "", "output": SAID, "text": "Left over."}),
        ("a.json", {"prompt": ASKED, "completion": SAID}),
        ("a.json", answering(content=[{"type": "text", "text": x} for x in SAID], tool_calls=None)),
        ("a.csv", table(["messages"], [json.dumps(TURNS)])),
        ("a.csv", table(["", "instruction", "input", "output"], [0, ASKED, "", SAID])),
        ("a.csv", table(["prompt", "completion"], [ASKED, SAID], delimiter="\t")),
        ("a.CSV", "\ufeffsep=;\n" + table(["Goats", ""], [" Prompt", "Completion", ""], ["", ""],
                                          [ASKED, SAID, ""], delimiter=";")),
    ],
    ids=lambda _: "",
)  # fmt: skip
def test_each_format_gives_the_same_tokens(name, content):
    assert list(answers(read(content, name))) == list(answers(read(GOOD)))


def test_each_way_to_write_a_call_gives_the_same_tokens():
    expected = list(answers(read({"messages": CALLING, "tools": TOOLS})))
    turns = zip(("human", "function_call", "observation", "gpt"), ("a", json.dumps(CALLED), *"bc"))
    shared = [{"from": who, "value": value} for who, value in turns]
    assert (
        list(answers(read({"conversations": shared, "tools": json.dumps([FUNCTION])}))) == expected
    )
    call = {"id": "1", "function": {"name": "sky", "arguments": '{"at":1}'}}
    messages = [CALLING[0], assistant(None, tool_calls=[call]), *CALLING[2:]]
    content = table(["messages", "tools"], [json.dumps(messages), json.dumps(TOOLS)])
    assert list(answers(read(content, "a.csv"))) == expected


def test_an_input_follows_its_instruction():
    record = {"system": "Hm.", "instruction": "a", "input": "b", "output": "c"}
    assert read(record).ids == read({"messages": [TALK[0], user("a\n\nb"), assistant("c")]}).ids


def test_a_text_is_learned_whole_in_stretches():
    dataset = read('{"text": "abcde"}\n{"text": "f"}')
    assert list(dataset.ids) == library("bytes").encode("abcde</s><s>f</s>").ids
    assert all(dataset.learned)
    assert dataset.examples(4, False) == ([(0, 4, 0), (4, 3, 0), (7, 3, 1)], [])

    dataset = read("\ufeff" + "abc\r\n" * 9 + "d", "a.md")
    ids = library("bytes").encode("abc\n" * 9 + "d\n").ids
    assert list(dataset.ids) == ids
    assert dataset.examples(512, False)[0] == [(0, 32, 0), (32, 7, 1)]
    assert dataset.old_sum() == sum(i * n for i, n in enumerate(ids[1:]))


def test_a_long_conversation_is_not_cut_unasked():
    pairs = ("a", "b"), ("a", "b" * 50), ("a" * 60, "b")
    dataset = read(table(["prompt", "completion"], *pairs), "a.csv")
    with pytest.raises(FileError, match=r"a\.csv:4: the longest conversation has 81 tokens"):
        dataset.examples(40, False)
    assert dataset.examples(40, True) == (
        [(0, 22, 0), (22, 40, 1)],
        [
            "a.csv:3: note: cut to the context of 40 tokens; it needs context=71",
            "a.csv:4: note: left out, as no answer starts in 40 tokens; it needs context=81",
        ],
    )


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", f"{GOOD}\n{GOOD[:-1]}\n{GOOD}", "a.jsonl:2: it is not JSON"),
        ("a.jsonl", f"{GOOD}\na,b", "a.jsonl:2: it is not JSON"),
        ("a.jsonl", '\n{"words": "so"}', "a.jsonl:2: the record has no 'messages'"),
        ("a.json", f"[\n{GOOD}", "a.json:2: the file ends before its array does"),
        ("a.json", f"{GOOD}\n".encode() + b'{"text": "\xe9"}', "a.json:2: it is not text in UTF-8"),
        ("a.json", GOOD.encode("utf-16-le"), "a.json:1: it is not text in UTF-8"),
        ("a.json", answering(tool_calls=[{"id": "1"}]), ":1: messages.1.tool_calls.0.function"),
        ("a.json", answering(audio="a"), "message 2 has 'audio'"),
        ("a.json", answering(weight=0.5), "message 2 has the weight 0.5"),
        ("a.json", answering(weight=0), "there is no answer"),
        ("a.json", answering(role="goat"), "message 2 is from 'goat'"),
        ("a.json", answering(content=None), "message 2 has no content"),
        ("a.json", answering(content=[{"type": "image_url"}]), "a part of the type 'image_url'"),
        ("a.json", answering(content="\ud800"), "has half of a surrogate pair"),
        ("a.json", answering(reasoning_content="So"), "no place for an answer's reasoning"),
        ("a.json", {"messages": TURNS[::-1]}, "its first answer has no question"),
        ("a.json", {"messages": TURNS, "chosen": "a"}, "the record has 'chosen'"),
        ("a.json", {"prompt": "a", "context": "b", "completion": "c"}, "the record has 'context'"),
        ("a.json", {"prompt": "a", "completion": 1}, "its 'completion' is not a string"),
        ("a.json", {"text": "so</s>"}, "spells out the token </s>"),
        ("a.csv", "kind,answer\ntext,a\ntext,b", "a.csv:1: the header has no 'messages'"),
        ("a.csv", "text,Text\na,b", "a.csv:1: two columns are named 'text'"),
        ("a.csv", 'prompt,completion\n"a\nb",c\nd,e,f', "a.csv:4: it has more cells"),
        ("a.csv", 'prompt,completion\na,"b\nc,d', "a.csv:2: it has a stray or unclosed quote"),
        ("a.csv", "prompt,completion\na,", "a.csv:2: the record has no 'completion'"),
        ("a.csv", "prompt,completion,label\na,b,FALSE", "a.csv:2: the record's 'label' marks"),
        ("a.csv", "messages\n[{'role': 1}]", "a.csv:2: its 'messages' is not JSON"),
        ("a.xlsx", "", "give records in a .jsonl"),
        *(("a.txt", x, "looks like JSON or a table")
          for x in (GOOD, "[\n {", 'id;"Prompt";Completion', 'messages\n"[{""role"": 1}]"')),
    ],
    ids=lambda _: "",
)  # fmt: skip
def test_bad_data(name, content, words):
    with pytest.raises(FileError, match=re.escape(words)):
        read(content, name)


def test_what_the_template_rejects_is_named_by_its_line():
    with pytest.raises(FileError, match=r"data\.jsonl:2: .* does not take tools"):
        read(f"{GOOD}\n{json.dumps({'messages': TURNS, 'tools': TOOLS})}", model=network("nemo"))


def test_a_program_reads_and_shows_examples_of_any_size():
    QWEN.write_gguf(Path("m.gguf"))
    Path("p.mg").write_text(
        'import _examples\nlet x = _examples.read("a.jsonl", "m.gguf", 512, false)\n'
        'print (x.ids, x.lengths, x.records)\n_examples.show(x, x.count - 1, "m.gguf")'
    )

    def run(*said):
        lines = (json.dumps({"prompt": "a\x1b\x9b", "completion": x}) for x in said)
        Path("a.jsonl").write_text("\n".join(lines))
        return mgc("run", "p.mg", "--format=json", "-O0")

    ids = QWEN.opening() + QWEN.question("a\x1b\x9b") + QWEN.ids("c", "<|im_end|>")
    outcome = run("c", "c")
    assert json.loads(succeed(outcome)) == [ids * 2, [len(ids)] * 2, [0, 1]]
    assert outcome.errors.endswith("a???<|im_end|>\n<|im_start|>assistant\n[[c<|im_end|>]]\n")
    assert f"[[{'#' * 48} ... 105 tokens ... {'#' * 47}<|im_end|>]]" in run("#" * 200).errors
    status, _, errors = run("c", None)
    assert status == 3 and "a.jsonl:2: the record has no 'completion'" in errors
    assert "cannot use read_examples" in mgc("build", "p.mg", "-o", "p").errors


@pytest.mark.thinned
def test_a_folder_with_no_template():
    replace(QWEN, template=None).write_folder(Path("m"))
    Path("a.csv").write_text("prompt,completion\na,b")
    Path("p.mg").write_text('import _examples\nprint _examples.read("a.csv", "m", 9).ids')
    outcome = mgc("run", "p.mg", "--format=json", "-O0")
    assert json.loads(succeed(outcome)) == QWEN.ids("a", "b", "<|im_end|>")
