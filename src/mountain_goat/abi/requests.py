"""What running code can ask of its host. Python serves these in `runtime/host.py`, and C in
`runtime/c/host.c`.

A request comes with operands: the tensors that the host reads, and then those that it fills.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from mountain_goat.abi.settings import Scalar
from mountain_goat.diagnostics import Diagnostic


@dataclass(frozen=True)
class Param:
    """The text of a string param."""

    name: str


@dataclass(frozen=True)
class Shown:
    """An operand, as text. The spec `bytes` writes ints as raw bytes."""

    operand: int
    spec: str = ""


@dataclass(frozen=True)
class Decoded(Shown):
    """An operand's ids, as the text of their tokens."""

    tokenizer: str = ""


@dataclass(frozen=True)
class Template:
    """A string that the host fills in."""

    parts: tuple[str | Param | Shown, ...] = ()

    @property
    def is_fixed(self) -> bool:
        """Whether it can be filled in before the program starts."""
        return not any(isinstance(part, Shown) for part in self.parts)

    @property
    def has_params(self) -> bool:
        return any(isinstance(part, Param) for part in self.parts)

    def filled(self, params: Mapping[str, Scalar]) -> str:
        """Its text, with an underscore for whatever only the run will tell."""
        return "".join(
            p if isinstance(p, str) else str(params[p.name]) if isinstance(p, Param) else "_"
            for p in self.parts
        )


Printed: TypeAlias = "Template | Shown | tuple[Printed, ...] | dict[str, Printed]"


def printed_leaves(value: Printed, name: str = "") -> Iterator[tuple[str, Template | Shown]]:
    if isinstance(value, Template | Shown):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from printed_leaves(item, f"{name}.{key}" if name else str(key))


@dataclass(frozen=True)
class Print:
    style: str
    """print, write or report; or error, which is a write to standard error"""
    value: Printed


@dataclass(frozen=True)
class Check:
    """A failed check, which stops the program. It is sent only if its first operand is false."""

    message: Template
    failure: Diagnostic


@dataclass(frozen=True)
class FileRequest:
    path: Template
    failure: Diagnostic


@dataclass(frozen=True)
class Save(FileRequest):
    names: tuple[str, ...]
    """The names of the tensors, which are the last operands."""
    formats: tuple[str, ...] = ()
    """For each, the narrow format that it is handed over in, if any."""


@dataclass(frozen=True)
class Load(FileRequest):
    names: tuple[str, ...]
    beyond: tuple[str, ...] = ()
    """Names that show a file to hold a longer tuple than is wanted."""
    formats: tuple[str, ...] = ()
    """For each name, the narrow format that the file has it in and the program keeps, if any."""


@dataclass(frozen=True)
class ReadBytes(FileRequest):
    pass


@dataclass(frozen=True)
class ReadLine(ReadBytes):
    """Takes an offset. Fills the line there, its length or -1 if none, and the next offset."""


@dataclass(frozen=True)
class ReadInput:
    """As `ReadLine`, from standard input. Before the offset may come the bytes of a prompt: a
    terminal then shows that, and lets the line be edited."""

    failure: Diagnostic


@dataclass(frozen=True)
class WriteFile(FileRequest):
    text: Template


@dataclass(frozen=True)
class ReadJson(FileRequest):
    """Fills the length of a list in `text`, or else the bytes of a string and then their count.
    The path only names the text's origin."""

    text: Template
    name: Template
    is_list: bool


@dataclass(frozen=True)
class Encode:
    """Fills as many ids as fit, the closing ones last, and how many the whole text has."""

    tokenizer: str
    parts: tuple[int | str | Param | Shown, ...]
    """An int is the id of a special token. The rest is ordinary text, whatever it holds."""
    opening: tuple[int, ...]
    closing: tuple[int, ...]
    trims: bool
    """Whether each param and operand loses the spaces at its ends."""


@dataclass(frozen=True)
class EncodeChat:
    """Takes the bytes of some messages, each followed by -1, and whether to think. The first is
    the system's, and then questions and answers alternate. Fills what `Encode` does."""

    tokenizer: str
    template: str
    failure: Diagnostic


@dataclass(frozen=True)
class ReadExamples(FileRequest):
    """Takes the most tokens in an example, and whether to cut longer ones. Fills the tokens, which
    are learned, the count of examples, and their starts, lengths and records."""

    reader: tuple[str, str]
    """The tokenizer and the chat template."""
    sums: bool = False
    """Whether it only fills the checksum that version 0.1 had for the file."""


@dataclass(frozen=True)
class Combine:
    """Takes a number on which all processes must agree, and some vectors. Fills as many with the
    sums over all processes, or else with the first one's."""

    sums: bool
    failure: Diagnostic


@dataclass(frozen=True)
class Clock:
    pass


@dataclass(frozen=True)
class Interrupted:
    """Fills whether Ctrl-C has come, and keeps the next one from stopping the program."""


@dataclass(frozen=True)
class IsTerminal:
    stream: int


@dataclass(frozen=True)
class Exists(FileRequest):
    pass


@dataclass(frozen=True)
class TextBytes:
    """Fills as many bytes as fit, and how many the whole text has."""

    text: Template


@dataclass(frozen=True)
class SameText:
    first: Template
    second: Template


@dataclass(frozen=True)
class ReadParam:
    name: str


Request: TypeAlias = (
    Print | Check | Save | Load | ReadBytes | Exists | TextBytes | SameText | ReadParam
    | ReadLine | ReadInput | Encode | Clock | IsTerminal | WriteFile | ReadJson | Combine
    | Interrupted | EncodeChat | ReadExamples
)  # fmt: skip
