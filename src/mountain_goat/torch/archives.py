"""Opening what `torch.export.save` wrote, so that nothing in it runs.

PyTorch's own loader unpickles parts of the file and loads libraries from it. So we read the zip,
and give its deserialiser only raw tensors and a graph that has been vetted.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import torch
from torch._export.serde import schema, serialize
from torch.export.exported_program import ExportedProgram, _get_shape_env

from mountain_goat.diagnostics import UsageError
from mountain_goat.files.errors import ContentError, FileError, parsing, reporting
from mountain_goat.files.regular import open_regular
from mountain_goat.torch.guards import assert_guards
from mountain_goat.torch.vetting import escaped, vet

_WAY_OUT = "write the model with torch.export.save, in PyTorch 2.13 or later"
_OTHER_FORMATS = {
    "constants.pkl": "it is TorchScript, which holds pickles",
    "data.pkl": "it is from torch.save, which writes a pickle and no graph",
    "serialized_exported_program.json": "it is in an old format, which holds pickles",
    "data/weights/model.pt": "it is in an old format, which holds pickles",
}
_GROWTH, _ALLOWANCE = 100, 1 << 26
"""What a file unpacks to may be this many times its size, and this many bytes more."""


def opened(path: str) -> ExportedProgram:
    """The program in a .pt2 file, on the CPU, with tuples, lists and dicts for its containers."""
    try:
        with reporting("import", path), open_regular(path) as stream, parsing("the file"):
            return _program(stream)
    except FileError as error:
        raise UsageError(str(error)) from None


def _program(stream: IO[bytes]) -> ExportedProgram:
    archive, room = ZipFile(stream), os.fstat(stream.fileno()).st_size * _GROWTH + _ALLOWANCE
    members = {x.filename.partition("/")[2] or x.filename: x for x in archive.infolist()}
    for name, cause in _OTHER_FORMATS.items():
        if name in members:
            raise ContentError(f"{cause}; {_WAY_OUT}")
    if "models/model.json" not in members:
        raise ContentError(f"it holds no exported graph named 'model'; {_WAY_OUT}")

    def reserve(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise ContentError(f"it would unpack to over {_GROWTH} times its size")

    def read(name: str) -> bytes:
        # The other methods unpack without regard to the size that is declared.
        if (member := members[name]).compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ContentError("it is compressed in a way that PyTorch does not read")
        reserve(member.file_size)
        with archive.open(member) as content:
            return content.read(member.file_size + 1)

    if "byteorder" in members and read("byteorder") != b"little":
        raise ContentError("it was written on a big-endian machine")
    graph = serialize._bytes_to_dataclass(schema.ExportedProgram, read("models/model.json"))
    vet(graph)
    weights, constants = (_tensors(x, read, reserve) for x in ("weights", "constants"))
    program = serialize.ExportedProgramDeserializer().deserialize(graph, weights, constants)
    # It lists derived sizes among the symbols, which PyTorch's own passes then fail on.
    if sizes := _get_shape_env(program.graph_module):
        sizes.var_to_range = {x: bounds for x, bounds in sizes.var_to_range.items() if x.is_Symbol}
    assert_guards(program)
    return program


def _tensors(
    kind: str, read: Callable[[str], bytes], reserve: Callable[[int], None]
) -> dict[str, torch.Tensor]:
    listing = json.loads(read(f"data/{kind}/model_{kind}_config.json"))
    storages: dict[str, Any] = {}
    tensors = {}
    for name, entry in serialize._dict_to_dataclass(schema.PayloadConfig, listing).config.items():
        if entry.use_pickle or not (meta := entry.tensor_meta):
            raise ContentError(f"{name!r} is no plain tensor but a pickle, which could run code")
        if (file := entry.path_name) not in storages:
            storages[file] = bytearray(read(f"data/{kind}/{file}"))
        dtype = serialize.deserialize_scalar_type(meta.dtype)
        shape, strides = ([n.as_int for n in x] for x in (meta.sizes, meta.strides))
        if 0 in shape:
            tensor = torch.empty(shape, dtype=dtype)
        elif not storages[file] and "lifted_tensor" in name:
            raise ContentError("the export lost a tensor, as it does at `.data`; use `.detach()`")
        elif not storages[file]:
            raise ContentError(f"{name!r} was saved without its values, as on the meta device")
        else:
            flat = torch.frombuffer(storages[file], dtype=dtype)
            tensor = flat.as_strided(shape, strides, meta.storage_offset.as_int)
        reserve(tensor.nbytes)  # Views may repeat their elements.
        is_trained = meta.requires_grad
        tensors[escaped(name)] = (
            torch.nn.Parameter(tensor, is_trained) if entry.is_param else tensor
        )
    return tensors
