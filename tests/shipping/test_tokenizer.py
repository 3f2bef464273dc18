"""The tokenizer of built programs against `tokenizers`. tokenizing.py runs the long version."""

import functools

import pytest

pytest.importorskip("tokenizers")

from mountain_goat.diagnostics import UsageError
from mountain_goat.shipping.tokenizer_tables import tables
from tests.shipping import tokenizing
from tests.shipping.shipped import needs

pytestmark = needs("cc")
trained = functools.cache(tokenizing.trained)
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return tokenizing.compile_driver(tmp_path_factory.mktemp("tokenizing"))


@pytest.mark.parametrize("family", tokenizing.FAMILIES)
@pytest.mark.thinned(3)
def test_equals_the_library(driver, family):
    pair = tokenizing.Pair(driver, trained(family))
    pair.fuzz(1500)
    if family == "qwen2":  # Anything quadratic would take minutes.
        pair.check_encoding([b"a" * 200_000, "\u0301\u0323".encode() * 20_000], timeout=10)


def test_refuses_an_added_token_that_must_be_a_whole_word():
    *others, last = trained("gpt2")["added_tokens"]
    with pytest.raises(UsageError, match="single_word"):
        tables(trained("gpt2") | {"added_tokens": [*others, last | {"single_word": True}]})


def splitting(pattern):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [step, BYTE_LEVEL | {"use_regex": False}]}


@pytest.mark.parametrize(
    ("family", "part", "change", "named"),
    [
        ("gpt2", "model", {"type": "Unigram"}, "Unigram"),
        ("gpt2", "model", {"byte_fallback": True}, "normalizer has steps"),
        ("gpt2", "model", {"dropout": 0.1}, "dropout"),
        ("gpt2", "model", {"end_of_word_suffix": "</w>"}, "</w>"),
        ("gpt2", "model", {"merges": [["no", "such token"]]}, "does not define"),
        ("smollm2", "model", {"unk_token": "<|end|>"}, "unk_token"),
        ("gpt2", "normalizer", {"type": "NFKC"}, "NFKC"),
        ("gpt2", "decoder", {"type": "Metaspace"}, "Metaspace"),
        ("gpt2", "pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
        ("gpt2", "pre_tokenizer", BYTE_LEVEL | {"add_prefix_space": True}, "add_prefix_space"),
        *(("gpt2", "pre_tokenizer", splitting(x), x) for x in ("x*", "x+?", "(?:xy)+", r"x\b")),
        ("bert-cased", "normalizer", {"clean_text": False}, "clean_text"),
        ("bert-cased", "model", {"continuing_subword_prefix": "@@"}, "@@"),
    ],
)
def test_refuses_by_name(family, part, change, named):
    definition = trained(family)
    kept = definition[part] if part == "model" or "type" not in change else {}
    with pytest.raises(UsageError) as refusal:
        tables(definition | {part: kept | change})
    assert named in str(refusal.value)
