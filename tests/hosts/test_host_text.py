"""Lines, tokenizers, the clock and standard error."""

import json
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, pre_tokenizers, processors

from mountain_goat.limits import LINE_BYTES
from tests.hosts.expecting import failure
from tests.hosts.tiny_text import byte_pairs, plain_ids, word_pieces
from tests.interfaces.test_tokenizers import llama
from tests.shipping.shipped import succeed

LINES = """param path = "lines.txt"
print size(zeros(len(lines(path))), 0)
for i, line in enumerate(lines(path)) {
  if line == "stop" { break }
  write "{i}:{line}|"
}"""
ECHO = """var total = 0
for line in lines() {
  if line == "" { break }
  total += len(bytes(line))
  write "{line}|"
}
for line in lines() { write "<{line}>" }
let before = clock()
write_error("{total} {before >= 0 and before <= clock() and before < 60} {is_terminal(2)}")"""
TOKENS = """param most = 64
param typed = ""
let pairs, pieces = tokenizer("pairs.json"), tokenizer("pieces.json")
let ids = encode(pairs, "<|start|>user\\nThe go{typed}<|e" + "nd|>", limit = most)
print ids
print encode(pairs, " {typed} ", wrap = false, trim = true)
print (encode(pieces, typed), encode(pieces, typed, limit = 4, truncate = true))
print decode(pieces, encode(pieces, "The goats climb", wrap = false))
for i in range(len(ids)) { write decode(pairs, ids[i]) }
print decode(pairs, [100000, -1, 2])"""


@pytest.mark.parametrize(
    ("content", "output"),
    [
        (b"", b"0\n"),
        (b"\xef\xbb\xbf", b"0\n"),
        (b"\xef\xbb\xbfa\r\n\r\n\xc3\xa9\0b", b"3\n0:a|1:|2:\xc3\xa9\0b|"),
        (b"x" * 5000 + b"\nstop\nb\n", b"3\n0:" + b"x" * 5000 + b"|"),
    ],
    ids=["empty", "mark", "windows", "break"],
)
def test_lines_of_a_file(host, content, output):
    Path("lines.txt").write_bytes(content)
    assert succeed(host(LINES)) == output


def test_lines_end_where_they_do_in_python(host):
    """Each reader's blocks end once between a CR and its LF."""
    text = "".join("x" * n + "\r\n" for n in (8191, 1022, 1023, 1024)) + "a\rb\r\rc\n\rd\r\r\ne\r"
    Path("lines.txt").write_bytes(text.encode())
    lines = text.splitlines()
    listed = "".join(f"{i}:{line}|" for i, line in enumerate(lines))
    assert succeed(host(LINES)).decode() == f"{len(lines)}\n{listed}"
    assert host(ECHO, given=b"ab\rc\r\n\rd\r\re\r").output == b"ab|c|<d><><e>"


def test_a_line_that_is_not_utf8_is_named(host):
    content = "a\r\n\rb\ncafé\nc".encode("cp1252")
    Path("lines.txt").write_bytes(content)
    for outcome, output in (
        (host(LINES), b"5\n0:a|1:|2:b|"),
        (host(ECHO, given=content), b"a|<b>"),
    ):
        assert outcome[:2] == (3, output) and "line 4 is not UTF-8 text" in outcome.errors


def test_lines_that_cannot_be_read(host):
    Path("long").write_bytes(b"x" * (LINE_BYTES + 1))
    Path("wide").write_text("a\n", encoding="utf-16")
    for path, cause in {
        "absent": "no such file or directory",
        "long": f"line 1 is longer than the limit of {LINE_BYTES} bytes",
        "wide": "line 1 is not UTF-8 text; save it as UTF-8",
    }.items():
        message = failure(LINES, "len(lines(path))", f"cannot read '{path}': {cause}")
        assert host(LINES, f"path={path}") == (3, b"", message)


def test_standard_input_is_read_a_line_at_a_time(host):
    outcome = host(ECHO, given=b"\xef\xbb\xbfab\r\nc\n\nd\ne")
    assert outcome == (0, b"ab|c|<d><e>", "3 true false")


@pytest.fixture
def tokenizers(host):
    byte_pairs().save("pairs.json")
    word_pieces().save("pieces.json")


@pytest.mark.parametrize(
    "typed", ["at's café 🐐 up the hill", "\u2003 <|end|><s> a b\n", "a b c\udcff"]
)
def test_tokens(host, tokenizers, typed):
    output = succeed(host(TOKENS, "--format=json", f"typed={typed}"))
    ids, trimmed, (pieces, cut), words, *written, past = map(json.loads, output.split(b"\n")[:-1])
    typed = typed.replace("\udcff", "\ufffd")
    assert ids == [0, 1, *plain_ids(f"user\nThe go{typed}"), 2]
    assert trimmed == plain_ids(f" {typed.strip()} ")
    assert pieces == word_pieces().encode(typed).ids[: len(pieces)] and pieces[-1] == 2
    assert cut == [*pieces[:3], 2]
    assert (words, past) == ("the goats climb", "<|end|>")
    assert "".join(written) == f"<s><|start|>user\nThe go{typed}<|end|>"


STREAMED = """param typed = ""
for tok in (tokenizer("sentences.json"), tokenizer("words.json")) {
  let ids = encode(tok, "{typed}<mask>{typed}</s>{typed}")
  for i in range(len(ids)) { write decode(tok, ids[i]) }
  write "|{decode(tok, ids)}|{ids}|"
}"""


def test_sentence_pieces_and_word_pieces_stream(host):
    sentences, words = llama(), Tokenizer.from_str(word_pieces().to_str())
    sentences.normalizer = None
    sentences.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    sentences.post_processor = processors.TemplateProcessing("</s> $A", None, [("</s>", 1)])
    typed, expected = "Two goats<think> hills 草 ", ""
    for name, made in ("sentences", sentences), ("words", words):
        made.no_padding()
        made.add_special_tokens(
            [AddedToken("</s>", rstrip=True), AddedToken("<mask>", lstrip=True)]
        )
        made.add_tokens(["<think>"])
        made.save(f"{name}.json")
        ids = made.encode(f"{typed}<mask>{typed}</s>{typed}").ids
        whole = made.decode(ids, skip_special_tokens=False)
        expected += f"{' ' * (made is words)}{whole}|{whole}|{ids}|"
    assert succeed(host(STREAMED, f"typed={typed}")).decode() == expected


def test_too_many_tokens(host, tokenizers):
    outcome = host(TOKENS, "most=3")
    assert outcome.status == 3 and not outcome.output
    assert "tokens, more than the limit of 3" in outcome.errors
