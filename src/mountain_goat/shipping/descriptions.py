"""A program and its compiled functions, as the tables of `runtime/c/program.h`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import assert_never

from mountain_goat.abi import requests
from mountain_goat.abi.artifact import Artifact, HostCall, Operand
from mountain_goat.abi.settings import Option, Scalar
from mountain_goat.codegen.cpu import amx
from mountain_goat.codegen.cpu.gpu_runner import GpuRunner
from mountain_goat.codegen.cpu.runner import Runner
from mountain_goat.codegen.layout import Layout
from mountain_goat.diagnostics import UsageError
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Options
from mountain_goat.environment.interface import Interface
from mountain_goat.files import later_parts
from mountain_goat.ir.control_ops import Function
from mountain_goat.runtime.formatting import amount
from mountain_goat.runtime.processes import DISAGREEMENT
from mountain_goat.schedule.arena import ALIGNMENT
from mountain_goat.shipping import kernels
from mountain_goat.shipping.chats import chat_in_c
from mountain_goat.shipping.embedding import Content
from mountain_goat.shipping.fingerprints import chosen_by_params
from mountain_goat.shipping.gpu_kernels import GpuKernels
from mountain_goat.shipping.literals import braces, counted_string, listed, real, string, whole
from mountain_goat.shipping.targets import AMX, architecture, required_features
from mountain_goat.shipping.templates import (
    Piece,
    book_pieces,
    encoded_pieces,
    json_pieces,
    template_in_c,
    text_pieces,
)

_SAVING_ORDER = ("int64", "float64", "float32", "bf16", "f16", "q8_0", "q4_0", "bool")
"""The order in which the safetensors library writes types, which keeps every tensor aligned."""
_MOST_NEAR_BYTES = 2_000_000_000
_CAN_FAIL = requests.Check | requests.FileRequest | requests.ReadInput | requests.Combine


class Description:
    """C source that defines `program`, and `function0` onwards. Its data goes in `folder`."""

    def __init__(self, owner: str, interface: Interface, options: Options, folder: Path) -> None:
        self._owner, self._interface, self._folder = owner, interface, folder
        self._target = target = options.target
        self._optimise, self.chip = options.optimise, options.chip
        self._has_far_data = architecture(target.triple) == "x86_64" and not target.is_apple
        self._options = {option.name: index for index, option in enumerate(interface.options)}
        self._tokenizers: dict[str, str] = {}
        self._aliases: dict[requests.Template, requests.Template] = {}
        self._symbols = [name for name, _ in self._startup_symbols()]
        self._layouts: list[Layout] = []
        self._artifacts: list[Artifact] = []
        self._lines: list[str] = []
        self.functions: list[Function] = []

    def symbol(self, name: str) -> int:
        """The index of a size symbol. One that is not known yet is added, as a def's argument."""
        if name not in self._symbols:
            self._symbols.append(name)
        return self._symbols.index(name)

    def text(self, template: requests.Template) -> str:
        return self._template(text_pieces(template))

    def add_function(self, function: Function) -> str:
        """Return its name in C. It may still change, until `finish` compiles it."""
        self.functions.append(function)
        return f"function{len(self.functions) - 1}"

    def _compile(self, function: Function) -> None:
        layout = pipeline.generate(function, self._target, self._optimise, self.chip)
        number, artifact = len(self._layouts), layout.artifact([])
        self._layouts.append(layout)
        (self._folder / f"image{number}").write_bytes(artifact.image)
        self._include(f"image{number}")
        self._declare("int64_t", f"prepare{number}")
        self._artifacts.append(artifact)

    def finish(self, embedded: Mapping[str, Content]) -> str:
        """Writes kernels.o, and gives the source. `embedded` has the content for each path."""
        size = sum(content.file.stat().st_size for content in embedded.values())
        if size > _MOST_NEAR_BYTES and not self._has_far_data:
            raise UsageError(
                f"--embed would bake in {amount(size)}, and only Linux on x86-64 allows over 2 GB",
                "build without it, and ship the files beside the program",
            )
        for each in self.functions:
            self._compile(each)
        modules = [layout.module for layout in self._layouts]
        code = kernels.link(self._owner, modules, self._target, GpuRunner if self.chip else Runner)
        (self._folder / "kernels.o").write_bytes(code)
        gpu = GpuKernels(self._layouts, self.chip)
        if self.chip:
            (self._folder / "binaries").write_bytes(gpu.content)
            self._include("binaries")
        files = []
        for number, (path, (content, is_repacked)) in enumerate(embedded.items()):
            (self._folder / f"file{number}").symlink_to(content.absolute())
            self._include(f"file{number}", is_far=True)
            name, options = self._name_of(path, list(embedded))
            data = braces(f"file{number}", content.stat().st_size)
            files.append(braces(string(name), data, listed("int64_t", options), +is_repacked))
        for number, (layout, artifact) in enumerate(zip(self._layouts, self._artifacts)):
            function = self._function(
                artifact, number, gpu.part(layout, artifact, f"image{number}")
            )
            self._lines.append(f"static const Function function{number} = {function};")
        symbols, argument = dict(self._startup_symbols()), braces(source="ARGUMENT")
        self._declare("int64_t", "run")
        self._declare("void", "stop_pool")
        params, features = self._interface.params(), required_features(self._target)
        if any(amx.CONFIGURE in module.declarations for module in modules):
            features = [*features, AMX]
        choices = (
            braces(string(path.filled(params)), braces(self.text(path), *rest))
            for path, *rest in chosen_by_params(self._interface)
        )
        program = braces(
            "run",
            "stop_pool",
            listed("Option", (_option(o, params.get(o.name)) for o in self._interface.options)),
            listed("Symbol", (symbols.get(name, argument) for name in self._symbols)),
            listed("Embedded", files),
            listed("Feature", (braces(string(name), *rest) for name, *rest in features)),
            listed("Choice", choices),
            self.chip.capability if self.chip else 0,
            listed("Binary", gpu.binaries, ",\n"),
        )
        return "\n".join([*self._lines, f"static const Program program = {program};", ""])

    def _name_of(self, path: str, embedded: list[str]) -> tuple[str, list[int]]:
        """The name to embed a file under, and the params that make up that name. An absolute path
        is replaced, since it would reveal the machine that the program was built on."""
        params = self._interface.params()
        first = next((x for x in embedded if path in later_parts(x)), path)
        names = [x for x in self._interface.paths if x.is_fixed and x.filled(params) == first]
        parts = [part for name in names for part in name.parts if isinstance(part, requests.Param)]
        if not parts and os.path.isabs(path):
            folder = f"embedded/{embedded.index(first)}/"
            path, first = (folder + os.path.basename(x) for x in (path, first))
            self._aliases.update(dict.fromkeys(names, requests.Template((first,))))
        return path, [self._options[part.name] for part in parts]

    def _declare(self, result: str, name: str) -> None:
        symbol = string("_" * self._target.is_apple + kernels.entry_point(self._owner, name))
        self._lines.append(f"extern {result} {name}(int64_t *) __asm__({symbol});")

    def _include(self, name: str, is_far: bool = False) -> None:
        """Embed a file with `.incbin`, which is far quicker than a C array. One that `is_far` goes
        in the large data section, so that it cannot push code out of 32-bit reach."""
        section, label = ".section .rodata", name
        if self._target.is_apple:
            section, label = ".section __TEXT,__const", f"_{name}"
        elif is_far and self._has_far_data:
            section = '.section .lrodata,"al"'
        directives = f'{section}\n.balign {ALIGNMENT}\n{label}: .incbin "{name}"\n.text'
        self._lines += [
            f"__asm__({string(directives)});",
            f'extern const char {name}[] __attribute__((visibility("hidden")));',
        ]

    def _template(self, pieces: Iterable[Piece]) -> str:
        return template_in_c(pieces, self._options, self._tables)

    def _tables(self, tokenizer: str) -> str:
        from mountain_goat.shipping import tokenizer_tables  # It needs the extra `models`.

        if tokenizer not in self._tokenizers:
            name = self._tokenizers[tokenizer] = f"tokenizer{len(self._tokenizers)}"
            definition = self._interface.tokenizers[tokenizer].definition()
            (self._folder / name).write_bytes(tokenizer_tables.tables(definition))
            self._include(name)
        return self._tokenizers[tokenizer]

    def _startup_symbols(self) -> Iterable[tuple[str, str]]:
        for index, option in enumerate(self._interface.options):
            if not option.is_const:
                yield option.symbol, braces(source="PARAM_VALUE", option=index)
                yield f"{option.symbol}.given", braces(source="PARAM_GIVEN", option=index)
        for name, (what, template) in self._interface.lengths.items():
            text = self.text(template if what == "text" else self._aliases.get(template, template))
            yield name, braces(source=f"{what.upper()}_LENGTH", text=text)

    def _function(self, artifact: Artifact, number: int, gpu_part: str) -> str:
        symbols = (braces(self.symbol(name), slot) for name, slot in artifact.symbols.items())
        largest = (
            braces(string(str(x.place)), _operand(Operand(0, x.element, x.shape)))
            for x in artifact.largest_tensors
        )
        return braces(
            f"prepare{number}",
            f"image{number}",
            artifact.slots,
            listed("SymbolSlot", symbols),
            listed("int64_t", artifact.inputs + artifact.outputs),
            listed("Request", map(self._request, artifact.calls), ",\n"),
            listed("LargeTensor", largest),
            gpu_part,
        )

    def _request(self, call: HostCall) -> str:
        request, operands = call.request, call.operands
        fields: dict[str, object] = {"operands": listed("Operand", map(_operand, operands))}
        texts: Sequence[Iterable[Piece]] = []
        action = re.sub(r"\B(?=[A-Z])", "_", type(request).__name__).upper()
        match request:
            case requests.Print("error", value):
                action, texts = "PRINT_ERROR", [book_pieces("write", value, operands)]
            case requests.Print(style, value):
                texts = book_pieces(style, value, operands), [*json_pieces(value), "\n"]
            case requests.WriteFile(first, text=second) | requests.SameText(first, second):
                texts = text_pieces(first), text_pieces(second)
            case requests.FileRequest(path):
                texts = [text_pieces(self._aliases.get(path, path))]
            case requests.Check(text) | requests.TextBytes(text):
                texts = [text_pieces(text)]
            case requests.Combine(sums):
                texts, fields["sums"] = [[DISAGREEMENT]], +sums
            case requests.ReadParam(name):
                fields["option"] = self._options[name]
            case requests.Encode(tokenizer, opening=opening, closing=closing, trims=trims):
                texts = [], encoded_pieces(request)
                fields.update(tokenizer=self._tables(tokenizer), trims=+trims)
                fields.update(opening=len(opening), closing=len(closing))
            case requests.EncodeChat(tokenizer, path):
                chat, words = self._interface.chats[path], self._interface.tokenizers[tokenizer]
                fields["tokenizer"] = self._tables(tokenizer)
                fields["chats"] = chat_in_c(path, chat, words, self._template)
            case requests.IsTerminal(stream):
                fields["stream"] = stream
            case requests.ReadInput() | requests.Clock() | requests.Interrupted():
                pass
            case _:
                assert_never(request)
        fields.update(zip(("text", "other"), map(self._template, texts)))
        if isinstance(request, _CAN_FAIL | requests.EncodeChat):
            fields["before"], fields["after"] = map(counted_string, request.failure.surroundings())
        if isinstance(request, requests.Save | requests.Load):
            fields["tensors"] = _named(request.names, operands, isinstance(request, requests.Save))
        if isinstance(request, requests.FileRequest) and request.path in self._interface.own_files:
            fields["is_own"] = 1
        if isinstance(request, requests.Load):
            fields["beyond"] = listed("Bytes", map(counted_string, request.beyond))
        return braces(action=action, inputs=call.inputs, in_table=+call.in_table, **fields)


def _operand(operand: Operand) -> str:
    shape = listed("int64_t", operand.shape)
    return braces(operand.address, operand.element.upper(), shape, +operand.on_device)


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
