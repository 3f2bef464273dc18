"""Every model of tokenizer, against the `tokenizers` library."""

import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from mountain_goat.files import FileError
from mountain_goat.text import tokenizing
from tests.hosts.tiny_text import byte_pairs, word_pieces
from tests.shipping.shipped import mgc, succeed
from tests.shipping.tokenizing import random_text, trained

PIECES = ["<unk>", "</s>", *"▁Twogatse</>", "Tw", "Two", "▁g", "▁go", "</", "</s"]
PIECES += [f"<0x{byte:02X}>" for byte in range(256)]
MERGES = [("T", "w"), ("Tw", "o"), ("▁", "g"), ("▁g", "o"), ("<", "/"), ("</", "s"), ("</s", ">")]
VOCABULARY = {piece: number for number, piece in enumerate(PIECES)}


def llama():
    made = Tokenizer(models.BPE(VOCABULARY, MERGES, unk_token="<unk>", byte_fallback=True))
    made.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return made


def unigram():
    made = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], 0, True))
    made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    made.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    return made


def words():
    made = Tokenizer(models.WordLevel(VOCABULARY, "<unk>"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return made


@pytest.fixture(params=[llama, unigram, words, byte_pairs, word_pieces])
def pair(request, tmp_path):
    """Ours and the library's."""
    theirs = Tokenizer.from_str(request.param().to_str())
    theirs.no_padding()
    theirs.add_special_tokens(["<unk>", "</s>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    theirs.add_tokens(
        [AddedToken("<think>", normalized=False), AddedToken("oat", single_word=True)]
    )
    theirs.save(path := str(tmp_path / "tokenizer.json"))
    return tokenizing.read_tokenizer(path), theirs


def test_added_tokens_are_found_in_any_text(pair):
    ours, theirs = pair
    for typed in "Two<think> goats", " oat goat ", "<think>", "":
        parts = [*ours.split("</s>go "), typed, *ours.split("<mask>"), typed, *ours.split("</s>")]
        whole = theirs.encode(f"</s>go {typed}<mask>{typed}</s>", add_special_tokens=False)
        assert ours.encode(parts) == whole.ids


def test_typed_text_is_never_special(pair):
    ours, theirs = pair
    ids = ours.encode(["</s> go</s>"])
    assert theirs.token_to_id("</s>") not in ids
    if "ByteFallback" in ours.decoders:
        assert ours.decode(ids) == b"</s> go</s>"


def test_one_id_at_a_time_gives_the_whole_text(pair):
    ours, theirs = pair
    ids = theirs.encode("Two goats eat 草🐐.\n<think> go</s> oat", add_special_tokens=False).ids
    whole = theirs.decode(ids, skip_special_tokens=False).encode()
    assert ours.decode(ids) == whole
    assert b"".join(ours.decode([n], continues=True) for n in ids).removeprefix(b" ") == whole


@pytest.mark.parametrize("family", ["smollm2", "llama3", "llama2", "mistral"])
@pytest.mark.thinned(2)
def test_an_excerpt_gives_the_ids_of_the_whole(family, tmp_path):
    theirs = Tokenizer.from_str(json.dumps(trained(family)))
    theirs.encode_special_tokens = True
    theirs.save(path := str(tmp_path / "tokenizer.json"))
    ours, chance, loads = tokenizing.read_tokenizer(path), random.Random(2), 0
    ours.index.merges = np.repeat(ours.index.merges, 5, axis=0)  # Too many to load for one text.
    for n in range(150):
        cached, text = pickle.loads(pickle.dumps(ours)), random_text(chance) + " <|end|>" * (n % 2)
        cached.decode(ids := cached.encode([text]))
        assert ids == theirs.encode(text).ids, ascii(text)
        loads += "library" in vars(cached)
    assert loads < (100 if family == "smollm2" else 1)  # That one cannot spell some bytes.


def test_a_program_streams_sentence_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    llama().save("tokenizer.json")
    Path("program.mg").write_text(
        """let tok = tokenizer("tokenizer.json")
        let ids = encode(tok, "Two goats eat草")
        for i in range(len(ids)) { write decode(tok, ids[i]) }
        write "|{decode(tok, ids)}" """
    )
    assert succeed(mgc("run", "program.mg")).decode() == " Two goats eat草|Two goats eat草"


def test_an_added_word_with_an_accent_comes_back(tmp_path):
    made = Tokenizer.from_str(byte_pairs().to_str())
    made.add_tokens(["chèvre"])
    made.save(path := str(tmp_path / "tokenizer.json"))
    ours = tokenizing.read_tokenizer(path)
    assert ours.decode([made.token_to_id("chèvre")]).decode() == "chèvre"


def scored(monkeypatch, **settings):
    """The pieces as a .gguf has them, but for the runs of spaces, which are all scored alike."""
    tokens = [*PIECES, "▁▁", "▁▁▁", "▁▁▁▁", "<think>", "<start_of_turn>"]
    kinds = [2, 3] + [6 if x.startswith("<0x") else 1 for x in tokens[2:-2]] + [4, 1]
    scores = [-1e9 if "▁▁" in token else -number for number, token in enumerate(tokens)]
    given = {"model": "llama", "tokens": tokens, "token_type": kinds, "scores": scores}
    monkeypatch.setattr(tokenizing.files, "gguf_metadata", lambda _: given | settings)
    ours = tokenizing.read_tokenizer("model.gguf")
    return ours, lambda *parts: " ".join(tokens[n] for n in ours.encode(parts))


def test_sentence_pieces_from_a_gguf(monkeypatch):
    ours, pieces = scored(monkeypatch)
    text = "Two go eat草</s>"
    assert pieces(text) == "▁ Two ▁go ▁ e a t <0xE8> <0x8D> <0x89> </s >"
    assert ours.decode(ours.encode([text])) == text.encode() and ours.opening == (1,)
    assert pieces("a      ", 1, "go<think>") == "▁ a ▁▁▁▁ ▁▁ </s> ▁go <think>"
    assert "<start_of_turn>" not in pieces("<start_of_turn>")
    assert pieces(*ours.split("<start_of_turn>")) == "<start_of_turn>"
    assert scored(monkeypatch, add_space_prefix=False)[1]("go go") == "g o ▁go"
    assert scored(monkeypatch, **{"metaspace.prepend_scheme": "first"})[1]("go", 1, "go") == (
        "▁go </s> g o"
    )
    with pytest.raises(FileError, match="model is 't5'"):
        scored(monkeypatch, model="t5")
    with pytest.raises(FileError, match="lacks <0xFF>"):
        scored(monkeypatch, tokens=PIECES[:-1])


def test_the_kinds_of_token_in_a_gguf(monkeypatch):
    model = json.loads(byte_pairs().to_str())["model"]
    tokens = [*sorted(model["vocab"], key=model["vocab"].get), "[PAD]", "<think>", "<|im_end|>"]
    given = {"model": "gpt2", "pre": "qwen2", "tokens": tokens, "merges": []}
    given["token_type"] = [3] * 3 + [1] * (len(tokens) - 6) + [5, 4, 4]
    monkeypatch.setattr(tokenizing.files, "gguf_metadata", lambda _: given)
    ours = tokenizing.read_tokenizer("model.gguf")
    typed = [tokens[n] for n in ours.encode(["<think><s><|im_end|>"])]
    assert typed == ["<think>", *"<s><|im_end|>"]
    assert ours.encode([*ours.split("<s><|im_end|>")]) == [0, len(tokens) - 1]
    given["add_space_prefix"] = True
    with pytest.raises(FileError, match="add_space_prefix"):
        tokenizing.read_tokenizer("model.gguf")
