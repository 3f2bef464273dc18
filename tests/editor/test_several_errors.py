"""`mgc check` reports each line that is marked with a `!`, and no other."""

import json
from pathlib import Path

import pytest

from tests.shipping.shipped import mgc

MISTAKES = sorted((Path(__file__).parents[1] / "programs/mistakes").glob("*.mg"))
TEXTS = [
    "print map(x => x, (1, 2)) + zeros(2)[5] #!\nprint nope #!",
    "let a = ones(2) + ones(3) #!\nlet b = a * 2\nprint b[9]\nprint nope #!",
    "def norm(x: tensor[n]) {\nlet a = x[0, 0] #!\nlet b = x @ ones(2, 2, 2) #!\nreturn a\n}\n"
    "print norm(1, 2, 3, 4)\nprint exp() #!",
    "var v = zeros(2)\nfor i in range(3) {\nv += 1\nv = ones(3) #!\nprint w #!\n}\nprint v[2] #!",
    "let a = (1 + #!\nlet b = a\nlet c = 1 2 #!\nprint c\nprint $ #!\nprint d #!",
    "def f(x {  #!\nreturn x\n}\nprint f(1)\n"
    "if 1 + { #!\nprint 1\n} else {\nprint 2\n}\nprint g #!",
    "def f(x) {\nlet y = x + #!\nreturn y\n}\nlet z = f(1)\nprint z.a\nprint ) #!",
    "type T = tensr[2] #!\ndef f(x: T) = x\nimport nothing #!\nprint nothing.at_all\n"
    "var v = u #!\nv = 1",
    "def f(x) = x[5] #!\nprint f(ones(2))\nprint f(ones(2))\n"
    "const n = m #!\ndef g(x: tensor[n]) = x",
]  # fmt: skip


@pytest.mark.parametrize("text", TEXTS)
def test_only_independent_errors(text, tmp_path):
    (tmp_path / "p.mg").write_text(text)
    outcome = mgc("check", tmp_path / "p.mg", "--format", "json")
    found = [json.loads(line) for line in outcome.output.splitlines()]
    marked = [n for n, line in enumerate(text.splitlines(), 1) if line.endswith("#!")]
    assert (outcome.status, sorted(x["line"] for x in found)) == (1, marked)


def test_one_mistake_is_one_error_and_the_one_that_running_gives():
    for path in MISTAKES:
        text = path.read_text()
        if "# error:" in text and "# with:" not in text and "hopeless" not in path.name:
            assert mgc("check", path).errors == mgc("run", path).errors, path
