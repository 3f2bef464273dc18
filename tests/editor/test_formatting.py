"""`mgc fmt` keeps the tree and the comments, and has nothing to change a second time."""

import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from random import Random

import pytest

from mountain_goat import CompileError
from mountain_goat.editor.formatting import formatted
from mountain_goat.syntax.parser import parse
from mountain_goat.syntax.sources import source_from_text
from tests.properties.agreement import source_of
from tests.properties.generator import program, transformed
from tests.shipping.shipped import mgc

ROOT = Path(__file__).parents[2]
FOLDERS = "src", "examples", "benchmarks", "tests"
OURS = [x for name in FOLDERS for x in (ROOT / name).rglob("*.mg") if "stored" not in x.parts]
PIECE = re.compile(r'"(?:[^"\\\n]|\\.)*"|#.*|[^"#]')


def bare(part):
    if is_dataclass(part):
        kept = (each.name for each in fields(part) if each.name not in ("span", "length"))
        return type(part), [bare(getattr(part, name)) for name in kept]
    if isinstance(part, dict):
        return bare(list(part.items()))
    return list(map(bare, part)) if isinstance(part, list | tuple) else part


def essence(text):
    comments = [piece.rstrip() for piece in PIECE.findall(text) if piece[0] == "#"]
    return bare(parse(source_from_text(text, "x"))), comments


def checked(text):
    once = formatted(source_from_text(text, "x"))
    assert essence(once) == essence(text)
    assert formatted(source_from_text(once, "x")) == once
    return once


def test_our_programs_follow_it():
    for path in OURS:
        try:
            assert checked(path.read_text()) == path.read_text(), path
        except CompileError:
            assert path.parent.name == "mistakes"


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.thinned(2)
def test_generated_programs_with_stray_spaces_and_comments(seed):
    random, text = Random(seed), source_of((program, transformed)[seed % 2](seed))
    stray = {"(": ["(", "( ", "(\n", "( # a\n"], " ": [" ", "\t "], "\n": ["\n", " #b\n\n\n #c\n"]}
    checked(re.sub(r"[( \n]", lambda found: random.choice(stray[found[0]]), text))


def test_the_style():
    given = """

def  f ( x:tensor[ 2 x 3 ],t : int[n ?,? ]=-1 )->int
{

     let not=x [ 1:-1,a+1:b , ::2,... ] #one
  assert not>0 ,
  "a  {b+1}"   #two
  if(x)- 1 {return -(x)} }
if a { f(x=>x . y,
 2) }
else{}
print(
1 , # three
      )"""
    assert (
        checked(given)
        == """\
def f(x: tensor[2x3], t: int[n?, ?] = -1) -> int {
  let not = x[1:-1, a + 1 : b, ::2, ...]  #one
  assert not > 0,
    "a  {b+1}"  #two
  if (x) - 1 { return -(x) }
}
if a {
  f(x => x.y,
    2)
} else {}
print (
  1,  # three
)
"""
    )


def test_the_command(tmp_path):
    good, bad = tmp_path / "good.mg", tmp_path / "bad.mg"
    good.write_bytes(b"\xef\xbb\xbfprint  1 # \xe9\r\n")
    bad.write_text("print  (1")
    assert mgc("fmt", "--check", good)[:2] == (1, f"{good} would change\n".encode())
    outcome = mgc("fmt", bad, good)
    assert outcome.status == 1
    assert outcome.errors.startswith(f"{bad}:1: error: this '(' is never closed")
    assert (good.read_bytes(), bad.read_text()) == (b"print 1  # \xe9\n", "print  (1")
    assert mgc("fmt", "--check", good) == (0, b"", "")
