"""Compiling the few lines of Mountain Goat that stand behind each class."""

import os

from mountain_goat.api import Module
from mountain_goat.driver.programs import Options
from mountain_goat.syntax.sources import LIBRARY, source_from_text

Model = str | os.PathLike[str]


def opened(defs: str, model: Model, weights: str, threads: int | None, device: str) -> Module:
    """`defs` may use the consts `model` and `weights`. Its imports are always the library's."""
    text = f'precision f32\nconst model = ""\nconst weights = ""\n{defs}'
    options = Options({"model": os.fspath(model), "weights": weights}, device=device)
    return Module(source_from_text(text, str(LIBRARY / "models" / "<model>")), options, threads)
