"""Compare the tokenizer of built programs with `tokenizers`, on generated text.

    python -m tests.shipping.tokenizing [--strings N] [--sweep] [NAME | tokenizer.json ...]

A name is one of FAMILIES, which are trained on the spot, or a model on the hub.
"""

import argparse
import json
import os
import random
import shlex
import struct
import subprocess
import unicodedata
from array import array
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

from mountain_goat.shipping.tokenizer_tables import tables
from mountain_goat.shipping.toolchain import SOURCES
from mountain_goat.text.gguf_vocabularies import PRE_TOKENIZERS

FAMILIES = (
    "gpt2",
    "smollm2",
    "llama3",
    "qwen2",
    "qwen35",
    "gpt-4o",
    "tekken",
    "falcon",
    "bert-uncased",
    "bert-cased",
    "llama2",
    "mistral",
    "gemma",
)
WORDS = "the The goat GOAT climbs do not don't I'm we'LL they've it's he'd you're ## [UNK] <|end|>"
ENDINGS = "s S t T re rE ve VE m M ll Ll d D l r \u017f \u212a"
FRAGMENTS = [
    WORDS.split(),
    ["'", *(f"'{end}" for end in ENDINGS.split())],
    "0123456789",
    "12\xb2\xbd\u0663\u2167\u3007\uff15\U0001d7d8",
    " ",
    " \t\r\n",
    " \n\v\f\0\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2000\u2003\u200b\u2028\u202f\u3000\ufeff\ufffd",
    ".,!?#|-_$+<`\u2019\u2014\u3002\xbf\u037e\u1fef\u2260",
    "aeosuAE\xe9\xc5\xdf\u0130\u0131\u03a3\u03b1\u01c5\u1ead\u1e9b\u212b\ufb01\u0958\u0344",
    "ae\u0300\u0301\u0302\u0308\u0323\u0327\u0334\u0338\u0345\u034f\u0f73\u302e\u1dfb\U0001d165",
    "\u0b47\u0b3e\u0b57\u0dd9\u0dcf\u0dca\u304b\u3099",
    "\u1100\u1112\u1161\u1175\u11a7\u11a8\u11c2\uac00\uac01\ud55c\ud7a3",
    "\u5c71\u7f8a\u3400\uf900\ufa6c\U00020000\U0002b820\U0002b920\U0002f800",
    "\U0001f410\U0001f44d\U0001f3fd\u200d\u2764\ufe0f\U0001f1ec\U000e0067\ue000\U000f0001",
]
MARKS = [character for character in map(chr, range(0x20000)) if unicodedata.combining(character)]


def random_character(chance):
    code = chance.randrange(chance.choice([0x80, 0x3000, 0x20000, 0x110000]))
    return chance.choice(MARKS) if 0xD800 <= code < 0xE000 or code % 5 == 0 else chr(code)


def random_text(chance):
    parts = []
    for _ in range(chance.randrange(12)):
        parts += chance.choices(chance.choice(FRAGMENTS), k=chance.choice([1, 1, 2, 3, 5]))
        if chance.random() < 0.2:
            parts += [random_character(chance) for _ in range(chance.randint(1, 3))]
    return "".join(parts)


def random_bytes(chance):
    """One in five is not UTF-8."""
    text = bytearray(random_text(chance).encode())
    for _ in range(chance.randint(1, 4) if chance.random() < 0.2 else 0):
        place = chance.randint(0, len(text))
        wrong = chance.choices(b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff", k=3)
        text[place : place + chance.randint(0, 1)] = wrong[: chance.randint(0, 3)]
    return bytes(text)


def trained(family):
    """With added tokens of every kind, which the generated texts often hold."""
    tokenizer = Tokenizer.from_str(json.dumps(_trained(family)))
    tokenizer.add_tokens(
        [
            AddedToken("goat", normalized=True),
            AddedToken("oatThe", normalized=False),
            AddedToken("do", normalized=False, rstrip=True),
            AddedToken("don't", normalized=False, lstrip=True),
            AddedToken("climbs", normalized=True, lstrip=True, rstrip=True),
            AddedToken("\u1ead", normalized=family != "bert-uncased"),
            AddedToken("\u5c71", normalized=True),
        ]
    )
    return json.loads(tokenizer.to_str())


def _sentence_pieces(family, corpus):
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    steps = [normalizers.Prepend("▁")] * (family == "llama2") + [normalizers.Replace(" ", "▁")]
    if family == "mistral":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence(steps)
    if family == "gemma":
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * (family != "gemma"))
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=1500, limit_alphabet=120, special_tokens=names, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return json.loads(tokenizer.to_str()) | {"added_tokens": []}


def _trained(family):
    chance = random.Random(0)
    corpus = [random_text(chance) for _ in range(1500)] + ["a" * 40] * 20
    if family in ("llama2", "mistral", "gemma"):
        return _sentence_pieces(family, corpus)
    if family.startswith("bert"):
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=20))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=family == "bert-uncased")
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(
            vocab_size=3000, special_tokens=["[UNK]"], show_progress=False
        )
        tokenizer.train_from_iterator(corpus, trainer)
        return json.loads(tokenizer.to_str())
    # Trained with no split, so that its merges reach across any boundary that is wrongly missed.
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama3"))
    unsplit = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = unsplit, decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        initial_alphabet=unsplit.alphabet(),
        special_tokens=["<|end|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False)]
    if family == "smollm2":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    elif family != "gpt2":
        how = ("removed", True) if family == "gpt-4o" else ("isolated", False)
        steps = [pre_tokenizers.Split(Regex(x), *how) for x in PRE_TOKENIZERS[family][0]]
        steps.append(unsplit)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if family == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    definition = json.loads(tokenizer.to_str())
    model = definition["model"]
    if family == "llama3":  # Leave tokens that no merge makes.
        del model["merges"][::7]
    if family == "smollm2":  # Lose some bytes, and with them some ids.
        lost = set("\u011c\u0121\xf1\xf2").isdisjoint
        model["vocab"] = {token: number for token, number in model["vocab"].items() if lost(token)}
        model["merges"] = [" ".join(pair) for pair in model["merges"] if lost("".join(pair))]
    return definition


def compile_driver(folder):
    driver, source = Path(folder) / "tokenizing", Path(__file__).with_suffix(".c")
    flags = ["-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{SOURCES}"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *flags, source, "-o", driver], check=True)
    return driver


class Pair:
    """Our tokenizer, and the library's."""

    def __init__(self, driver, definition):
        self.driver, self.tables = driver, tables(definition)
        whole = definition | {"truncation": None, "padding": None}
        self.library = Tokenizer.from_str(json.dumps(whole))
        self.library.encode_special_tokens = True

    def run(self, action, records, timeout):
        sent = b"".join(struct.pack("Q", len(item)) + item for item in [self.tables, *records])
        output = subprocess.check_output([self.driver, action], input=sent, timeout=timeout)
        results, end = [], 0
        while end < len(output):
            start = end + 8
            end = start + struct.unpack_from("Q", output, end)[0]
            results.append(output[start:end])
        return results

    def check_encoding(self, texts, timeout=60):
        for text, ours in zip(texts, self.run("encode", texts, timeout), strict=True):
            text = text.decode(errors="replace")
            theirs = self.library.encode(text, add_special_tokens=False).ids
            assert array("q", ours).tolist() == theirs, ascii(text[:200])

    def check_decoding(self, lists):
        if getattr(self.library.model, "byte_fallback", False):
            # The library loses a whole run of byte tokens if a part of it is no character.
            parts = {self.library.token_to_id(f"<0x{byte:02X}>") for byte in range(128, 256)}
            lists = [[number for number in ids if number not in parts] for ids in lists]
            lists.append(self.library.encode("the \u8349\U0001f411 goat").ids)
        results = self.run("decode", [array("q", ids).tobytes() for ids in lists], 60)
        for ids, ours in zip(lists, results, strict=True):
            known = [number for number in ids if 0 <= number < 2**32]
            theirs = self.library.decode(known, skip_special_tokens=False)
            assert ours.decode(errors="replace") == theirs, ids

    def fuzz(self, count):
        chance, size = random.Random(1), self.library.get_vocab_size()
        self.check_encoding([random_bytes(chance) for _ in range(count)])
        lists = [chance.choices(range(-9, size + 99), k=index % 6) for index in range(count)]
        self.check_decoding([*lists, [2**40, -(2**63), 5], list(range(size))])

    def sweep(self):
        """Every character: beside letters, a digit, punctuation, a space and marks."""
        characters = list(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
        for start in range(0, len(characters), 0x10000):
            block = characters[start : start + 0x10000]
            texts = [f"a{c}e1{c}.{c} {c}'{c}a\u0301{c}\u0323".encode() for c in block]
            self.check_encoding(texts)


def definition_of(name):
    if name in FAMILIES:
        return trained(name)
    if not name.endswith(".json"):
        from huggingface_hub import hf_hub_download

        name = hf_hub_download(name, "tokenizer.json")
    return json.loads(Path(name).read_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=FAMILIES)
    parser.add_argument("--strings", type=int, default=100_000)
    parser.add_argument("--sweep", action="store_true", help="also try every character")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        driver = compile_driver(folder)
        for name in options.names:
            pair = Pair(driver, definition_of(name))
            pair.fuzz(options.strings)
            if options.sweep:
                pair.sweep()
            size = f"{len(pair.tables):,} bytes of tables"
            print(f"{name}: equal on {options.strings:,} strings ({size})", flush=True)


if __name__ == "__main__":
    main()
