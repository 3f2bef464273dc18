"""A tokenizer, from a `tokenizer.json` or a `.gguf`, run by the `tokenizers` library."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import chain
from typing import Any

from mountain_goat import files
from mountain_goat.diagnostics import RunError, extra
from mountain_goat.files.errors import parsing, reporting
from mountain_goat.files.regular import open_regular
from mountain_goat.text import excerpts, gguf_vocabularies

Json = dict[str, Any]

_UNPRINTABLE = [*range(33), *range(127, 161), 173]
BYTES = {chr(256 + _UNPRINTABLE.index(b) if b in _UNPRINTABLE else b): b for b in range(256)}
"""A byte-level vocabulary writes each byte as a visible character."""
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")
_MARK, _SECRET = "\uffffspecial\uffff", f"\uffff{os.urandom(16).hex()}\uffff"
"""Special tokens are renamed to aliases, so that no user's text can produce them. An alias is the
token between two `_MARK`s in the cache, and between two random `_SECRET`s while running."""
_FLAGS = "special", "normalized", "single_word", "lstrip", "rstrip"
_COST_OF_EXCERPT, _COST_OF_CHARACTER = 1000, 4


@dataclass(eq=False)
class Tokenizer:
    """A tokenizer that pickles into the compile cache, so that a cached run reads no file."""

    aliased: bytes
    """The JSON, with its special tokens under their aliases."""
    added: dict[int, Json]
    decoders: frozenset[str]
    """The types of the decoder's steps."""
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    """The ids that go before and after a text, such as BOS, `[CLS]` and `[SEP]`."""
    outline: bytes = b""
    """If there is an index, the JSON with a model of no tokens, which gives back whole words."""
    index: excerpts.Index | None = None
    _spent: int = field(default=0, init=False)
    """The time that has gone on excerpts, counted in merges that the library could have loaded."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, tuple(getattr(self, x.name) for x in fields(self) if x.init)

    @cached_property
    def library(self) -> Any:
        return _loaded(self.aliased)

    @cached_property
    def _outline(self) -> Any:
        return _loaded(self.outline) if self.index else self.library

    @cached_property
    def _specials(self) -> list[tuple[str, int, str]]:
        """The text, id and pattern of each, the longest first."""
        tokens = sorted(self.added.values(), key=lambda token: -len(token["content"]))
        return [(x["content"], x["id"], _pattern(x)) for x in tokens if x["special"]]

    def definition(self) -> Json:
        return {**json.loads(self.aliased), "added_tokens": list(self.added.values())}

    def split(self, constant: str) -> Iterator[str | int]:
        """Stretches of ordinary text, and the ids of the special tokens between them."""
        present = {n: pattern for name, n, pattern in self._specials if name in constant}
        ids, start = list(present), 0
        for found in re.finditer("|".join(present.values()), constant) if present else ():
            yield from (constant[start : found.start()], ids[(found.lastindex or 0) - 1])
            start = found.end()
        yield constant[start:]

    def encode(self, parts: Sequence[str | int]) -> list[int]:
        """`parts` are ordinary text and the ids of special tokens."""
        joined = "".join(x if isinstance(x, str) else _alias(self.added[x], _SECRET) for x in parts)
        text = joined.encode(errors="surrogateescape").decode(errors="replace")
        self._spent += _COST_OF_EXCERPT + _COST_OF_CHARACTER * len(text)
        index = self.index if self.index and self._spent < len(self.index.merges) else None
        try:
            if index and (ids := self._by_excerpt(text, index)) is not None:
                return ids
            return list(self.library.encode(text, add_special_tokens=False).ids)
        except Exception as error:
            if type(error) is not Exception:  # The library has no class of its own.
                raise
            raise RunError(f"the tokenizer cannot encode this text ({error})") from None

    def _by_excerpt(self, text: str, index: excerpts.Index) -> list[int] | None:
        split, added = self._outline.encode(text, add_special_tokens=False), list(self.added)
        # In the outline, a word has the id 0, and the added tokens count from 1.
        pieces = list(zip(split.ids, split.tokens))
        if (model := index.excerpt({word for number, word in pieces if not number})) is None:
            return None
        ids = ([added[n - 1]] if n else [x.id for x in model.tokenize(word)] for n, word in pieces)
        return list(chain.from_iterable(ids))

    def decode(self, ids: Iterable[int], continues: bool = False) -> bytes:
        """Decode a whole text or, if it `continues`, a piece, which keeps its leading space."""
        spellings = (self._spelling(n) for n in ids if 0 <= n < 2**32)
        tokens = list(filter(None, spellings))
        if self.decoders == {"ByteLevel"}:
            return b"".join(map(bytes_of, tokens))
        if "ByteFallback" in self.decoders:
            # The library would turn part of a character into U+FFFD, so those bytes are escaped.
            tokens = [_escaped_byte(token) for token in tokens]
        if continues:
            ending = self._joined([_SECRET, _SECRET]).removeprefix(_SECRET)
            text = self._joined([_SECRET, *tokens, _SECRET]).removeprefix(_SECRET)
            text = text.removesuffix(ending)
        else:
            text = self._joined(tokens)
        return re.sub(f"{_SECRET}(..)".encode(), lambda x: bytes([int(x[1], 16)]), text.encode())

    def _spelling(self, number: int) -> str | None:
        if number not in self.added:
            return (self.index.token if self.index else self.library.model.id_to_token)(number)
        is_byte_level = self.decoders == {"ByteLevel"}
        return added_spelling(self.added[number], self._outline.normalizer, is_byte_level)

    def _joined(self, tokens: list[str]) -> str:
        decoder = self._outline.decoder
        return decoder.decode(tokens) if decoder and tokens else " ".join(tokens)


def _saved(definition: Json) -> bytes:
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":")).encode()


def _loaded(saved: bytes) -> Any:
    return extra("tokenizers").Tokenizer.from_str(saved.decode().replace(_MARK, _SECRET))


def bytes_of(token: str) -> bytes:
    """The bytes that a token of a byte-level vocabulary stands for."""
    return bytes(map(BYTES.__getitem__, token)) if BYTES.keys() >= {*token} else token.encode()


def added_spelling(token: Json, normalizer: Any, is_byte_level: bool) -> str:
    """An added token's text, normalised and encoded as the vocabulary's own tokens are."""
    content: str = token["content"]
    if normalizer and token["normalized"] and not token["special"]:
        content = normalizer.normalize_str(content)
    # In an added token `é` is that letter, though a byte-level vocabulary uses it for 0xE9.
    if is_byte_level and "\ufffd" in bytes_of(content).decode(errors="replace"):
        return "".join(map(list(BYTES).__getitem__, content.encode()))
    return content


def _escaped_byte(token: str) -> str:
    found = _BYTE_TOKEN.fullmatch(token)
    return _SECRET + found[1] if found and int(found[1], 16) >= 0x80 else token


def _alias(token: Json, mark: str) -> str:
    return f"{mark}{token['content']}{mark}" if token["special"] else str(token["content"])


def _pattern(token: Json) -> str:
    pattern = f"({re.escape(token['content'])})"
    pattern = rf"(?<!\w){pattern}(?!\w)" if token.get("single_word") else pattern
    return r"\s*" * bool(token.get("lstrip")) + pattern + r"\s*" * bool(token.get("rstrip"))


def read_text(path: str) -> str:
    with reporting("read", path), open_regular(path) as stream:
        return stream.read().decode("utf-8-sig")


def read_tokenizer(path: str, parse: Callable[[str], Json] = json.loads) -> Tokenizer:
    extra("tokenizers")
    source = files.gguf_metadata(path) if path.lower().endswith(".gguf") else read_text(path)
    with reporting("read", path), parsing("the tokenizer"):
        given = parse(source) if isinstance(source, str) else gguf_vocabularies.definition(source)
        tokens = _added_tokens(given)
        aliases = {token["content"]: _alias(token, _MARK) for token in tokens if token["special"]}
        given |= {"model": _renamed(given["model"], aliases), "truncation": None, "padding": None}
        # `split` has already found the special ones, so nothing may keep them from matching.
        anywhere = {"normalized": False, "single_word": False}
        given["added_tokens"] = [
            token | anywhere | {"content": _alias(token, _MARK)} if token["special"] else token
            for token in tokens
        ]
        made = Tokenizer(_saved(given), {}, frozenset(_types(given.get("decoder"))))
        for token in tokens:  # The library numbers them itself, whatever the file says.
            number = made.library.token_to_id(_alias(token, _SECRET))
            made.added[number] = token | {"id": number}
        text = made.library.encode("", add_special_tokens=False)
        text.pad(1, pad_token=_SECRET)
        wrapped = made.library.post_process(text)
        middle = wrapped.tokens.index(_SECRET)
        made.opening, made.closing = tuple(wrapped.ids[:middle]), tuple(wrapped.ids[middle + 1 :])
        made.index = excerpts.index_of(given["model"], set(aliases.values()))
        wordwise = {"type": "Unigram", "unk_id": 0, "vocab": [[_MARK, 0]]}
        made.outline = _saved(given | {"model": wordwise, "post_processor": None})
        return made


def _types(decoder: Json | None) -> Iterator[str]:
    if decoder and decoder["type"] != "Sequence":
        yield decoder["type"]
    for step in (decoder or {}).get("decoders", []):
        yield from _types(step)


def _added_tokens(given: Json) -> list[Json]:
    """A character or byte of the vocabulary is never special: text has no other way to spell it."""
    vocabulary = dict(given["model"]["vocab"])
    tokens = [dict.fromkeys(_FLAGS, False) | token for token in given.get("added_tokens", [])]
    for token in tokens:
        if not isinstance(name := token["content"], str):
            raise ValueError(f"the added token {name!r} is not a string")
        if name in vocabulary and (len(name) == 1 or _BYTE_TOKEN.fullmatch(name)):
            token["special"] = False
    return [token for token in tokens if token["content"]]


def _renamed(model: Json, aliases: dict[str, str]) -> Json:
    """The model with these tokens renamed, and without the merges that use or make them."""
    if isinstance(model["vocab"], list):
        return model | {"vocab": [[aliases.get(name, name), x] for name, x in model["vocab"]]}
    changes: Json = {"vocab": {aliases.get(name, name): n for name, n in model["vocab"].items()}}
    if model.get("unk_token") in aliases:
        changes["unk_token"] = aliases[model["unk_token"]]
    if "merges" in model:
        skip = len(model.get("continuing_subword_prefix") or "")
        pairs = (x.split(" ") if isinstance(x, str) else x for x in model["merges"])
        changes["merges"] = [
            merge
            for merge, (a, b) in zip(model["merges"], pairs)
            if not (a in aliases or b in aliases or a + b[skip:] in aliases)
        ]
    return model | changes
