"""The two things that can be written: a .gguf, and a folder for transformers."""

from __future__ import annotations

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFValueType

from mountain_goat import files, formats
from mountain_goat.api import Module
from mountain_goat.files import gguf_format
from mountain_goat.files.regular import open_regular
from mountain_goat.files.safetensors_format import Pending, write_pending
from mountain_goat.text.tokenizing import Json

from . import conversion, vocabularies
from .conversion import Tensors
from .sources import Source
from .tensors import WRITABLE, Output, Tensor

_STEERING = re.compile(r"ffn_gate_inp|conv1d|conv\.conv|ssm_(alpha|beta)|\.bias$")
"""These stay as precise as they are, like the vectors."""
_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
_FETCHED = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)
_OF_PICTURES = (
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)
_COPIED = (*_FETCHED, *_OF_PICTURES, "special_tokens_map.json", "added_tokens.json", "vocab.json",
           "merges.txt", "tokenizer.model", "chat_template.json", "LICENSE*",
           "additional_chat_templates/*.jinja")  # fmt: skip


def _format(weights: str, tensor: Tensor, is_adapted: bool) -> str:
    if weights == "exact":
        return "f32" if is_adapted else tensor.format
    return tensor.format if weights == "stored" else weights


@dataclass(frozen=True)
class Gguf:
    header: Json
    kinds: dict[str, tuple[int, ...]]
    """The types of the keys that were read from a .gguf, and of their items."""
    tensors: Tensors
    updates: Tensors
    FORMATS = WRITABLE

    @classmethod
    def of(cls, source: Source, model: Module, updates: Tensors) -> Gguf:
        depth, kinds = len(model.settings["sliding_window"]), {}
        if source.is_gguf:
            with open_regular(source.name) as stream:
                kinds = gguf_format.header(stream).kinds
            header, tensors = files.gguf_metadata(source.name), source.tensors
            name = header["general.architecture"]
            family = conversion.family_of(name)
            own = {"rope.dimension_count": int(model.settings["head_dim"])}
            own |= {key.removeprefix(f"{name}."): x for key, x in header.items()}
        else:
            family, own, tensors = conversion.converted(source, model.settings, model.ropes)
            name = family.architecture
            header = {"general.architecture": name, "general.type": "model"}
            header |= {f"{name}.{key}": x for key, x in own.items()}
            header |= vocabularies.keys(source, name, own["vocab_size"], model.ends.tolist())
            header |= vocabularies.sampling(source, own["context_length"])
        updates = conversion.rearranged(
            conversion.renamed(source, updates, family, depth), family, own
        )
        updates = conversion.joined(source, updates) if source.is_gguf else updates
        for name, update in updates.items():
            if name not in tensors or np.prod(tensors[name].shape) != np.prod(update.shape):
                source.refuse(f"it has no {name} of the shape that the adapter changes")
        return cls(header, kinds, tensors, updates)

    def outputs(self, weights: str) -> dict[str, Output]:
        def format(name: str, x: Tensor) -> str:
            if len(x.shape) < 2 or _STEERING.search(name):
                return x.format if self.kinds and name not in self.updates else "f32"
            chosen = _format(weights, x, name in self.updates)
            narrow = formats.FORMATS.get(chosen)
            if narrow and x.shape[-1] % narrow.block:
                return _format("exact", x, name in self.updates)
            return chosen if narrow else "f32"

        return {
            name: Output(x, self.updates.get(name), format(name, x))
            for name, x in self.tensors.items()
        }

    def write(self, path: Path, outputs: dict[str, Output]) -> None:
        header = {
            x: y for x, y in self.header.items() if not re.match(r"split\.|general\.alignment", x)
        }
        if not self.kinds or any(x.format != x.base.format for x in outputs.values()):
            sizes = {x.format: 0 for x in outputs.values() if x.format in WRITABLE}
            for x in outputs.values():
                sizes[x.format] = sizes.get(x.format, 0) + int(np.prod(x.base.shape))
            usual = max(sizes, key=sizes.__getitem__).upper()
            names = gguf.LlamaFileType.__members__
            if (kind := names.get(f"MOSTLY_{usual}", names.get(f"ALL_{usual}"))) is not None:
                header["general.file_type"] = int(kind)
            header["general.quantization_version"] = gguf.GGML_QUANT_VERSION
        writer = gguf.GGUFWriter(path, header.pop("general.architecture"))
        for key, value in header.items():
            if not isinstance(value, list) or value:  # The library cannot write an empty array.
                kinds = map(GGUFValueType, self.kinds.get(key) or _kinds(value))
                writer.add_key_value(key, _plain(value), *kinds)
        codes = {formats.dtype_of(name): code for code, name in gguf_format.TYPES.items()}
        for name, x in outputs.items():
            code = gguf.GGMLQuantizationType(codes[x.dtype])
            writer.add_tensor_info(name, x.base.shape, x.dtype, x.nbytes, code)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        with path.open("ab") as stream:
            stream.write(bytes(-stream.tell() % gguf_format.ALIGNMENT))
            for x in outputs.values():
                stream.writelines(piece.view(np.uint8).data for piece in x.pieces())
                stream.write(bytes(-x.nbytes % gguf_format.ALIGNMENT))


def _kinds(value: Any) -> tuple[int, ...]:
    """llama.cpp wants a lone count to be unsigned."""
    if isinstance(value, list):
        return GGUFValueType.ARRAY, GGUFValueType.get_type(_plain(value[0]))
    return (GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(_plain(value)),)


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True)
class Folder:
    source: Source
    updates: Tensors
    FORMATS = tuple(_DTYPES)

    @classmethod
    def of(cls, source: Source, model: Module, updates: Tensors) -> Folder:
        # An adapter may start its names otherwise than the file does.
        names = {conversion.rootless(x): x for x in source.tensors if conversion.is_of_text(x)}
        return cls(source, {names[conversion.rootless(x)]: y for x, y in updates.items()})

    def outputs(self, weights: str) -> dict[str, Output]:
        def format(name: str, x: Tensor) -> str:
            return _format(weights, x, name in self.updates) if x.format in _DTYPES else x.format

        tensors = self.source.tensors.items()
        return {name: Output(x, self.updates.get(name), format(name, x)) for name, x in tensors}

    def write(self, path: Path, outputs: dict[str, Output]) -> None:
        source, config = self.source, self.source.json("config.json")
        # By default, transformers rounds all that it loads to the dtype in the config.
        changed = {x.format for x in outputs.values() if x.update or x.format != x.base.format}
        for part in (config, *(x for key, x in config.items() if x and key.endswith("_config"))):
            if changed and isinstance(part, dict):
                dtype = _DTYPES[min(changed) if len(changed) == 1 else "f32"]
                part |= {
                    key: dtype for key in ("dtype", "torch_dtype") if key in part or part is config
                }
        (path / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        for name in _FETCHED + _OF_PICTURES * ("text_config" in config):
            source.holds(name)
        folder = Path(files.expanded(source.path("config.json"))).parent
        for file in (x for pattern in _COPIED for x in folder.glob(pattern) if x.is_file()):
            os.makedirs((copy := path / file.relative_to(folder)).parent, exist_ok=True)
            shutil.copyfile(file, copy)
        pending = {name: Pending(x.dtype, x.base.shape, x.pieces) for name, x in outputs.items()}
        write_pending(path / "model.safetensors", pending)
