"""Serving a program's requests: output, files and params."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, assert_never

import numpy as np

from mountain_goat import files
from mountain_goat.abi import requests
from mountain_goat.diagnostics import Diagnostic, RunError, extra
from mountain_goat.environment.interface import Interface
from mountain_goat.files.errors import reporting
from mountain_goat.runtime import formatting, processes
from mountain_goat.runtime.console import Console
from mountain_goat.runtime.formatting import Array, encoded
from mountain_goat.runtime.interrupts import Interrupts
from mountain_goat.text import lines, terminal

if TYPE_CHECKING:
    from mountain_goat.text.datasets import Dataset


class Host:
    def __init__(self, interface: Interface, console: Console) -> None:
        self.interface = interface
        self.console = console
        self.params = interface.params()
        self.sources: formatting.Sources = self.params, interface.tokenizers
        self.interrupts = Interrupts()
        self._started = time.monotonic()
        self._symbols: dict[str, int] = {}
        self._noted: set[str] = set()
        self._history: list[str] = []
        self._written: set[str] = set()
        self._datasets: dict[object, Dataset] = {}
        self._is_shared = bool(interface.process_symbols())
        self.is_first = not (self._is_shared and processes.number())
        if any(stamp and interface.paths.get(x) for x, stamp in interface.consulted.items()):
            console.resume()

    def symbols(self) -> dict[str, int]:
        """The sizes that are fixed at start-up. Each keeps the value that it first had."""
        values, measures, lengths = {}, cache(files.measures), dict(_LENGTHS)
        for reader, number in self.interface.readers.items():
            for axis, what in enumerate(("tokens", "examples")):
                lengths[f"{what}_{number}"] = partial(self._room_for_examples, reader, axis)
        for option in self.interface.options:
            if not option.is_const:
                value = self.params.get(option.name, 0)
                values[option.symbol] = value if isinstance(value, int) else 0
                values[f"{option.symbol}.given"] = int(option.name in self.params)
        for name, (what, template) in self.interface.lengths.items():
            text, values[name] = template.filled(self.params), 0
            # A file that cannot be read is reported if and when the program reads it.
            with suppress(files.FileError):
                values[name] = lengths[what](text) if what in lengths else measures(text)[what]
        self._symbols = {**values, **self._symbols}
        return self._symbols

    def serve(self, request: requests.Request, operands: Sequence[Array]) -> None:
        """`operands` are the request's inputs, followed by the outputs to fill."""

        def text(template: requests.Template) -> str:
            return formatting.text(template, operands, self.sources)

        match request:
            case requests.Print() if not self.is_first:
                pass
            case requests.Save(path) | requests.WriteFile(path) if not self._writes(
                path, text(path)
            ):
                pass
            case requests.Combine(sums, failure):
                processes.combine(sums, operands, failure)
            case requests.Print(style, value):
                self._print(style, formatting.assemble(value, operands, self.sources))
            case requests.Check(message, failure):
                raise RunError(failure.saying(text(message)))
            case requests.Save(path, failure, names):
                with _failing(failure):
                    self.save(text(path), _named(names, operands))
            case requests.Load(path, failure, names, beyond):
                with _failing(failure):
                    self.load(text(path), _named(names, operands), beyond)
                if text(path) not in self._written and self.interface.may_write(text(path)):
                    self.console.resume()
            case requests.ReadLine(failure=failure) | requests.ReadInput(failure):
                if isinstance(request, requests.ReadInput):
                    self.interrupts.poll(awaits=False)
                offset, room, length, following = operands[-4:]
                name = text(request.path) if isinstance(request, requests.ReadLine) else None
                with _failing(failure):
                    if name is None and len(operands) > 4 and os.isatty(0):
                        line = self._prompt(bytes(operands[0].tolist()).decode(errors="replace"))
                    else:
                        line, following[...] = lines.read_line(name, int(offset))
                room[: len(line or b"")] = np.frombuffer(line or b"", np.uint8)
                length[...] = -1 if line is None else len(line)
            case requests.ReadBytes(path, failure):
                with _failing(failure):
                    files.read_bytes_into(text(path), operands[-1])
            case requests.WriteFile(path, failure, content):
                with _failing(failure):
                    self.write_file(text(path), encoded(text(content)))
            case requests.ReadJson(path, failure, source, member, is_list):
                kind: Any = list if is_list else str
                document = encoded(text(source))
                with _failing(failure):
                    part = files.part_of_json(document, text(member), kind, text(path))
                if not is_list:
                    part = np.frombuffer(part.encode(errors="replace"), np.uint8)
                    if len(part) > len(operands[-2]):
                        raise RunError(failure.saying("the string is longer than a line may be"))
                    operands[-2][: len(part)] = part
                operands[-1][...] = len(part)
            case requests.Exists(path):
                operands[-1][...] = os.path.exists(files.expanded(text(path)))
            case requests.TextBytes(template):
                raw, (room, count) = encoded(text(template)), operands[-2:]
                room[: len(raw)] = np.frombuffer(raw[: len(room)], np.uint8)
                count[...] = len(raw)
            case requests.SameText(first, second):
                operands[-1][...] = encoded(text(first)) == encoded(text(second))
            case requests.ReadParam(name):
                with np.errstate(over="ignore"):
                    operands[-1][...] = self.params.get(name, 0)
            case requests.Encode():
                self._encode(request, operands)
            case requests.EncodeChat():
                self._encode_chat(request, *operands)
            case requests.ReadExamples(path, failure, reader, sums):
                with _failing(failure):
                    dataset = self._dataset(reader, text(path))
                    if sums:
                        operands[-1][...] = dataset.old_sum()
                    else:
                        self._read_examples(dataset, *operands[-8:])
            case requests.Clock():
                operands[-1][...] = time.monotonic() - self._started
            case requests.Interrupted():
                operands[-1][...] = self.interrupts.poll(awaits=True)
            case requests.IsTerminal(stream):
                operands[-1][...] = os.isatty(stream)
            case _:
                assert_never(request)

    def _writes(self, template: requests.Template, path: str) -> bool:
        """Whether this copy of the program is to write the file."""
        if self._is_shared and (self.is_first or template not in self.interface.own_files):
            processes.shared_files.add(path)
        self._written.add(path)
        return self.is_first or template in self.interface.own_files

    def save(self, path: str, tensors: dict[str, Array]) -> None:
        files.write(path, tensors)

    def write_file(self, path: str, content: bytes) -> None:
        files.write_bytes(path, content)

    def load(self, path: str, targets: dict[str, Array], unwanted: Sequence[str]) -> None:
        for name in files.describe(path) if unwanted else ():
            for item in unwanted:
                if f"{name}.".startswith(f"{item}."):
                    raise files.FileError(
                        f"{path} holds {item!r}, past the end of the tuple it is read into"
                    )
        for note in files.read_into(path, targets):
            if note not in self._noted:
                self._noted.add(note)
                self.console.note(note)

    def _prompt(self, prompt: str) -> bytes | None:
        if os.isatty(2):  # Clearing the row through the console keeps its progress bar away.
            self.console.write_error("\x1b[K")
        return terminal.read_typed(prompt, self._history)

    def _encode(self, request: requests.Encode, operands: Sequence[Array]) -> None:
        def filled(part: requests.Param | requests.Shown) -> str:
            text = formatting.text(requests.Template((part,)), operands, self.sources)
            return text.strip() if request.trims else text

        parts = [part if isinstance(part, int | str) else filled(part) for part in request.parts]
        ids = [*request.opening, *self.interface.tokenizers[request.tokenizer].encode(parts)]
        room, count = operands[-2:]
        count[...] = len(ids) + len(request.closing)
        kept = [*ids[: max(0, len(room) - len(request.closing))], *request.closing][: len(room)]
        room[: len(kept)] = kept

    def _encode_chat(
        self, request: requests.EncodeChat, said: Array, think: Array, room: Array, count: Array
    ) -> None:
        style = self.interface.chats[request.template]
        messages = np.split(said, np.flatnonzero(said < 0) + 1)[:-1]
        texts = [x[:-1].astype(np.uint8).tobytes().decode(errors="replace") for x in messages]
        if not texts or len(texts) % 2:
            unpaired = "the messages must start with the system's, and end with a question"
            raise RunError(request.failure.saying(unpaired))
        with _failing(request.failure), reporting("use", request.template):
            talk, variables = style.messages(texts[0], texts[1:]), style.variables(bool(think))
            ids = style.encode(self.interface.tokenizers[request.tokenizer], talk, **variables)
        room[: len(ids)], count[...] = ids[: len(room)], len(ids)

    def _dataset(self, reader: tuple[str, str], path: str) -> Dataset:
        """It is read at start-up for its sizes, and kept until the program asks for it."""
        extra("pydantic")
        from mountain_goat.text.datasets import Dataset

        if (key := (reader, path, files.stamp(path))) not in self._datasets:
            tokenizer, style = self.interface.tokenizers[reader[0]], self.interface.chats[reader[1]]
            self._datasets[key] = Dataset(path, tokenizer, style)
        return self._datasets[key]

    def _room_for_examples(self, reader: tuple[str, str], axis: int, path: str) -> int:
        return self._dataset(reader, path).room[axis]

    def _read_examples(self, dataset: Dataset, *operands: Array) -> None:
        limit, cuts, ids, learned, count, *columns = operands
        if dataset.room != (len(ids), len(columns[0])):
            raise files.FileError(f"{dataset.path} has changed since the program started")
        examples, notes = dataset.examples(int(limit), bool(cuts))
        if notes and self.is_first:
            self.console.write_error("".join(f"{note}\n" for note in notes))
        ids[:], learned[:], count[...] = dataset.ids, dataset.learned, len(examples)
        for column, values in zip(columns, np.reshape(examples, (-1, 3)).T):
            column[: len(values)], column[len(values) :] = values, 0

    def _print(self, style: str, value: Any) -> None:
        console = self.console
        if style == "report":
            figures = {name: x if isinstance(x, str) else x.item() for name, x in value.items()}
            console.report(figures)
        elif style == "error":
            console.write_error(value)
        elif console.as_json:
            console.write_json(value, continues=style == "write")
        elif style == "write":
            console.write(value)
        else:
            console.write_tree(value)


_LENGTHS: dict[str, Callable[[str], int]] = {
    "text": lambda text: len(encoded(text)),
    "process": lambda _: processes.number(),
    "file": files.byte_count,
    "lines": lines.count_lines,
}


def _named(names: Sequence[str], operands: Sequence[Array]) -> dict[str, Array]:
    return dict(zip(names, operands[len(operands) - len(names) :]))


@contextmanager
def _failing(failure: Diagnostic) -> Iterator[None]:
    try:
        yield
    except files.FileError as error:
        raise RunError(failure.saying(str(error))) from None
