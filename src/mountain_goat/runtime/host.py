"""Serving a program's requests: output, files and params."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mountain_goat import files
from mountain_goat.diagnostics import RunError
from mountain_goat.interface import Interface, fill_in
from mountain_goat.runtime import formatting
from mountain_goat.runtime.formatting import Array
from mountain_goat.settings import Scalar


class Console:
    """Where output goes. Subclasses collect reports or show progress."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json

    def write(self, text: str) -> None:
        stream = sys.stdout
        if hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(text.encode(errors="surrogateescape"))
        else:
            stream.write(text.encode(errors="surrogateescape").decode(errors="replace"))
        stream.flush()

    def report(self, figures: dict[str, Scalar]) -> None:
        self.write((formatting.as_json if self.as_json else formatting.as_report)(figures) + "\n")

    def progress(self, loop: str | None, done: int, trips: int) -> None:
        """Called many times a second, with the outermost counted loop if one is running."""


class Silence(Console):
    def write(self, text: str) -> None:
        pass


class Host:
    def __init__(self, interface: Interface, console: Console) -> None:
        self.interface = interface
        self.console = console
        self.params = interface.params()
        self._symbols: dict[str, int] = {}

    def symbols(self) -> dict[str, int]:
        """The sizes that are fixed at start-up. Each keeps the value that it first had."""
        values = {}
        for option in self.interface.options:
            if not option.is_const:
                value = self.params.get(option.name, 0)
                values[option.symbol] = value if isinstance(value, int) else 0
                values[f"{option.symbol}.given"] = int(option.name in self.params)
        for name, (what, template) in self.interface.lengths.items():
            text = fill_in(template, self.params)
            values[name] = len(_encoded(text)) if what == "text" else 0
            # A file that cannot be read is reported if and when the program reads it.
            with suppress(files.FileError):
                if what == "file":
                    values[name] = files.byte_count(text)
        self._symbols = {**values, **self._symbols}
        return self._symbols

    def serve(self, request: Mapping[str, Any], operands: Sequence[Array]) -> None:
        """`operands` are the request's inputs, followed by the outputs to fill."""
        try:
            match request["action"]:
                case "print":
                    self._print(
                        request["style"],
                        formatting.assemble(request["value"], operands, self.params),
                    )
                case "check":
                    raise _failure(request, self._text(request["message"], operands))
                case "save":
                    self.save(self._text(request["text"], operands), _named(request, operands))
                case "read":
                    self._read(request, operands)
        except files.FileError as error:
            raise _failure(request, str(error)) from None

    def save(self, path: str, tensors: dict[str, Array]) -> None:
        files.write(path, tensors)

    def load(self, path: str, targets: dict[str, Array], unwanted: Sequence[str]) -> None:
        for name in files.describe(path) if unwanted else ():
            for item in unwanted:
                if f"{name}.".startswith(f"{item}."):
                    raise files.FileError(
                        f"{path} holds '{item}', past the end of the tuple it is read into"
                    )
        files.read_into(path, targets)

    def _text(self, template: list[Any], operands: Sequence[Array]) -> str:
        return formatting.text(template, operands, self.params)

    def _print(self, style: str, value: Any) -> None:
        console = self.console
        if style == "report":
            console.report(
                {name: x if isinstance(x, str) else x.item() for name, x in value.items()}
            )
        elif console.as_json:
            console.write(formatting.as_json(value) + "\n")
        elif style == "write":
            console.write(value)
        else:
            console.write("".join(line + "\n" for line in formatting.as_lines(value)))

    def _read(self, request: Mapping[str, Any], operands: Sequence[Array]) -> None:
        text = self._text(request.get("text", []), operands)
        match request["what"]:
            case "param":
                with np.errstate(over="ignore"):
                    operands[-1][...] = self.params.get(request["name"], 0)
            case "same":
                first, second = (self._text(template, operands) for template in request["texts"])
                operands[-1][...] = first == second
            case "exists":
                operands[-1][...] = os.path.exists(text)
            case "text":
                operands[-1][...] = np.frombuffer(_encoded(text), np.uint8)
            case "file":
                files.read_bytes_into(text, operands[-1])
            case "tensors":
                self.load(text, _named(request, operands), request.get("beyond", ()))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _named(request: Mapping[str, Any], operands: Sequence[Array]) -> dict[str, Array]:
    return dict(zip(request["names"], operands[len(operands) - len(request["names"]) :]))


def _failure(request: Mapping[str, Any], message: str) -> RunError:
    before, after = request["place"]
    return RunError(before + message + after)
