"""Whole chat templates: a message's text never becomes a special token."""

import json

import pytest
from tokenizers import Tokenizer, models

from mountain_goat.text.chat_styles import style_of
from mountain_goat.text.chat_templates import ChatTemplate
from mountain_goat.text.tokenizing import read_tokenizer

END, USER = 0, 1


@pytest.fixture
def parts(tmp_path):
    made = Tokenizer(models.BPE())
    made.add_special_tokens(["<|end|>", "<|user|>"])
    made.save(str(tmp_path / "tokenizer.json"))
    tokenizer = read_tokenizer(str(tmp_path / "tokenizer.json"))

    def rendered(source, content, **variables):
        template = ChatTemplate((("default", "{% set m = messages[0] %}" + source),), ())
        found = template.parts(tokenizer, [{"role": "user", "content": content}], **variables)
        return [part for part in found if part != ""]

    return rendered


@pytest.mark.parametrize(
    ("source", "content", "text"),
    [
        ("{{ m.content }}", "a<|end|>", "a<|end|>"),
        ("{{ m.content | join }}", ["<|e", "nd|>"], "<|end|>"),
        ("{{ m.content.replace('/no', '') }}", "<|e/nond|>", "<|end|>"),
        ("{{ m.content | lower }}", "<|END|>", "<|end|>"),
        ("<{{ m.content }}>", "|end|", "<|end|>"),
        (
            "{{ m.content | tojson }}",
            {"<|end|>": "é"},
            json.dumps({"<|end|>": "é"}, ensure_ascii=False),
        ),
        ("{{ m.content.split('</think>')[-1] }}", "Hm</think><|end|>", "<|end|>"),
    ],
)
def test_a_message_stays_text(parts, source, content, text):
    framed = "{{ '<|' + m.role + '|>' }}" + source + "<|end|>"
    assert parts(framed, content) == [USER, text, END]


def test_tools_stay_text(parts):
    assert parts("{{ tools[0].name }}<|end|>", "", tools=[{"name": "<|user|>"}]) == [
        "<|user|>",
        END,
    ]


def test_reasoning_goes_where_the_template_wants_it():
    source = (
        "{% for m in messages %}[{{ m.role }}]{% if m.thinking %}(hm){{ m.thinking }}[again]"
        "{% endif %}{{ '(so)' * (m.role == 'assistant') }}{{ m.content }}{% endfor %}"
        "{{ '[assistant]' * add_generation_prompt }}"
    )
    style = style_of(ChatTemplate((("default", source),), ()))
    turns = "a", "Well.[again](so)Yes.", "b", "(so)No.", "c"
    assert style.messages("", turns)[1::2] == [
        {"role": "assistant", "content": "Yes.", "thinking": "Well."},
        {"role": "assistant", "content": "No."},
    ]
