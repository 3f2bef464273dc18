"""A program and its compiled functions, as the tables of `c/program.h`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mountain_goat.codegen.artifact import Artifact, Operand, Request
from mountain_goat.codegen.generate import Generator
from mountain_goat.codegen.machine import Machine
from mountain_goat.interface import Interface
from mountain_goat.schedule.arena import ALIGNMENT
from mountain_goat.settings import Option, Scalar
from mountain_goat.shipping import kernels
from mountain_goat.shipping.literals import braces, counted_string, listed, real, string, whole
from mountain_goat.shipping.targets import required_features
from mountain_goat.shipping.templates import (
    Piece,
    book_pieces,
    json_pieces,
    template_in_c,
    text_pieces,
)

_READS = {
    "tensors": "LOAD",
    "file": "READ_FILE",
    "text": "READ_TEXT",
    "param": "READ_PARAM",
    "exists": "EXISTS",
    "same": "SAME",
}
_SAVING_ORDER = ("int64", "float64", "float32", "bool")
"""The safetensors library's, which keeps every tensor aligned."""


class Description:
    """C source that defines `program`, and `function0` onwards. Its data goes in `folder`."""

    def __init__(self, owner: str, interface: Interface, machine: Machine, folder: Path) -> None:
        self._owner, self._interface, self._machine = owner, interface, machine
        self._folder = folder
        self._options = {option.name: index for index, option in enumerate(interface.options)}
        self._symbols = dict(self._startup_symbols())
        self._generators: list[Generator] = []
        self._lines: list[str] = []
        self.requests: list[Request] = []

    def symbol(self, name: str) -> int:
        """Its position among a session's symbols. One that is new is a def's argument."""
        self._symbols.setdefault(name, braces(source="ARGUMENT"))
        return list(self._symbols).index(name)

    def add_function(self, generator: Generator) -> str:
        """Gives its name in C."""
        number, artifact = len(self._generators), generator.artifact([])
        self._generators.append(generator)
        self.requests += artifact.requests
        (self._folder / f"image{number}").write_bytes(artifact.image)
        self._include(f"image{number}")
        self._declare("int64_t", f"prepare{number}")
        self._lines.append(
            f"static const Function function{number} = {self._function(artifact, number)};"
        )
        return f"function{number}"

    def finish(self, embedded: Mapping[str, Path]) -> str:
        """Writes kernels.o, and gives the source. `embedded` has the content for each path."""
        modules = [generator.module for generator in self._generators]
        (self._folder / "kernels.o").write_bytes(kernels.link(self._owner, modules, self._machine))
        files = []
        for number, (path, content) in enumerate(embedded.items()):
            (self._folder / f"file{number}").symlink_to(content.absolute())
            self._include(f"file{number}")
            files.append(braces(string(path), braces(f"file{number}", content.stat().st_size)))
        self._declare("int64_t", "run")
        self._declare("void", "stop_pool")
        params, features = self._interface.params(), required_features(self._machine)
        program = braces(
            "run",
            "stop_pool",
            listed("Option", (_option(o, params.get(o.name)) for o in self._interface.options)),
            listed("Symbol", self._symbols.values()),
            listed("Embedded", files),
            listed("Feature", (braces(string(name), *rest) for name, *rest in features)),
        )
        return "\n".join([*self._lines, f"static const Program program = {program};", ""])

    def _declare(self, result: str, name: str) -> None:
        symbol = string(kernels.entry_point(self._owner, name))
        self._lines.append(f"extern {result} {name}(int64_t *) __asm__({symbol});")

    def _include(self, name: str) -> None:
        """The assembler copies a file in far more quickly than C could parse it."""
        directives = (
            f'.pushsection .rodata\n.balign {ALIGNMENT}\n{name}: .incbin "{name}"\n.popsection'
        )
        self._lines += [
            f"__asm__({string(directives)});",
            f'extern const char {name}[] __attribute__((visibility("hidden")));',
        ]

    def _template(self, pieces: Iterable[Piece]) -> str:
        return template_in_c(pieces, self._options)

    def _startup_symbols(self) -> Iterable[tuple[str, str]]:
        for index, option in enumerate(self._interface.options):
            if not option.is_const:
                yield option.symbol, braces(source="PARAM_VALUE", option=index)
                yield f"{option.symbol}.given", braces(source="PARAM_GIVEN", option=index)
        for name, (what, template) in self._interface.lengths.items():
            text = self._template(text_pieces(template))
            yield name, braces(source=f"{what.upper()}_LENGTH", text=text)

    def _function(self, artifact: Artifact, number: int) -> str:
        symbols = (braces(self.symbol(name), slot) for name, slot in artifact.symbols.items())
        hogs = (
            braces(string(hog.place), _operand(Operand(0, hog.element, hog.shape)))
            for hog in artifact.hogs
        )
        return braces(
            f"prepare{number}",
            f"image{number}",
            artifact.slots,
            listed("SymbolSlot", symbols),
            listed("int64_t", artifact.inputs + artifact.outputs),
            listed("Request", map(self._request, artifact.requests), ",\n"),
            listed("Hog", hogs),
        )

    def _request(self, request: Request) -> str:
        details, operands = request.details, request.operands
        action = _READS[details["what"]] if "what" in details else details["action"].upper()
        fields: dict[str, object] = {"operands": listed("Operand", map(_operand, operands))}
        texts: list[Iterable[Piece]]
        if action == "PRINT":
            value = details["value"]
            texts = [book_pieces(details["style"], value, operands), [*json_pieces(value), "\n"]]
        else:
            templates = details.get("texts") or [details.get("message", details.get("text", []))]
            texts = [text_pieces(template) for template in templates]
        fields.update(zip(("text", "other"), map(self._template, texts)))
        fields.update(zip(("before", "after"), map(counted_string, details.get("place", ()))))
        if action == "READ_PARAM":
            fields["option"] = self._options[details["name"]]
        if "names" in details:
            fields["tensors"] = _named(details["names"], operands, action == "SAVE")
            fields["beyond"] = listed("Bytes", map(counted_string, details.get("beyond", ())))
        return braces(action=action, **fields)


def _operand(operand: Operand) -> str:
    return braces(operand.address, operand.element.upper(), listed("int64_t", operand.shape))


def _named(names: Sequence[str], operands: Sequence[Operand], saving: bool) -> str:
    pairs = list(enumerate(names, len(operands) - len(names)))
    if saving:
        pairs.sort(key=lambda pair: (_SAVING_ORDER.index(operands[pair[0]].element), pair[1]))
    return listed("Named", (braces(string(name), index) for index, name in pairs))


def _option(option: Option, value: Scalar | None) -> str:
    initial: dict[str, object] = {"known": int(value is not None)}
    match value:
        case str():
            initial["text"] = string(value)
        case int():
            initial["whole"] = whole(value)
        case float():
            initial["real"] = real(value)
    names = string(option.name), string(option.short_name)
    return braces(*names, f"OF_{option.kind.upper()}", int(option.is_const), braces(**initial))
