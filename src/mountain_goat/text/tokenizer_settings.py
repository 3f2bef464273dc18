"""The `tokenizer.json` that transformers makes of a tokenizer's file and the settings beside it.

For BERT's and RoBERTa's kinds of tokenizer, those settings overrule what a `tokenizer.json` says.
"""

import json
from collections.abc import Callable
from typing import Any

from mountain_goat.files.errors import ContentError

Json = dict[str, Any]
Beside = Callable[[str], Json]
"""Gives the file of this name in the tokenizer's folder, which is empty if there is none."""

_BERT = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
_MPNET = {"unk": "[UNK]", "cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
_WORD_PIECES = {"bert": _BERT, "distilbert": _BERT, "electra": _BERT, "mpnet": _MPNET}


def definition(path: str, beside: Beside, lowercase: bool, text: str) -> Json:
    given: Json = (
        _from_vocabulary(text, beside) if path.lower().endswith(".txt") else json.loads(text)
    )
    if _type(given.get("normalizer")) == "BertNormalizer":
        if _family(beside) in _WORD_PIECES:
            given["normalizer"] = _bert_normalizer(beside("tokenizer_config.json"))
    elif _type(given.get("post_processor")) == "RobertaProcessing" and _family(beside) == "roberta":
        spaced = beside("tokenizer_config.json").get("add_prefix_space", False)
        given["pre_tokenizer"]["add_prefix_space"] = spaced
    return given | {"normalizer": _with_lowercase(given.get("normalizer"))} if lowercase else given


def _type(part: Json | None) -> str | None:
    return (part or {}).get("type")


def _family(beside: Beside) -> str:
    """Such as "bert" for BertTokenizerFast. Empty if no file says."""
    name = beside("tokenizer_config.json").get("tokenizer_class")
    name = name or beside("config.json").get("tokenizer_class")
    name = name or beside("config.json").get("model_type", "")
    return str(name).removesuffix("Fast").removesuffix("Tokenizer").lower()


def _bert_normalizer(settings: Json) -> Json:
    return {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
        "strip_accents": settings.get("strip_accents"),
        "lowercase": settings.get("do_lower_case", True),
    }


def _with_lowercase(normalizer: Json | None) -> Json:
    if normalizer and _type(normalizer) == "BertNormalizer":
        strips = normalizer.get("strip_accents")  # If None, it follows `lowercase`.
        strips = normalizer["lowercase"] if strips is None else strips
        return normalizer | {"lowercase": True, "strip_accents": strips}
    steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
    first = [] if "Lowercase" in map(_type, steps) else [{"type": "Lowercase"}]
    return {"type": "Sequence", "normalizers": first + steps}


def _from_vocabulary(text: str, beside: Beside) -> Json:
    """Build a `tokenizer.json` from a `vocab.txt`, which has a WordPiece token on each line."""
    family, settings = _family(beside) or "bert", beside("tokenizer_config.json")
    if family not in _WORD_PIECES:
        raise ContentError(f"its tokenizer is {family}'s, and not {' or '.join(_WORD_PIECES)}'s")
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    vocabulary = {token: number for number, token in enumerate(lines)}
    if "added_tokens_decoder" in settings:
        added = {int(number): token for number, token in settings["added_tokens_decoder"].items()}
    else:
        added = {number: {"content": word} for word, number in beside("added_tokens.json").items()}
        settings = settings | beside("special_tokens_map.json")
    ids = vocabulary | {token["content"]: number for number, token in added.items()}

    def spelled(token: str | Json) -> str:
        return token if isinstance(token, str) else token["content"]

    names = {
        role: spelled(settings.get(f"{role}_token") or default)
        for role, default in _WORD_PIECES[family].items()
    }
    for role in "unk", "cls", "sep":
        if names[role] not in ids:
            raise ContentError(f"it lacks the {role}_token {names[role]}")
    for name in [*names.values(), *map(spelled, settings.get("additional_special_tokens") or [])]:
        if name in ids:
            added[ids[name]] = added.get(ids[name], {"content": name}) | {"special": True}
    default = dict.fromkeys(("special", "single_word", "lstrip", "rstrip"), False)
    ends = {role: [names[role], ids[names[role]]] for role in ("cls", "sep")}
    pieces = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "added_tokens": [
            default | {"id": number, "normalized": not token.get("special")} | token
            for number, token in sorted(added.items())
        ],
        "normalizer": _bert_normalizer(settings),
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **ends},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", "vocab": vocabulary, "unk_token": names["unk"], **pieces},
    }
