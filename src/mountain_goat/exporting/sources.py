"""A model's files, and the model as `chat` would run it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mountain_goat import files
from mountain_goat.api import Module
from mountain_goat.diagnostics import CompileError
from mountain_goat.files.stored import Array
from mountain_goat.models.loading import opened
from mountain_goat.text.chat_templates import ChatTemplate, read_chat_template
from mountain_goat.text.tokenizing import Json, Tokenizer, read_tokenizer

from .tensors import Tensor, tensors_of

LONGEST, _DRAWN = 512, 192
"""Tokens of a user's text, and of one that the model makes up."""
_QUESTION = "Tell me about yourself, and about something that you know well."

_DEFS = """
import decoder
import llama_files
import _adapters
import _exporting
let base = decoder.open(model)
let network, scales = (base, ()) if adapter == "" else _adapters.with_scales(base, adapter)
let settings = _exporting.settings(network)
let ropes = () if ends_with(model, ".gguf") else _exporting.ropes(network, model)
let ends = llama_files.language(model, whole = true).ends
def continued(ids, known) = _exporting.continued(network, ids, known)
def divergence(ids, p) = _exporting.divergence(network, ids, p)
"""


@dataclass(frozen=True)
class Source:
    """A hub name, a folder or a .gguf, as `_files.mg` finds them."""

    name: str

    @property
    def is_gguf(self) -> bool:
        return self.name.endswith(".gguf")

    def path(self, file: str) -> str:
        is_whole = self.name.startswith("hf://") or files.stamp(self.name)
        return f"{self.name}/{file}" if is_whole else f"hf://models/{self.name}/{file}"

    def holds(self, file: str) -> bool:
        return _exists(self.path(file))

    def json(self, file: str) -> Json:
        return files.read_json(self.path(file)) if self.holds(file) else {}

    def refuse(self, complaint: str, help: str = "") -> NoReturn:
        raise CompileError(f"cannot export {self.name}: {complaint}", help)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        if self.is_gguf:
            return tensors_of(self.name)
        whole = "model.safetensors"
        return tensors_of(self.path(whole if self.holds(whole) else f"{whole}.index.json"))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return read_tokenizer(self.name if self.is_gguf else self.path("tokenizer.json"))

    @cached_property
    def template(self) -> ChatTemplate | None:
        if self.is_gguf:
            return read_chat_template(self.name, _exists)
        file = (
            "chat_template.jinja" if self.holds("chat_template.jinja") else "tokenizer_config.json"
        )
        return read_chat_template(self.path(file), _exists)


def _exists(path: str) -> bool:
    return files.fetched(path) or os.path.exists(files.expanded(path))


def compiled(model: str, adapter: str, threads: int | None) -> Module:
    """Whatever `chat` would refuse, in the model or the adapter, is refused here."""
    return opened(_DEFS, model, "stored", threads, "cpu", adapter)


class Sample(NamedTuple):
    ids: Array
    predictions: Array


def sample(source: Source, model: Module, text: str | None) -> Sample:
    """What the model predicts along the text, or else along its own answer to a question."""
    tokenizer, positions = source.tokenizer, int(model.settings["max_position_embeddings"])
    if text is None and source.template:
        question = [{"role": "user", "content": _QUESTION}]
        given = tokenizer.encode(source.template.parts(tokenizer, question))
    else:
        given = [*tokenizer.opening, *tokenizer.encode([(text or _QUESTION)[: 32 * LONGEST]])]
    ids = np.zeros(min(len(given) + _DRAWN * (text is None), LONGEST, positions), np.int64)
    ids[: len(given)] = given[: len(ids)]
    return Sample(*model.continued(ids, min(len(given), len(ids))))


def differing(settings: Json, others: Json) -> list[str]:
    def is_same(x: Any, y: Any) -> bool:
        if isinstance(x, dict):
            return not differing(x, y)
        return np.shape(x) == np.shape(y) and np.allclose(x, y, rtol=1e-4, atol=1e-20)

    return [name for name in settings if not is_same(settings[name], others[name])]
