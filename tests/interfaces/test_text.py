"""Text from Python, chat templates, and tokenizers that are refused."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models

import mountain_goat
from mountain_goat.text.chat_templates import read_chat_template
from tests.hosts.tiny_text import byte_pairs, plain_ids, write_gguf
from tests.shipping.shipped import mgc, succeed

CHATML = """{% for m in messages %}
{% if loop.first and m.role != 'system' %}{{ '<|start|>system\\nHelp.<|end|>\\n' }}{% endif %}
{{ '<|start|>' + m.role + '\\n' + m.content + eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"""
DATED = """{{- bos_token }}[system]{{ strftime_now('%Y') }}
{%- if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% endif %}.
{%- for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content | trim }}.{% endfor %}
{%- if add_generation_prompt %}[assistant]{% endif %}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    byte_pairs().save("tokenizer.json")


def run(text):
    Path("program.mg").write_text(text)
    return mgc("run", "program.mg", "--format=json")


def configure(template):
    config = {"chat_template": template, "bos_token": {"content": "<s>"}, "eos_token": "<|end|>"}
    Path("tokenizer_config.json").write_text(json.dumps(config))


def test_strings_from_python_stay_text_and_do_not_recompile():
    module = mountain_goat.compile(
        """param opening = "<s>"
        let tok = tokenizer("tokenizer.json")
        def ids(text, kind) = encode(tok, text, wrap = false) if kind == "bare" else 0
        def turn(text) = encode(tok, "{opening}{text}<|end|>", wrap = false)
        def again(text) = (text = decode(tok, turn(text)), given = text)"""
    )
    for text in "the goat", "<|end|> é", "":
        assert module.turn(text).tolist() == [*plain_ids(f"<s>{text}"), 2]
        assert module.ids(text, "bare").tolist() == plain_ids(text)
        assert module.again(text) == {"text": f"<s>{text}<|end|>", "given": text}
    assert len(module.turn._oldest_first) == len(module.ids._oldest_first) == 1


@pytest.mark.parametrize(
    ("family", "words"),
    [
        ("gpt-2", ["the", " 1234", ".", "\n"]),
        ("smollm", ["the", " ", *"1234", ".", "\n"]),
        ("llama-bpe", ["the", " ", "123", "4", ".\n"]),
        ("qwen2", ["the", " ", *"1234", ".\n"]),
    ],
)
def test_each_family_in_a_gguf_splits_in_its_own_way(family, words):
    write_gguf("model.gguf", pre=family)
    ids = succeed(run('print encode(tokenizer("model.gguf"), "the 1234.\\n<|end|>")'))
    assert json.loads(ids) == [0, *(n for word in words for n in plain_ids(word)), 2]


@pytest.mark.parametrize("path", ["tokenizer_config.json", "chat_template.jinja", "model.gguf"])
def test_a_template_with_a_default_system_message(path):
    configure(CHATML if path.endswith("json") else None)
    write_gguf("model.gguf", template=CHATML)
    if path.endswith("jinja"):
        Path(path).write_text(CHATML)
    assert json.loads(succeed(run(f'print chat_template("{path}")'))) == {
        "start": "<|start|>system\nHelp.<|end|>\n",
        "before_system": "<|start|>system\n",
        "after_system": "<|end|>\n",
        "before_user": "<|start|>user\n",
        "after_user": "<|end|>\n<|start|>assistant\n",
        "after_answer": "<|end|>\n",
        "trims": False,
    }


@pytest.mark.parametrize(
    ("kept", "start", "skips", "trims"),
    [
        ("x.split('</think>')[-1]", "<think>\n", "", False),
        ("x.split('</think>')[-1].lstrip('\\n') if '<think>' in x else x", "", "\n", False),
        ("x.rpartition('</think>')[2] | trim", "", " \t\r\n", True),
    ],
)
def test_a_template_that_drops_old_reasoning(kept, start, skips, trims):
    configure(
        "{% for m in messages %}{% set x = m.content %}[{{ m.role }}]"
        f"{{{{ ({kept}) if m.role == 'assistant' else x }}}}."
        f"{{% endfor %}}{{% if add_generation_prompt %}}[assistant]{start}{{% endif %}}"
    )
    found = json.loads(succeed(run('print chat_template("tokenizer_config.json")')))
    assert found["after_user"] == ".[assistant]"
    assert found["reasoning"] == {"start": start, "end": "</think>", "skips": skips, "trims": trims}


def test_a_template_that_trims_and_tells_the_date(monkeypatch):
    configure(DATED)
    for year in "1999", "2000":
        monkeypatch.setattr(time, "strftime", lambda *_, year=year: year)
        found = json.loads(succeed(run('print chat_template("tokenizer_config.json")')))
        head = f"<s>[system]{year}"
        assert [*found.values()] == [f"{head}.", head, ".", "[user]", ".[assistant]", ".", True]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "it has no chat template"),
        ("{% for m in messages %}{{ loop.index }}{{ m.content }}{% endfor %}", "fixed text"),
        (
            "{% for m in messages %}{{ m.content.split('<cut>')[0] }}.{% endfor %}",
            "rewrites earlier answers",
        ),
        ("{{ messages[-1].content }}", "fixed text"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{{ messages.clear() }}", "SecurityError"),
        ("{% for", "TemplateSyntaxError"),
    ],
)
def test_templates_that_are_refused(template, cause):
    configure(template)
    outcome = run('print chat_template("tokenizer_config.json")')
    assert outcome.status == 1 and cause in outcome.errors


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('let t = tokenizer("absent.json")', "no such file"),
        ('let t = tokenizer("program.mg")', "the tokenizer is damaged or in another format"),
        ('let t = tokenizer("odd.json")', "the added token 2 is not a string"),
        ('let t = tokenizer("prefix.json")', "the tokenizer is damaged or in another format"),
        ('let t = tokenizer("other.gguf")', "tokenizer.ggml.pre is 'viking'"),
        ('print encode("tokenizer.json", "a")', "encode needs a tokenizer, not a string"),
        ("print len(lines())", "standard input has no length"),
        ('var last = ""\nfor line in lines() { last = line }', "a string cannot change"),
        (
            'def first() {\n for line in lines() { return line }\n return ""\n}\nprint first()',
            "string",
        ),
    ],
)
def test_refusals(text, cause):
    write_gguf("other.gguf", pre="viking")
    Path("prefix.json").write_text(byte_pairs().to_str().replace('prefix":null', 'prefix":"Ń"'))
    Path("odd.json").write_text(byte_pairs().to_str().replace('"content":"<|end|>"', '"content":2'))
    outcome = run(text)
    assert outcome.status == 1 and cause in outcome.errors


def test_a_vocabulary_that_lacks_its_unknown_token_fails_on_an_unknown_word():
    Tokenizer(models.WordLevel({"goat": 0}, "[UNK]")).save("t.json")
    outcome = run('print encode(tokenizer("t.json"), "sheep")')
    assert outcome.status == 3 and "Missing [UNK] token" in outcome.errors


def test_a_template_cannot_do_without_the_names_of_its_tokens():
    Path("chat_template.jinja").write_text(DATED)
    assert "tokenizer_config.json" in run('print chat_template("chat_template.jinja")').errors


def test_a_template_for_tools_in_a_file_of_its_own_is_used():
    Path("additional_chat_templates").mkdir()
    Path("chat_template.jinja").write_text("plain")
    Path("additional_chat_templates/tool_use.jinja").write_text("{{ tools | length }} tools")
    template = read_chat_template("chat_template.jinja", os.path.exists)
    assert (template.render([]), template.render([], tools=[{}, {}])) == ("plain", "2 tools")


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "mountain-goat[models]" in run('let t = tokenizer("tokenizer.json")').errors
