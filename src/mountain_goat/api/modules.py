"""A loaded program, with its defs and values as attributes."""

from __future__ import annotations

import pickle
from functools import lru_cache
from typing import Any

from mountain_goat import limits
from mountain_goat.api.defs import Def
from mountain_goat.api.loaded import Elaborate, Loaded
from mountain_goat.diagnostics import Source, UsageError, did_you_mean
from mountain_goat.driver.programs import Options
from mountain_goat.environment.interface import Interface
from mountain_goat.syntax.sources import opening_comment


class Module:
    """A loaded program. Each of its defs and top-level values is an attribute."""

    def __init__(
        self,
        source: Source,
        options: Options,
        threads: int | None = None,
        elaborate: Elaborate | None = None,
        is_copy: bool = False,
    ) -> None:
        if (precision := options.precision) not in (None, "f32", "f64", "mixed"):
            raise UsageError(f"precision must be 'f32', 'f64' or 'mixed', not {precision!r}")
        if threads is not None and threads not in range(1, limits.THREADS + 1):
            raise UsageError(f"threads must be from 1 to {limits.THREADS}, not {threads!r}")
        self.__path = source.path
        loaded = Loaded(source, options, threads, _unpickled, elaborate)
        if is_copy:
            loaded.reseed()
        defs = {name: Def(loaded, name) for name in loaded.exports.defs}
        parts = opening_comment(source), *(each.__doc__ or "" for each in defs.values())
        self.__doc__ = "\n\n".join(filter(None, parts))
        self.__loaded = loaded
        vars(self).update(defs)

    def __getattr__(self, name: str) -> Any:
        loaded = vars(self).get("_Module__loaded")
        if loaded and name in loaded.values:
            return vars(self).setdefault(name, loaded.value(name))
        help = did_you_mean(name, dir(self))
        raise AttributeError(f"the program has no def or value '{name}'{'; ' * bool(help)}{help}")

    def __dir__(self) -> list[str]:
        return [*self.__loaded.exports.defs, *self.__loaded.values]

    def __setattr__(self, name: str, value: object) -> None:
        if "_Module__loaded" in vars(self) and name in self.__loaded.fixed:
            raise AttributeError(
                f"'{name}' is fixed once the program is loaded; make it an argument of the def, "
                f"or set a const or a param while loading, as in load(path, {name}=...)"
            )
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__loaded.__reduce__()

    def __repr__(self) -> str:
        return f"<Mountain Goat module {self.__path}>"


def interface_of(module: Module) -> Interface:
    """What the program read while compiling, such as its tokenizers."""
    loaded: Loaded = vars(module)["_Module__loaded"]
    return loaded.host.interface


@lru_cache(maxsize=8)
def _unpickled(pickled: bytes) -> Module:
    """A pool sends a def with every task, and a worker should compile it only once."""
    _, source, options, threads = pickle.loads(pickled)
    return Module(source, Options(**options), threads, is_copy=True)
