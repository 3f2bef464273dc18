"""A tokenizer, from a `tokenizer.json` or a `.gguf`, run by the `tokenizers` library."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mountain_goat import files
from mountain_goat.diagnostics import extra
from mountain_goat.files.errors import ContentError, parsing, reporting
from mountain_goat.files.regular import open_regular

Json = dict[str, Any]

LLAMA_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_SPLIT = LLAMA_SPLIT.replace("{1,3}", "")
_CONTROL, _USER_DEFINED, _UNUSED = 3, 4, 5
_HIDDEN = [*range(33), *range(127, 161), 173]
BYTES = {chr(256 + _HIDDEN.index(b) if b in _HIDDEN else b): b for b in range(256)}
"""A byte-level vocabulary writes each byte as a visible character."""
_GAP = os.urandom(16).hex()
"""Stands for a special token, so that the library treats the text around it as it would there."""


@dataclass(eq=False)
class Tokenizer:
    """It is kept in the compile cache, so a cached run reads no file for it."""

    plain: str
    """The JSON without its added tokens, which no text can therefore give."""
    added: dict[int, Json]
    is_byte_level: bool
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    """The ids that are put round a text."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.plain, self.added, self.is_byte_level, self.opening, self.closing)

    @cached_property
    def library(self) -> Any:
        made = extra("tokenizers").Tokenizer.from_str(self.plain)
        made.add_special_tokens([_GAP])
        return made

    def definition(self) -> Json:
        return {**json.loads(self.plain), "added_tokens": list(self.added.values())}

    def split(self, constant: str) -> Iterator[str | int]:
        """Stretches of ordinary text, and the ids of the added tokens between them."""
        tokens = sorted(self.added.values(), key=lambda token: -len(token["content"]))
        tokens = [token for token in tokens if token["content"] and token["content"] in constant]
        start = 0
        for found in re.finditer("|".join(map(_pattern, tokens)), constant) if tokens else ():
            yield from (constant[start : found.start()], tokens[(found.lastindex or 0) - 1]["id"])
            start = found.end()
        yield constant[start:]

    def encode(self, parts: Sequence[str | int]) -> list[int]:
        joined = "".join(part if isinstance(part, str) else _GAP for part in parts)
        text = joined.encode(errors="surrogateescape").decode(errors="replace")
        found = self.library.encode(text, add_special_tokens=False)
        special = (part for part in parts if isinstance(part, int))
        return [next(special) if token == _GAP else n for n, token in zip(found.ids, found.tokens)]

    def decode(self, ids: Iterable[int]) -> bytes:
        """An id that is not in the vocabulary gives nothing."""
        name, known = self.library.model.id_to_token, (n for n in ids if 0 <= n < 2**32)
        named = (self.added[n]["content"] if n in self.added else name(n) for n in known)
        tokens = list(filter(None, named))
        if self.is_byte_level:
            return b"".join(
                bytes(map(BYTES.__getitem__, token)) if BYTES.keys() >= {*token} else token.encode()
                for token in tokens
            )
        decoder = self.library.decoder
        return (decoder.decode(tokens) if decoder and tokens else " ".join(tokens)).encode()


def _pattern(token: Json) -> str:
    pattern = f"({re.escape(token['content'])})"
    pattern = rf"(?<!\w){pattern}(?!\w)" if token.get("single_word") else pattern
    return r"\s*" * bool(token.get("lstrip")) + pattern + r"\s*" * bool(token.get("rstrip"))


def read_text(path: str) -> str:
    with reporting("read", path), open_regular(path) as stream:
        return stream.read().decode("utf-8-sig")


def read_tokenizer(path: str) -> Tokenizer:
    extra("tokenizers")
    source = files.gguf_metadata(path) if path.lower().endswith(".gguf") else read_text(path)
    with reporting("read", path), parsing("the tokenizer"):
        given = json.loads(source) if isinstance(source, str) else _from_gguf(source)
        added = {
            int(token["id"]): token | {"id": int(token["id"]), "content": str(token["content"])}
            for token in given.get("added_tokens", [])
        }
        given |= {"added_tokens": [], "truncation": None, "padding": None}
        plain = json.dumps(given, ensure_ascii=False, separators=(",", ":"))
        made = Tokenizer(plain, added, (given.get("decoder") or {}).get("type") == "ByteLevel")
        wrapped = made.library.encode(_GAP)
        middle = wrapped.tokens.index(_GAP)
        made.opening, made.closing = tuple(wrapped.ids[:middle]), tuple(wrapped.ids[middle + 1 :])
        return made


def _from_gguf(metadata: Json) -> Json:
    """The `tokenizer.json` that the file was made from."""
    given = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}

    def split(pattern: str) -> Json:
        step = {"type": "Split", "behavior": "Isolated", "invert": False}
        return step | {"pattern": {"Regex": pattern}}

    splits = {
        "gpt-2": [],
        "smollm": [{"type": "Digits", "individual_digits": True}],
        "llama-bpe": [split(LLAMA_SPLIT)],
        "qwen2": [split(QWEN_SPLIT)],
    }
    for key, known in ("model", ["gpt2"]), ("pre", list(splits)):
        if given.get(key) not in known:
            found = repr(given[key]) if key in given else "missing"
            raise ContentError(f"tokenizer.ggml.{key} is {found}, and not {' or '.join(known)}")
    family, tokens = given["pre"], given["tokens"]
    kinds = given.get("token_type", [1] * len(tokens))
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    bytewise["use_regex"] = family in ("gpt-2", "smollm")
    ends = {
        end: {"id": end, "ids": [int(given[f"{end}_token_id"])], "tokens": [end]}
        for end, usual in (("bos", family == "llama-bpe"), ("eos", False))
        if given.get(f"add_{end}_token", usual)
    }
    form = [
        {"SpecialToken" if name in ends else "Sequence": {"id": name, "type_id": 0}}
        for name in ("bos", "A", "eos")
        if name in (*ends, "A")
    ]
    wrapping = {"type": "TemplateProcessing", "single": form, "pair": form, "special_tokens": ends}
    vocabulary = {token: n for n, token in enumerate(tokens) if kinds[n] != _UNUSED}
    model = {"type": "BPE", "vocab": vocabulary, "merges": list(given["merges"])}
    return {
        "added_tokens": [
            {"id": n, "content": token}
            for n, token in enumerate(tokens)
            if kinds[n] in (_CONTROL, _USER_DEFINED)
        ],
        "normalizer": {"type": "NFC"} if family == "qwen2" else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits[family], bytewise]},
        "post_processor": wrapping,
        "decoder": bytewise,
        "model": model | {"ignore_merges": family == "llama-bpe"},
    }
