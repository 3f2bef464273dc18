"""What `--help` says of a program. It only parses, so it needs no model and no data."""

import os
from collections.abc import Iterator

from mountain_goat.diagnostics import Source
from mountain_goat.syntax import sources, tree
from mountain_goat.syntax.parser import parse

_UNSETTABLE = tree.Bracket | tree.Tuple | tree.Record | tree.Comprehension


def description(path: str) -> str:
    """Its opening comment, and each setting with its default and the comment beside it."""
    source = sources.read_source(path)
    rows = dict(_settings(source, "", set()))
    width = max((len(name) for name, comment in rows.items() if comment), default=0)
    lines = [f"  {name:{width}}  {comment}".rstrip() for name, comment in rows.items()]
    table = "\n".join(["settings:", *lines]) if rows else "It has no settings."
    return f"{sources.opening_comment(source)}\n\n{table}".lstrip()


def _settings(source: Source, prefix: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    for node in parse(source):
        match node:
            case tree.Import(name=name) if name not in seen:
                seen.add(name)
                if path := sources.find_module(name, os.path.dirname(source.location)):
                    module = sources.read_source(path)
                    yield from () if module.library else _settings(module, f"{name}.", seen)
            case tree.Binding(keyword="const" | "param", pattern=tree.Name(name=name)):
                written = node.value.span.text
                if not isinstance(node.value, _UNSETTABLE):
                    beside = source.text[node.value.span.end :].partition("\n")[0]
                    comment = beside.partition("#")[2].strip()
                    yield f"{prefix}{name} = {' '.join(written.split())}", comment
