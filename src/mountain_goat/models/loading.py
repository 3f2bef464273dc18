"""Compiling the few lines of Mountain Goat that stand behind each class."""

import os
from dataclasses import dataclass
from typing import ClassVar

from mountain_goat.api import Module
from mountain_goat.driver.programs import Options
from mountain_goat.syntax.sources import LIBRARY, source_from_text

Model = str | os.PathLike[str]


def opened(
    defs: str,
    model: Model,
    weights: str,
    threads: int | None,
    device: str,
    adapter: Model | None = None,
) -> Module:
    """`defs` may use the consts `model`, `weights` and `adapter`, and import the library."""
    consts = {"model": os.fspath(model), "weights": weights, "adapter": os.fspath(adapter or "")}
    text = "precision f32\n" + "".join(f'const {name} = ""\n' for name in consts) + defs
    options = Options(consts, device=device)
    return Module(source_from_text(text, str(LIBRARY / "models" / "<model>")), options, threads)


@dataclass(eq=False)
class Opened:
    """Each subclass gives its `defs`, and its default `model`."""

    defs: ClassVar[str]
    model: Model
    weights: str = "stored"
    threads: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        self._module = opened(self.defs, self.model, self.weights, self.threads, self.device)
