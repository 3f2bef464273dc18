"""A folder's tokenizer, chat template and sampling settings, as the keys of a .gguf.

llama.cpp knows a fixed set of tokenizers. Each is tried in turn, until one gives the same ids.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from gguf import TokenType
from tokenizers import Tokenizer

from mountain_goat.files.errors import ContentError
from mountain_goat.text import gguf_vocabularies
from mountain_goat.text.tokenizing import Json, read_text

from .sources import Source

_PROBE = (
    "The goat's 1234567 HOOVES don'T slip:\tthey'll GoUp 3.14159km, /a/b/\n/c...\r\n\r\n   so  (it)"
    " said ?!\n\n\n  x+=$y^2|`z` caf\u00e9 cafe\u0301 \ufb01n \u00bd \u0663\u0664 \u5c71\u7f8a"
    "\u3002\u0915\u093f\u0924\u093e\u092c \uc5fc\uc18c \u041a\u043e\u0437\u0430 \U0001f410\u00a0end"
)
_PARSED = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
           "<tool_response|>", '<|"|>')  # fmt: skip
"""Gemma 4's. llama.cpp looks for them in an answer, from which it has dropped the special ones."""
_SAMPLING = {"temperature": "temp", "top_p": "top_p", "min_p": "min_p",
             "repetition_penalty": "penalty_repeat"}  # fmt: skip


def keys(source: Source, architecture: str, rows: int, ends: list[int]) -> Json:
    """`rows` are the embedding's, and `ends` are the ids that end an answer."""
    given = json.loads(read_text(source.path("tokenizer.json")))
    if (kind := given["model"].get("type", "BPE")) != "BPE":
        source.refuse(f"its tokenizer is {kind}, and only BPE can be written")
    theirs = Tokenizer.from_str(json.dumps(given | {"truncation": None, "padding": None}))
    made = _tokens(source, theirs, given["model"], rows) | _roles(source, theirs, ends)
    merges = [x.split(" ") if isinstance(x, str) else x for x in given["model"]["merges"]]
    text = _conversation(source, theirs)
    for candidate in _candidates(theirs, given["model"], merges, made["tokens"], architecture):
        header = {f"tokenizer.ggml.{key}": x for key, x in (made | candidate).items()}
        if _agrees(source, header | {"general.architecture": architecture}, theirs, text):
            break
    else:
        parts = json.dumps({x: given.get(x) for x in ("normalizer", "pre_tokenizer")})
        source.refuse(f"its tokenizer is like no tokenizer.ggml.pre that is known: {parts}",
                      "give a folder as out")  # fmt: skip
    if scheme := getattr(theirs.pre_tokenizer, "prepend_scheme", None):
        header["tokenizer.ggml.metaspace.prepend_scheme"] = scheme
    if architecture == "phi3" and candidate["model"] == "llama":
        header["general.name"] = "phi3"  # By this, llama.cpp drops the space after special tokens.
    for name, template in source.template.sources if source.template else ():
        header["tokenizer.chat_template" + f".{name}" * (name != "default")] = template
    return header


def _tokens(source: Source, theirs: Tokenizer, model: Json, rows: int) -> Json:
    tokens, kinds = [f"[PAD{i}]" for i in range(rows)], [TokenType.UNUSED] * rows
    added, has_bytes = theirs.get_added_tokens_decoder(), model.get("byte_fallback")
    for token, i in theirs.get_vocab().items():
        if i >= rows:
            if i in added:  # As Gemma 3 has one for pictures, which its text models never use.
                continue
            source.refuse(f"its tokenizer has more tokens than the embedding's {rows} rows")
        tokens[i], kinds[i] = token, TokenType.NORMAL
        if has_bytes and len(token) == 6 and token.startswith("<0x"):
            kinds[i] = TokenType.BYTE
        elif token == model.get("unk_token") and has_bytes:
            kinds[i] = TokenType.UNKNOWN
        elif i in added and token.strip("▁"):  # Runs of spaces come from merges.
            is_special = added[i].special and token not in _PARSED
            kinds[i] = TokenType.CONTROL if is_special else TokenType.USER_DEFINED
    return {"tokens": tokens, "token_type": list(map(int, kinds))}


def _roles(source: Source, theirs: Tokenizer, ends: list[int]) -> Json:
    named = source.json("tokenizer_config.json") | dict(
        source.template.tokens if source.template else ()
    )
    ids = {}
    for role, key in {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}.items():
        token = named.get(f"{key}_token") or ""
        ids[role] = theirs.token_to_id(token["content"] if isinstance(token, dict) else token)
    opening, closing = source.tokenizer.opening, source.tokenizer.closing
    if ids["bos"] is None and opening:
        ids["bos"] = opening[0]
    free = [role for role in ("eos", "eot", "eom") if ids.get(role) is None]
    others = [x for x in dict.fromkeys(ends) if x not in (-1, ids["eos"])]
    if len(others) > len(free):
        source.refuse("its eos_token_id has more than the three tokens that a .gguf can name")
    ids |= zip(free, others)
    made: Json = {f"{role}_token_id": x for role, x in ids.items() if x is not None}
    return made | {"add_bos_token": bool(opening), "add_eos_token": bool(closing)}


def _conversation(source: Source, theirs: Tokenizer) -> str:
    """With the probe and a part of the vocabulary in it."""
    count = theirs.get_vocab_size(with_added_tokens=False)
    words = theirs.decode_batch([[i] for i in range(0, count, 1 + count // 4000)])
    text = " ".join([_PROBE, *filter(str.isalnum, words), "end"])
    if not (template := source.template):
        return text
    talk = [{"role": x, "content": "Hello"} for x in ("user", "assistant")]
    talk.append({"role": "user", "content": text})
    for name, _ in template.tokens:  # llama.cpp gives a template only these two.
        others = replace(template, tokens=tuple(x for x in template.tokens if x[0] != name))
        if name not in ("bos_token", "eos_token") and others.render(talk) != template.render(talk):
            source.refuse(f"its chat template uses {name}, which llama.cpp does not give it")
    return template.render(talk)


def _candidates(
    theirs: Tokenizer, model: Json, merges: list[list[str]], tokens: list[str], architecture: str
) -> Iterator[Json]:
    spelled = {"merges": [" ".join(pair) for pair in merges]}
    if model.get("byte_fallback") and architecture == "gemma4":
        yield spelled | {"model": "gemma4", "add_space_prefix": False}
    elif model.get("byte_fallback"):
        # SentencePiece makes the token with the best score first, as BPE does the earliest merge.
        ranks = {"".join(pair): i for i, pair in reversed(list(enumerate(merges)))}
        scores = [-float(ranks.get(token, len(merges))) for token in tokens]
        for prepends in True, False:
            yield {
                "model": "llama",
                "pre": "default",
                "scores": scores,
                "add_space_prefix": prepends,
            }
    elif theirs.pre_tokenizer:
        normalises = (
            theirs.normalizer is not None and theirs.normalizer.normalize_str("e\u0301") == "\u00e9"
        )
        known = gguf_vocabularies.PRE_TOKENIZERS
        is_whole = bool(model.get("ignore_merges"))
        for pre in sorted(known, key=lambda x: ("whole" in known[x][1]) != is_whole):
            empty = {
                "model": "gpt2",
                "pre": pre,
                "tokens": [],
                "merges": [],
                "add_bos_token": False,
            }
            splitter = _built(
                {f"tokenizer.ggml.{key}": x for key, x in empty.items()}
            ).pre_tokenizer
            if splitter.pre_tokenize_str(_PROBE) == theirs.pre_tokenizer.pre_tokenize_str(_PROBE):
                yield spelled | {"model": "gpt2", "pre": pre, "normalizer.nfc": normalises}


def _built(header: Json) -> Any:
    made = gguf_vocabularies.definition(header)
    flags = dict.fromkeys(("normalized", "single_word", "lstrip"), False)
    return Tokenizer.from_str(
        json.dumps(made | {"added_tokens": [flags | x for x in made["added_tokens"]]})
    )


def _agrees(source: Source, header: Json, theirs: Tokenizer, text: str) -> bool:
    try:
        return bool(_built(header).encode(text).ids == theirs.encode(text).ids)
    except ContentError as error:
        source.refuse(str(error))


def sampling(source: Source, positions: int) -> Json:
    """Only the settings that the model's files give."""
    given = source.json("generation_config.json") or source.json("config.json")
    made: Json = {y: float(given[x]) for x, y in _SAMPLING.items() if given.get(x) is not None}
    if given.get("top_k") is not None:
        made["top_k"] = np.int32(given["top_k"])
    if given.get("do_sample") is False:
        made["temp"] = 0.0
    if "penalty_repeat" in made:
        made["penalty_last_n"] = np.int32(positions)
    made = {f"general.sampling.{key}": x for key, x in made.items()}
    if suppressed := given.get("suppress_tokens"):
        made["tokenizer.ggml.suppress_tokens"] = suppressed
    return made
