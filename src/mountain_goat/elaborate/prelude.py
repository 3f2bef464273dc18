"""The built-ins that are written in the language. A program that names none never parses them."""

from __future__ import annotations

import re
from functools import cache

from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.values import Meaning, Scope
from mountain_goat.syntax import sources
from mountain_goat.syntax.parser import parse_module

_PATH = str(sources.LIBRARY / "prelude.mg")


@cache
def prelude_names() -> list[str]:
    return re.findall(r"^def ([^\W_]\w*)", sources.read_source(_PATH).text, re.MULTILINE)


def from_prelude(context: Context, name: str) -> Meaning:
    if context.prelude is None:
        source, site = sources.read_source(_PATH), context.builder.site
        context.interface.sources[_PATH] = source.text
        context.prelude = Scope()
        context.execute(parse_module(source)[1], context.prelude)
        context.builder.site = site
    return context.prelude.functions[name]
