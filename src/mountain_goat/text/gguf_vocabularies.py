"""The `tokenizer.json` that a `.gguf` was converted from, rebuilt from its metadata."""

from typing import Any

from mountain_goat.files.errors import ContentError

Json = dict[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = range(1, 6)
_TURN_MARKS = {
    "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|endoftext|>", "<start_of_turn>",
    "<end_of_turn>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
    "<tool_response|>", '<|"|>',
}  # fmt: skip
"""These are special even where a converter has marked them as ordinary, or as a user's."""

_ENDING, _LEAD = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"
_SIGNS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
GPT2_SPLIT = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
_LLAMA = rf"{_ENDING}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN = _LLAMA.replace("{1,3}", "")
_QWEN35 = _QWEN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
_TEKKEN = rf"{_CASED[0]}|{_CASED[1]}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_GPT4O = rf"{_CASED[0]}{_ENDING}?|{_CASED[1]}{_ENDING}?|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_ASIAN = "[\u0800-\u9fa5\uac00-\ud7ff]+"

# The names of `tokenizer.ggml.pre`, the patterns that split a text in turn, and what goes with
# them: NFC, a BOS unless the file says otherwise, and no merging of a word that is a token.
_FAMILIES = [
    ("gpt-2 phi-2 mpt olmo modern-bert exaone4", [GPT2_SPLIT], ""),
    ("smollm starcoder refact command-r", [r"\p{N}", GPT2_SPLIT], ""),
    ("llama-bpe llama3 llama-v3 falcon3 lfm2", [_LLAMA], "bos whole"),
    ("smaug-bpe dbrx", [_LLAMA], ""),
    ("glm4", [_LLAMA], "whole"),
    ("qwen2 deepseek-r1-qwen", [_QWEN], "nfc"),
    ("qwen35", [_QWEN35], ""),
    ("tekken pixtral", [_TEKKEN], "bos whole"),
    ("gpt-4o llama4", [_GPT4O], "whole"),
    ("falcon", [r"[\p{P}$+<=>^~|`]+", GPT2_SPLIT, "[0-9]{3}"], ""),
    ("deepseek-coder", [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN, r"\p{N}"], ""),
]  # fmt: skip
PRE_TOKENIZERS = {
    name: (patterns, traits.split())
    for names, patterns, traits in _FAMILIES
    for name in names.split()
}


def definition(metadata: Json) -> Json:
    given = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    _require_one_of(given, "model", ["gpt2", "llama", "gemma4"])
    unsupported = "remove_extra_whitespaces", "precompiled_charsmap", "normalizer.lowercase"
    _refuse(given, *unsupported, "normalizer.strip_accents")
    is_byte_level = given["model"] == "gpt2" and given.get("pre") != "gemma4"
    tokens = given["tokens"]
    kinds = given.setdefault("token_type", [_NORMAL] * len(tokens))
    made = _byte_level(given) if is_byte_level else _sentence_pieces(given)
    vocabulary = {token: n for n, token in enumerate(tokens) if kinds[n] != _UNUSED}
    made["model"] |= {"type": "BPE", "vocab": vocabulary}
    named = {given.get(f"{role}_token_id") for role in ("bos", "eos", "eot", "eom")}
    # Phi-3's tokens take the white space after them, which its files do not record.
    strips = not is_byte_level and metadata.get("general.architecture") == "phi3"
    added = [
        {
            "id": n,
            "content": token,
            "special": kind != _USER_DEFINED or n in named or token in _TURN_MARKS,
            "rstrip": strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
        }
        for n, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) or (kind == _NORMAL and token in _TURN_MARKS)
    ]
    return made | {"added_tokens": added}


def _require_one_of(given: Json, key: str, known: list[str]) -> None:
    if given.get(key) not in known:
        found = repr(given[key]) if key in given else "missing"
        raise ContentError(f"tokenizer.ggml.{key} is {found}, and not one of {', '.join(known)}")


def _refuse(given: Json, *keys: str) -> None:
    for key in filter(given.get, keys):
        raise ContentError(f"tokenizer.ggml.{key} is set, which is not supported for this model")


def _byte_level(given: Json) -> Json:
    _require_one_of(given, "pre", sorted(PRE_TOKENIZERS))
    _refuse(given, "add_space_prefix", "metaspace.prepend_scheme")
    patterns, traits = PRE_TOKENIZERS[given["pre"]]
    split = {"type": "Split", "behavior": "Isolated", "invert": False}
    steps = [split | {"pattern": {"Regex": pattern}} for pattern in patterns]
    bytewise = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    last: Json = {"type": "ByteLevel", **bytewise}
    return {
        "normalizer": {"type": "NFC"} if given.get("normalizer.nfc", "nfc" in traits) else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, last]},
        "post_processor": _wrapping(given, "bos" in traits),
        "decoder": last,
        "model": {"merges": given["merges"], "ignore_merges": "whole" in traits},
    }


def _sentence_pieces(given: Json) -> Json:
    _refuse(given, "normalizer.nfc")
    tokens = set(given["tokens"])
    for byte in range(256):
        if (name := f"<0x{byte:02X}>") not in tokens and (byte > 127 or chr(byte) not in tokens):
            raise ContentError(f"its vocabulary lacks {name}, and so cannot spell every text")
    is_scored = given["model"] == "llama"
    if is_scored:
        given = {"bos_token_id": 1, "eos_token_id": 2, "add_space_prefix": True} | given
    scheme = given.get("metaspace.prepend_scheme")
    prepends = scheme != "never" if scheme else bool(given.get("add_space_prefix"))
    marking = [{"type": "Prepend", "prepend": "▁"}] * prepends + [_replacing(" ", "▁")]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    restoring = [_replacing("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    strip: Json = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    merges = _by_score(given) if is_scored else given["merges"]
    return {
        "normalizer": None if scheme else {"type": "Sequence", "normalizers": marking},
        "pre_tokenizer": metaspace if scheme else None,
        "post_processor": _wrapping(given, True),
        "decoder": {"type": "Sequence", "decoders": restoring + [strip] * prepends},
        "model": {"merges": merges, "byte_fallback": True},
    }


def _replacing(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def _by_score(given: Json) -> list[tuple[str, str]]:
    """SentencePiece joins any two neighbours that spell a token, the best scored first.

    Of equals it takes the leftmost, so a run of spaces grows from its start: longest left first.
    """
    rows = zip(given["tokens"], given["scores"], given["token_type"], strict=True)
    scores = {token: score for token, score, kind in rows if kind in (_NORMAL, _USER_DEFINED)}
    found = [
        (-score, -cut, token[:cut], token[cut:])
        for token, score in scores.items()
        for cut in range(1, len(token))
        if token[:cut] in scores and token[cut:] in scores
    ]
    return [row[2:] for row in sorted(found)]


def _wrapping(given: Json, has_bos: bool) -> Json:
    ends = {
        end: {"id": end, "ids": [int(given[f"{end}_token_id"])], "tokens": [end]}
        for end, default in (("bos", has_bos), ("eos", False))
        if given.get(f"add_{end}_token", default)
    }
    form = [
        {"SpecialToken" if name in ends else "Sequence": {"id": name, "type_id": 0}}
        for name in ("bos", "A", "eos")
        if name in (*ends, "A")
    ]
    return {"type": "TemplateProcessing", "single": form, "pair": form, "special_tokens": ends}
