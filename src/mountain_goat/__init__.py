"""Mountain Goat: a small tensor language in which shapes are types."""

from importlib import import_module
from typing import TYPE_CHECKING

from mountain_goat.diagnostics import CompileError, MountainGoatError, RunError, UsageError

if TYPE_CHECKING:
    from mountain_goat.api import Kept, Module, compile, gradcheck, keep, load

__version__ = "0.2.0"
__all__ = [
    "CompileError",
    "Kept",
    "Module",
    "MountainGoatError",
    "RunError",
    "UsageError",
    "compile",
    "gradcheck",
    "keep",
    "load",
]


def load_ipython_extension(shell: object) -> None:
    from mountain_goat.editor.notebook import register

    register(shell)


def __getattr__(name: str) -> object:
    # The compiler is imported on first use, so that `mgc --help` and cached runs start at once.
    if name == "torch":
        return import_module("mountain_goat.torch")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mountain_goat import api

    return getattr(api, name)
