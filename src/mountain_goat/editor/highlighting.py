"""A Pygments lexer for `.mg` files. Pygments finds it through an entry point."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, include, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from mountain_goat.elaborate.builtins import BUILTINS
from mountain_goat.elaborate.prelude import prelude_names
from mountain_goat.syntax.parser import KEYWORDS


class MountainGoatLexer(RegexLexer):
    name = "Mountain Goat"
    aliases: ClassVar[list[str]] = ["mountain-goat", "mg"]
    filenames: ClassVar[list[str]] = ["*.mg"]

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"#.*", Comment.Single),
            (r"(def)(\s+)(\w+)", bygroups(Keyword, Whitespace, Name.Function)),
            # No word is reserved, so one that is being defined or assigned to is a name.
            (r"(let|var|const|param)([ \t]+)(\w+)", bygroups(Keyword, Whitespace, Name)),
            (r"(precision)([ \t]+)(mixed)\b", bygroups(Keyword, Whitespace, Keyword.Type)),
            (r'"', String, "string"),
            include("expression"),
            (r"[{}]", Punctuation),
        ],
        "expression": [
            (r"\s+", Whitespace),
            (words((*KEYWORDS, "else", "in"), suffix=r"\b(?!\s*=(?!=))"), Keyword),
            (words(("and", "or", "not"), suffix=r"\b"), Operator.Word),
            (words(("true", "false", "none", "pi", "inf"), suffix=r"\b"), Keyword.Constant),
            (words(("tensor", "int", "bool", "f32", "f64"), suffix=r"\b(?!\()"), Keyword.Type),
            (words([*BUILTINS, *prelude_names()], suffix=r"(?=\()"), Name.Builtin),
            (r"(\d+|\?)(x(\d+|\?))+|\?", Number),
            (r"(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?", Number),
            (r"\w+", Name),
            (r"[-+*/%@<>=!]+", Operator),
            (r"[()\[\],:.]", Punctuation),
        ],
        "string": [
            (r'"|$', String, "#pop"),
            (r"\\.|\{\{|\}\}", String.Escape),
            (r"\{", String.Interpol, "hole"),
            (r'[^"\\{\n]+', String),
        ],
        "hole": [(r"(:[^\[\]():}]*)?\}", String.Interpol, "#pop"), include("expression")],
    }
