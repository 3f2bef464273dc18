"""An export, from its settings to the figures that say how faithful it is."""

from __future__ import annotations

import gc
import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

from mountain_goat import files
from mountain_goat.diagnostics import RunError, UsageError, did_you_mean
from mountain_goat.files.atomic import new_folder
from mountain_goat.files.errors import reporting
from mountain_goat.text.tokenizing import read_text

from . import conversion, sources
from .sources import Source
from .targets import Folder, Gguf
from .tensors import WRITABLE, Output, surviving_share, updates_of

_FINER = ("q8_0", "bf16", "f16")
_OTHER_SUFFIXES = (".gguf", ".safetensors", ".bin", ".pt", ".onnx")


@dataclass(frozen=True)
class Settings:
    model: str = ""
    out: str = ""
    adapter: str = ""
    weights: str = "exact"
    text: str = ""
    keep: float = 0.5
    """The least share of the adapter's update that must survive rounding."""

    @classmethod
    def of(cls, given: dict[str, str]) -> Settings:
        known = [x.name for x in fields(cls)]
        for name in given.keys() - set(known):
            help = did_you_mean(name, known) or f"there are {', '.join(known)}"
            raise UsageError(f"export has no setting {name!r}", help)
        if not (given.get("model") and given.get("out")):
            raise UsageError("export needs model=, and out= with a .gguf or a new folder")
        try:
            keep = float(given.get("keep", cls.keep))
        except ValueError:
            keep = math.nan
        if not 0 <= keep <= 1:
            raise UsageError(f"keep must be a share from 0 to 1, not {given['keep']}")
        return cls(**{x: y for x, y in given.items() if x != "keep"}, keep=keep)


class Report(NamedTuple):
    bytes: int
    kept: float
    divergence: float
    tokens: int
    left_out: list[str]
    """Tensors that serve something other than text."""


def export(settings: Settings, threads: int | None = None) -> Report:
    source, out = Source(settings.model), files.expanded(settings.out)
    kind = _kind(settings, source, out)
    text = read_text(settings.text) if settings.text else None
    if text is not None and not text.strip():
        raise UsageError(f"{settings.text} has no text")

    model = sources.compiled(settings.model, settings.adapter, threads)
    scales, expected = dict(model.scales), model.settings
    halves = Source(settings.adapter).path("adapter_model.safetensors")
    target = kind.of(source, model, updates_of(halves, scales) if scales else {})
    outputs, kept = _rounded(settings, target)
    sample = sources.sample(source, model, text)
    del model
    gc.collect()  # There may not be room for both.

    with (
        reporting("write", settings.out),
        (files.replacing if kind is Gguf else new_folder)(out) as path,
    ):
        target.write(path, outputs)
        written = sources.compiled(str(path), "", threads)
        conversion.refuse_settings(source, sources.differing(expected, written.settings))
        divergence = float(written.divergence(*sample))
        if not math.isfinite(divergence):
            raise RunError(f"with weights={settings.weights}, the model's numbers are not finite")
    is_cut = kind is Gguf and not source.is_gguf
    left_out = [x for x in source.tensors if is_cut and not conversion.is_of_text(x)]
    size = sum(x.nbytes for x in outputs.values())
    return Report(size, kept, max(divergence, 0), len(sample.ids), left_out)


def _kind(settings: Settings, source: Source, out: str) -> type[Gguf] | type[Folder]:
    """Checks all that can be before the model is read."""
    kind: type[Gguf] | type[Folder] = Gguf if out.endswith(".gguf") else Folder
    real = Path(os.path.realpath(out))
    if settings.out.startswith("hf://") or (
        kind is Folder and out.lower().endswith(_OTHER_SUFFIXES)
    ):
        raise UsageError(f"out must be a local .gguf or folder, which {settings.out} is not")
    if settings.weights not in (known := ("exact", "stored", *kind.FORMATS)):
        help = "for that, let out end in .gguf" if settings.weights in WRITABLE else ""
        raise UsageError(f"weights must be one of {', '.join(known)}, not {settings.weights}", help)
    if kind is Folder:
        if source.is_gguf:
            raise UsageError(
                "a .gguf is exported only to a .gguf",
                "for a folder, give the one that it was made from as model, with the same adapter",
            )
        if real.exists() and (not real.is_dir() or any(real.iterdir()) or real.samefile(".")):
            raise UsageError(f"{settings.out} is in use, and out must be a new folder")
        return kind
    for path in map(files.expanded, (source.name, *files.later_parts(source.name), settings.text)):
        if real.exists() and os.path.exists(path) and real.samefile(path):
            raise UsageError(f"out would replace {path}, which is being read")
    if real.is_dir() or real.suffix != ".gguf":
        raise UsageError(f"{settings.out} is a folder, or a link to something other than a .gguf")
    return kind


def _rounded(settings: Settings, target: Gguf | Folder) -> tuple[dict[str, Output], float]:
    """The tensors to write, and the share of the update that survives in them."""
    outputs = target.outputs(settings.weights)
    unwritable = {x.format for x in outputs.values() if x.update} - set(WRITABLE)
    kept = 0 if unwritable else surviving_share(outputs)
    if math.isnan(kept):
        raise RunError(f"with weights={settings.weights}, the adapted weights are not finite")
    if not unwritable and (settings.keep == 0 or round(kept, 3) >= settings.keep):
        return outputs, kept
    finer = (x for x in _FINER if x in target.FORMATS)
    enough = max(settings.keep, 0.9)
    better = next((x for x in finer if surviving_share(target.outputs(x)) >= enough), "exact")
    if unwritable:
        raise UsageError(
            f"the adapter changes tensors in {min(unwritable)}, a format that is only read",
            f"use weights={better}",
        )
    raise RunError(
        f"rounding to weights={settings.weights} leaves only {max(kept, 0):.0%} of what the "
        "adapter taught, so nothing was written",
        f"use weights={better}, or keep=0 to write it all the same",
    )
