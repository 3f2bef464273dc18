from pathlib import Path

import pytest
from pygments.lexers import get_lexer_for_filename
from pygments.token import Token

ROOT = Path(__file__).parents[2]


def tokens(text):
    return [
        (kind, word)
        for kind, word in get_lexer_for_filename("a.mg").get_tokens(text)
        if word.strip()
    ]


def test_words_are_told_apart_by_their_place():
    found = tokens('def f(a: tensor[4x?]) = exp(a) # why\nlet var = 1e-3\nprint "{var:.2f}"')
    assert (Token.Name.Function, "f") in found
    assert (Token.Keyword.Type, "tensor") in found
    assert (Token.Number, "4x?") in found
    assert (Token.Name.Builtin, "exp") in found
    assert (Token.Comment.Single, "# why") in found
    assert (Token.Name, "var") in found
    assert (Token.String.Interpol, ":.2f}") in found


def test_mixed_is_a_type_only_as_a_precision():
    found = tokens("precision mixed\nprint mixed")
    assert [kind for kind, word in found if word == "mixed"] == [Token.Keyword.Type, Token.Name]


@pytest.mark.parametrize("folder", ["examples", "src"])
def test_every_program_is_lexed_without_errors(folder):
    for path in (ROOT / folder).rglob("*.mg"):
        assert [word for kind, word in tokens(path.read_text()) if kind is Token.Error] == [], path
