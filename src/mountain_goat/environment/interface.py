"""What a program asks of the outside world, both while compiling and when it starts."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mountain_goat import files
from mountain_goat.abi.requests import Template
from mountain_goat.abi.settings import Option, Scalar
from mountain_goat.diagnostics import Diagnostic, RunError, UsageError, did_you_mean
from mountain_goat.environment import mpi
from mountain_goat.text.chat_styles import ChatStyle
from mountain_goat.text.tokenizing import Tokenizer


@dataclass
class Interface:
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    """As the user gave them."""
    options: list[Option] = field(default_factory=list)
    lengths: dict[str, tuple[str, Template]] = field(default_factory=dict)
    """Size symbols that are the length in bytes of a "text" or of the "file" that a text names,
    the number of that file's "lines", or one of its `files.measures`. With no text, they are the
    number of this "process" and the count of "processes"."""
    program: str = ""
    """The path of the main source file, if the program writes files and so might replace it."""
    sources: dict[str, str] = field(default_factory=dict)
    """The text of each imported file, by path."""
    imports: list[tuple[str, str, str]] = field(default_factory=list)
    """Each module's name, the folder it was imported from, and the file that was found."""
    layouts: list[tuple[Template, str]] = field(default_factory=list)
    """Each data file whose shapes were read while compiling, and what they were."""
    families: dict[Template, str] = field(default_factory=dict)
    """Each file that it loads or saves, and its `files.family_of`."""
    consulted: dict[Template, object] = field(default_factory=dict)
    """Each file that constants were read from, or that was looked for, and its `files.stamp`."""
    parsed: set[Template] = field(default_factory=set)
    """Those of the `consulted` files whose content matters."""
    dates: dict[str, str] = field(default_factory=dict)
    """Each format that the date was asked for in, and the answer."""
    tokenizers: dict[str, Tokenizer] = field(default_factory=dict)
    chats: dict[str, ChatStyle] = field(default_factory=dict)
    """The chat templates that it renders while running."""
    readers: dict[tuple[str, str], int] = field(default_factory=dict)
    """A number for each tokenizer and chat template that examples are read with. For number 0,
    `lengths` has the "tokens_0" of a file and the most "examples_0" that it can give."""
    paths: dict[Template, bool] = field(default_factory=dict)
    """Each file that it uses while running, and whether it writes it."""
    own_files: set[Template] = field(default_factory=set)
    """The paths that are made from `process()`, which every copy writes."""
    destinations: list[tuple[Template, bool, Diagnostic]] = field(default_factory=list)
    """Each file that it is sure to save, whether that holds a tree, and where to report failure."""
    processes: int | None = field(default_factory=mpi.count)
    """None if that will be known only at start-up."""
    keeps_widths: bool = True
    """Whether loads may keep a file's narrow formats, because no other file will be read."""
    device: str = "cpu"

    def consult(self, path: Template, parses: bool = False) -> str:
        """Fill in the path, and record the file so that a change to it invalidates the cache."""
        name = path.filled(self.params())
        self.consulted[path] = files.stamp(name)
        if parses:
            self.parsed.add(path)
        return name

    def length(self, what: str, text: Template) -> str:
        known = (name for name, source in self.lengths.items() if source == (what, text))
        name = next(known, f"{what}_length_{len(self.lengths)}")
        self.lengths[name] = what, text
        return name

    def now(self, format: str) -> str:
        return self.dates.setdefault(format, time.strftime(format))

    def given(self, option: Option) -> Scalar | None:
        """The user's value for `option`, by its full name or its short one."""
        text = self.settings.get(option.name, self.settings.get(option.short_name))
        return None if text is None else option.parse(text)

    def params(self) -> dict[str, Scalar]:
        """The value of each param, but for those that the program computes."""
        values = {}
        for option in self.options:
            given = None if option.is_const else self.given(option)
            value = option.default if given is None else given
            if value is not None and not option.is_const:
                values[option.name] = value
        return values

    def process_symbols(self) -> list[str]:
        """The size symbols that stand for `process()`."""
        return [name for name, (what, _) in self.lengths.items() if what == "process"]

    def of_any_size(self) -> set[Template]:
        """The files whose sizes are found at start-up."""
        return {path for what, path in self.lengths.values() if what != "text" and path.parts}

    def inputs(self) -> list[Template]:
        """The files that it reads, except those that it updates through the same path."""
        used = {*self.consulted, *dict(self.layouts), *self.of_any_size(), *self.paths}
        return sorted((x for x in used if x.is_fixed and not self.paths.get(x)), key=repr)

    def outputs(self) -> list[Template]:
        return [path for path, writes in self.paths.items() if writes and path.is_fixed]

    def may_write(self, path: str) -> bool:
        """Whether it writes to a path that is, or when running could be, spelt so."""
        for template in (x for x, writes in self.paths.items() if writes):
            pieces = (Template((part,)) for part in template.parts)
            pattern = (re.escape(x.filled(self.params())) if x.is_fixed else ".*" for x in pieces)
            if re.fullmatch("".join(pattern), path):
                return True
        return False

    def paths_at(self, templates: Iterable[Template]) -> set[str]:
        """The paths as the program spells them. Each comes with its shards or parts."""
        found = {template.filled(self.params()) for template in templates}
        for index in [path for path in found if path.endswith(".index.json")]:
            shards = Path(files.expanded(index)).parent.glob("*.safetensors")
            found.update(os.path.join(os.path.dirname(index), shard.name) for shard in shards)
        return found.union(*map(files.later_parts, found))

    def reads(self, path: str | Path, or_writes: bool = False) -> bool:
        """Whether `path` is one of its inputs or sources, also through a link."""
        if not os.path.isfile(path):
            return False
        templates = [*self.inputs(), *self.outputs()] if or_writes else self.inputs()
        known = [*map(files.expanded, self.paths_at(templates)), *self.sources, self.program]
        return any(os.path.isfile(x) and os.path.samefile(path, x) for x in known)

    def check_destinations(self) -> None:
        """Refuse outputs that replace an input or have a bad suffix, before any work is done."""
        for name in (path.filled(self.params()) for path in self.outputs()):
            if self.reads(files.expanded(name)):
                message = f"writing {name} would replace a file that the program reads"
                raise RunError(message, "give the output another name")
        for path, is_tree, failure in self.destinations:
            try:
                files.check_format(path.filled(self.params()), is_tree, "write")
            except files.FileError as error:
                raise RunError(failure.saying(str(error))) from None

    def const_names(self) -> set[str]:
        return {name for o in self.options if o.is_const for name in (o.name, o.short_name)}

    def check_settings(self) -> None:
        for option in self.options:
            self.given(option)
        for name in self.settings:
            meant = [o.name for o in self.options if name in (o.name, o.short_name)]
            if len(meant) > 1:
                raise UsageError(
                    f"'{name}' could mean {' or '.join(meant)}", "give the name with its module"
                )
            if not meant:
                names = [option.short_name for option in self.options]
                help = did_you_mean(name, names) or f"it has {', '.join(names) or 'none'}"
                raise UsageError(f"the program has no const or param '{name}'", help)
