"""A `tokenizer.json` as the flat tables that `runtime/c/tokenizer.c` describes and reads.

The parts of `tokenizers` follow different versions of Unicode, and none follows Python's. So what
a character is, and what it becomes, is found by putting it through the library.
"""

import json
import unicodedata
from array import array
from collections.abc import Iterable
from itertools import accumulate, chain
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from mountain_goat.diagnostics import UsageError
from mountain_goat.shipping import split_patterns
from mountain_goat.text.gguf_vocabularies import GPT2_SPLIT
from mountain_goat.text.tokenizing import BYTES, Json, added_spelling, bytes_of

Lexicon = tuple[list[int], list[bytes]]
"""The settings of a `Lexicon`, and its tables."""

FIELD_BITS = 21
SPACE, ALONE, DROPPED = 1, 2, 4
ITS_TOKEN, ITS_STRIPS, SPECIALS = 0x110000, 0x110001, (1 << FIELD_BITS) - 1
BYTE_LEVEL, WORD_PIECE, SENTENCE_PIECE = range(3)
MARKS_ALL, MARKS = 1, {"never": 0, "always": 2, "first": 3}
# The characters worth asking about. Each of the rest is like the last of these before it.
_BLOCKS = range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xE1000)
_PRIVATE_USE_EDGES = "\U000f0000\U000ffffe\U00100000\U0010fffe"
_CHARACTERS = "".join(chr(code) for block in _BLOCKS for code in block) + _PRIVATE_USE_EDGES


def tables(definition: Json) -> bytes:
    model = definition["model"]
    family = model.get("type", "BPE" if "merges" in model else "WordPiece")  # Early files omit it.
    _require("model", {"type": family}, type=["BPE", "WordPiece"])
    added = definition.get("added_tokens", [])
    is_byte_level = family == "BPE" and not model.get("byte_fallback")
    make = _byte_pairs if is_byte_level else _sentence_pieces if family == "BPE" else _word_pieces
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    normalizing = {"model": empty, "normalizer": definition.get("normalizer")}
    normalizer = Tokenizer.from_str(json.dumps(normalizing)).normalizer
    names = {number: name for name, number in model["vocab"].items()}
    names |= {token["id"]: added_spelling(token, normalizer, is_byte_level) for token in added}
    letters = sum(len(token["content"]) + 3 for token in added)
    if max([len(model.get("merges", [])), letters, *names]) + 1 >= 1 << FIELD_BITS:
        raise UsageError("a built program cannot run a tokenizer with so large a vocabulary")
    tokens = [names.get(number, "") for number in range(max(names, default=0) + 1)]
    try:
        settings, sections = make(definition, tokens, normalizer)
    except KeyError as missing:
        raise UsageError(f"the tokenizer needs {missing}, and does not define it") from None
    starts = accumulate(map(len, sections), initial=8 * (len(settings) + len(sections) + 2))
    return b"".join([array("q", [len(tokens), *settings, *starts]), *sections])


def _require(role: str, part: Json | None, **allowed: list[Any]) -> None:
    for key, values in allowed.items():
        if (value := (part or {}).get(key)) not in values:
            fault = f"{role} has {key} {json.dumps(value)}"
            raise UsageError(f"a built program cannot run a tokenizer whose {fault}")


def _merges(model: Json) -> tuple[bytes, list[int]]:
    """The table of BPE merge ranks, and the token that each merge makes."""
    for key in "dropout", "continuing_subword_prefix", "end_of_word_suffix":
        _require("model", model, **{key: [None, False, ""]})
    vocabulary = model["vocab"]
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    # Of two rows for one pair, C finds the later, which is the one that the library keeps.
    ranks = _rows((vocabulary[a], vocabulary[b], rank) for rank, (a, b) in enumerate(pairs))
    return ranks, [vocabulary[a + b] for a, b in pairs]


def _byte_pairs(definition: Json, tokens: list[str], normalizer: Any) -> Lexicon:
    model, vocabulary = definition["model"], definition["model"]["vocab"]
    ranks, merged = _merges(model)
    _require("decoder", definition.get("decoder"), type=["ByteLevel"])
    forms = _steps(definition, "normalizer")
    for form in forms:
        _require("normalizer", form, type=["NFC"])
    letters = list(BYTES)
    if not vocabulary.keys() >= set(letters):
        _require("model", model, unk_token=[None])
    whole = filter(set(letters).issuperset, vocabulary if model.get("ignore_merges") else [])
    made = [vocabulary.get(letter, -1) for letter in letters] + merged
    return [BYTE_LEVEL, 0, 0, 0], [
        *_splits(definition.get("pre_tokenizer") or {}),
        *_unicode({}, {}, decompose=bool(forms), compose=bool(forms)),
        *(ranks, _added(definition, normalizer), _rows([])),
        *_tokens(made, list(map(bytes_of, tokens)), [vocabulary[token] for token in whole]),
    ]


def _splits(splitter: Json) -> list[bytes]:
    """The sets of characters that the pre-tokenizer's patterns name, and those patterns."""
    *steps, last = splitter.get("pretokenizers") or [splitter]
    _require("pre-tokenizer", last, type=["ByteLevel"], add_prefix_space=[False])
    atoms: dict[str, int] = {}

    def compiled(pattern: str, keeps_gaps: bool = True) -> list[split_patterns.Step]:
        return split_patterns.compiled(
            pattern, lambda atom: atoms.setdefault(atom, len(atoms)), keeps_gaps
        )

    program = []
    for step in steps:
        _require("pre-tokenizer", step, type=["Split", "Digits"])
        if step["type"] == "Digits":
            _require("pre-tokenizer", step, individual_digits=[True])
            program += compiled(f"[{''.join(_isolated(pre_tokenizers.Digits(True)))}]")
            continue
        _require("pre-tokenizer", step, behavior=["Removed" if step["invert"] else "Isolated"])
        _require("pre-tokenizer", {"pattern": next(iter(step["pattern"]))}, pattern=["Regex"])
        program += compiled(step["pattern"]["Regex"], keeps_gaps=not step["invert"])
    program += compiled(GPT2_SPLIT) if last.get("use_regex", True) else []
    edges = ((number, *edge) for atom, number in atoms.items() for edge in _edges(atom))
    return [_rows(edges), bytes(array("i", chain.from_iterable(program)))]


def _edges(atom: str) -> Iterable[tuple[int, int]]:
    """The first character of each run that an atom matches or does not, and which of the two."""
    outside = decoders.Replace(Regex(f"{atom}+"), "").decode([_CHARACTERS])
    every, others = (np.frombuffer(x.encode("utf-32-le"), "<i4") for x in (_CHARACTERS, outside))
    matches = np.isin(every, others, invert=True)
    starts = np.diff(matches, prepend=False)
    return zip(every[starts].tolist(), matches[starts].tolist())


def _sentence_pieces(definition: Json, tokens: list[str], normalizer: Any) -> Lexicon:
    """BPE over characters, with byte tokens for the rest, as Llama 2, Mistral and Gemma have it."""
    model, vocabulary = definition["model"], definition["model"]["vocab"]
    _require("model", model, ignore_merges=[None, False])
    ranks, merged = _merges(model)
    prepend = {"type": "Prepend", "prepend": "▁"}
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    forms, splitter = _steps(definition, "normalizer"), definition.get("pre_tokenizer") or {}
    if splitter.get("type") == "Metaspace":
        _require("pre-tokenizer", splitter, replacement=["▁"], split=[False])
        _require("pre-tokenizer", splitter, prepend_scheme=list(MARKS))
        _require("normalizer", {"steps": forms}, steps=[[]])
        marks = MARKS[splitter["prepend_scheme"]]
    else:
        _require("normalizer", {"steps": forms}, steps=[[replace], [prepend, replace]])
        if splitter:  # By then, there is no space left to split at.
            _require("pre-tokenizer", splitter, type=["Split"], pattern=[{"String": " "}])
            _require("pre-tokenizer", splitter, invert=[False])
        marks = MARKS_ALL * (prepend in forms)
    restore = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    usual = [restore, {"type": "ByteFallback"}, {"type": "Fuse"}]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    steps = _steps(definition, "decoder")
    _require("decoder", {"steps": steps}, steps=[usual, [*usual, strip]])
    raw = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
    made = [
        vocabulary[name if n > 127 or name in vocabulary else chr(n)] for n, name in enumerate(raw)
    ]
    later = [raw.get(token) or token.replace("▁", " ").encode() for token in tokens]
    first = [spelling.removeprefix(b" " * (strip in steps)) for spelling in later]
    return [SENTENCE_PIECE, marks, 0, 0], [
        *(b"", b""),
        *_unicode({}, {" ": "▁"} if forms else {}, decompose=False, compose=False),
        *(ranks, _added(definition, normalizer)),
        _rows((ord(name), 0, number) for name, number in vocabulary.items() if len(name) == 1),
        *_tokens(made + merged, later + first + later, []),
    ]


def _steps(definition: Json, role: str) -> list[Json]:
    part = definition.get(role)
    return part.get(f"{role}s", [part]) if part else []


def _word_pieces(definition: Json, tokens: list[str], _: Any) -> Lexicon:
    model, options = definition["model"], definition["normalizer"]
    _require("model", model, continuing_subword_prefix=["##"])
    _require("normalizer", options, type=["BertNormalizer"], clean_text=[True])
    _require("pre-tokenizer", definition.get("pre_tokenizer"), type=["BertPreTokenizer"])
    _require("decoder", definition.get("decoder"), type=["WordPiece"], prefix=["##"])
    lower, strip = options["lowercase"], options.get("strip_accents")
    kinds = _isolated(pre_tokenizers.BertPreTokenizer()) | {" ": SPACE}
    cleaner = normalizers.BertNormalizer(True, options["handle_chinese_chars"], False, False)
    for character, cleaned in _changes(cleaner).items():
        kinds[character] = {"": DROPPED, " ": SPACE}.get(cleaned, ALONE)
    folded = _changes(normalizers.BertNormalizer(False, False, strip, lower))
    # The decoder treats each token by itself: in one way if it comes first, else in another.
    decoder = decoders.WordPiece("##", definition["decoder"]["cleanup"])
    decoded = [decoder.decode([*before, token]) for before in ([], [""]) for token in tokens]
    # A special token is in the vocabulary under an alias, which leaves it out.
    searched = [number for name, number in model["vocab"].items() if tokens[number] == name]
    unknown, longest = model["vocab"][model["unk_token"]], model["max_input_chars_per_word"]
    return [WORD_PIECE, 0, unknown, longest], [
        *(b"", b""),
        *_unicode(kinds, folded, decompose=lower if strip is None else strip, compose=False),
        _rows([]),
        _added(definition, normalizers.BertNormalizer(True, False, strip, lower)),
        _rows([]),
        *_tokens([], [text.encode() for text in tokens + decoded], searched),
    ]


def _added(definition: Json, normalizer: Any) -> bytes:
    """Two tries of added tokens, rooted at node 1 for normalized ones and 0 for the rest."""
    edges: dict[tuple[int, int], int] = {}
    for token in definition.get("added_tokens", []):
        strips = token["lstrip"] + 2 * token["rstrip"]
        if token["special"]:
            edges[SPECIALS, token["id"]] = strips
            continue
        _require(f"added token {token['content']!r}", token, single_word=[False])
        node = int(token["normalized"])
        text = token["content"]
        for character in normalizer.normalize_str(text) if node and normalizer else text:
            node = edges.setdefault((node, ord(character)), len(edges) + 2)
        edges.setdefault((node, ITS_TOKEN), token["id"])
        edges.setdefault((node, ITS_STRIPS), strips)
    return _rows((*edge, target) for edge, target in edges.items())


def _isolated(splitter: Any) -> dict[str, int]:
    """The characters that a pre-tokenizer isolates. Each is doubled, to see whether it is split."""
    pieces = splitter.pre_tokenize_str("".join(character * 2 for character in _CHARACTERS))
    return {piece: ALONE for piece, _ in pieces if len(piece) == 1}


def _changes(normalizer: Any) -> dict[str, str]:
    characters = _CHARACTERS.replace("|", "")
    results = normalizer.normalize_str("|".join(characters)).split("|")
    return {old: new for old, new in zip(characters, results, strict=True) if old != new}


def _unicode(kinds: Json, folded: dict[str, str], decompose: bool, compose: bool) -> list[bytes]:
    apart, together = normalizers.NFD().normalize_str, normalizers.NFC().normalize_str
    parts, orders = _changes(normalizers.NFD()) if decompose else {}, {}
    for mark in filter(unicodedata.combining, _CHARACTERS if decompose else ""):
        # A combining class never changes, but a mark that the library does not know stays put.
        if apart(probe := f"\u0345{mark}\u0334") != probe:
            orders[mark] = unicodedata.combining(mark)
    traits = [(kinds.get(character, 0), orders.get(character, 0)) for character in _CHARACTERS]
    runs = zip(_CHARACTERS, traits, [None, *traits])
    joined = [(whole, text) for whole, text in parts.items() if compose and together(text) == whole]
    return [
        _rows((ord(first), *trait) for first, trait, previous in runs if trait != previous),
        _replacements(parts),
        _rows((ord(together(text[:-1])), ord(text[-1]), ord(whole)) for whole, text in joined),
        _replacements(folded),
    ]


def _replacements(changes: dict[str, str]) -> bytes:
    parts = ((old, *part) for old, new in changes.items() for part in enumerate(new or "\0"))
    return _rows((ord(old), index, ord(character)) for old, index, character in parts)


def _tokens(made: list[int], spellings: list[bytes], searched: Iterable[int]) -> list[bytes]:
    order = sorted(searched, key=spellings.__getitem__)
    lists = made, [len(order), *order], accumulate(map(len, spellings), initial=0)
    return [*(bytes(array("i", numbers)) for numbers in lists), b"".join(spellings)]


def _rows(rows: Iterable[tuple[int, int, int]]) -> bytes:
    return bytes(array("q", sorted((a << FIELD_BITS | b) << FIELD_BITS | c for a, b, c in rows)))
