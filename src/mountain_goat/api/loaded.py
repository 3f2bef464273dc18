"""What the defs of a module share: its top level, its random stream and the compiler."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable
from typing import Any, TypeAlias
from weakref import WeakSet

from mountain_goat.api.arguments import result_maker
from mountain_goat.api.kept import Home
from mountain_goat.checking.nans import checking_nans
from mountain_goat.diagnostics import Source, UsageError
from mountain_goat.driver import pipeline
from mountain_goat.driver.callables import NativeFunction
from mountain_goat.driver.programs import Options
from mountain_goat.elaborate.exports import Exports
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.program import Program
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.control_ops import Function
from mountain_goat.runtime.console import Console
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.native import idle_arenas
from mountain_goat.schedule.narrow import band_for
from mountain_goat.syntax import tree

Elaborate: TypeAlias = Callable[[Interface], Program]
"""Makes the program, for a caller with more than a source to go on."""

compiler = threading.RLock()
_everything_loaded: WeakSet[Loaded] = WeakSet()


def _unlock_in_child() -> None:
    """A call that was drawing has no thread in the child."""
    compiler.release()
    for loaded in _everything_loaded:
        loaded.drawing = threading.Lock()
        loaded.reseed()


# A fork waits for the compiler, whose state would otherwise be copied half changed.
os.register_at_fork(
    before=compiler.acquire, after_in_parent=compiler.release, after_in_child=_unlock_in_child
)


class Loaded:
    def __init__(
        self,
        source: Source,
        options: Options,
        threads: int | None,
        unpickled: Callable[[bytes], object],
        elaborate: Elaborate | None = None,
    ) -> None:
        self._elaborate = elaborate
        self._source, self._options, self._threads = source, options, threads
        self._unpickled, self.has_gpu = unpickled, options.chip is not None
        with compiler, pipeline.compiling():
            self.exports = self._exports(reroll=not options.check_nan)
            band = 0 if options.check_nan else band_for(not self.has_gpu, options.optimise)
            self.home = Home(self.exports.program.context.real, self.has_gpu and bool(band), band)
            self.host = Host(self.exports.program.interface, Console())
            is_needed = self.exports.shared or options.performs
            bindings = self.compile(self.exports.bindings(options.performs)) if is_needed else None
        self.bindings = bindings([], self.has_gpu, True) if bindings else []
        self.stream: list[Any] = list(self.exports.stream or ())
        self.drawing = threading.Lock()
        _everything_loaded.add(self)
        idle_arenas.pop(self.host, None)  # The top level may need far more than any def.
        bindings_made = (x for x in self.exports.program.statements if isinstance(x, tree.Binding))
        parts = tree.walk([binding.pattern for binding in bindings_made])
        self.values = {x.name for x in parts if isinstance(x, tree.Name)} - {*self.exports.defs}
        self.fixed = self.values | {option.short_name for option in self.host.interface.options}
        # Two modules of one source stay apart, since each has its own random stream.
        self._origin = os.urandom(16)

    def reseed(self) -> None:
        """Start a stream that no other copy of the module has."""
        self.stream = [int.from_bytes(os.urandom(8), signed=True), 0]

    def _exports(self, reroll: bool) -> Exports:
        interface = Interface(self._options.settings, device=self._options.device)
        if self._elaborate:
            return Exports(self._elaborate(interface))
        return Exports(Program(self._source, interface, self._options.precision, True, reroll))

    def __reduce__(self) -> tuple[Any, ...]:
        """It comes back as a whole `Module`, compiled for the processor that it arrives at."""
        if not self.exports.program.is_standalone:
            raise pickle.PicklingError(
                f"{self._source.path} uses names from other cells, so its defs cannot be pickled"
            )
        portable = {
            name: x for name, x in vars(self._options).items() if name not in ("target", "chip")
        }
        portable["performs"] = False
        recipe = self._origin, self._source, portable, self._threads
        return self._unpickled, (pickle.dumps(recipe),)

    def compile(self, function: Function) -> Callable[..., list[Any]]:
        if self._options.check_nan:
            return checking_nans(function, self.host)
        return NativeFunction(function, self.host, self._options, self._threads)

    def value(self, name: str) -> Any:
        """As the top level leaves it. Its arrays are copies, so writing to them is refused."""
        with compiler, pipeline.compiling():
            # Lines that were rolled into a loop have no values of their own.
            exports = self.exports if name in self.exports.values else self._exports(False)
            meaning, context = exports.values[name], exports.program.context
            try:
                arrange = result_maker(context, meaning)
            except UsageError:
                raise AttributeError(
                    f"'{name}' is {describe(meaning)}, which Python cannot hold"
                ) from None
            compiled = self.compile(exports.value(meaning))
        arrays = compiled([])
        idle_arenas.pop(self.host, None)
        for array in arrays:
            array.flags.writeable = False
        return arrange(iter(arrays))
