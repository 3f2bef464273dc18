"""Modules and their defs. A def is compiled for each set of shapes that it is called with."""

from __future__ import annotations

import os
import pickle
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import numpy as np

from mountain_goat import limits
from mountain_goat.api.arguments import STRING, WHOLE, Loose, flatten, known, rebuild, result_maker
from mountain_goat.diagnostics import CompileError, Source, UsageError, did_you_mean
from mountain_goat.driver import pipeline
from mountain_goat.driver.callables import NativeFunction
from mountain_goat.driver.exports import Export, Exports, has_unplanned_history
from mountain_goat.driver.programs import Options
from mountain_goat.elaborate.patterns import TensorPattern, converted, tensor_patterns
from mountain_goat.elaborate.program import Program
from mountain_goat.elaborate.values import Figure, Meaning, Plain, Text, parameters_of
from mountain_goat.interface import Interface
from mountain_goat.ir.control_ops import Function, Read
from mountain_goat.ir.operation import walk
from mountain_goat.ir.sizes import symbol
from mountain_goat.ir.types import BOOL, INT, Array, Type, Value
from mountain_goat.requests import Encode
from mountain_goat.runtime.host import Console, Host
from mountain_goat.runtime.native import idle_arenas

_MOST_VERSIONS = 256
"""For each def."""
_Known = tuple[int | str, ...]
_compiler = threading.RLock()
_everything_loaded: WeakSet[_Loaded] = WeakSet()


def _unlock_in_child() -> None:
    """A call that was drawing has no thread in the child, and has not yet moved the stream."""
    _compiler.release()
    for loaded in _everything_loaded:
        loaded.drawing = threading.Lock()


# A fork waits for the compiler, whose state would otherwise be copied half changed.
os.register_at_fork(
    before=_compiler.acquire, after_in_parent=_compiler.release, after_in_child=_unlock_in_child
)


class Module:
    """A loaded program. Each of its defs is an attribute."""

    def __init__(self, source: Source, options: Options, threads: int | None = None) -> None:
        if options.precision not in (None, "f32", "f64", "mixed"):
            raise UsageError(
                f"precision must be 'f32', 'f64' or 'mixed', not {options.precision!r}"
            )
        if threads is not None and threads not in range(1, limits.THREADS + 1):
            raise UsageError(f"threads must be from 1 to {limits.THREADS}, not {threads!r}")
        self.__path = source.path
        self.__loaded = loaded = _Loaded(source, options, threads)
        vars(self).update({name: Def(loaded, name) for name in loaded.exports.defs})

    def __getattr__(self, name: str) -> Def:
        help = did_you_mean(name, vars(self))
        raise AttributeError(f"the program has no def '{name}'{'; ' * bool(help)}{help}")

    def __setattr__(self, name: str, value: object) -> None:
        if "_Module__loaded" in vars(self) and name in self.__loaded.values:
            raise AttributeError(
                f"'{name}' is fixed once the program is loaded; make it an argument of the def, "
                f"or set a const or a param while loading, as in load(path, {name}=...)"
            )
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__loaded.__reduce__()

    def __repr__(self) -> str:
        return f"<Mountain Goat module {self.__path}>"


@lru_cache(maxsize=8)
def _unpickled(recipe: bytes) -> Module:
    """A pool sends a def with every task, and a worker should compile it only once."""
    _, source, settings, precision, optimise, device, threads = pickle.loads(recipe)
    return Module(source, Options(settings, precision, optimise, device=device), threads)


class _Loaded:
    """What the defs of a module share."""

    def __init__(self, source: Source, options: Options, threads: int | None) -> None:
        self._compiling = options, threads
        self.interface = Interface(options.settings)
        with _compiler, pipeline.compiling():
            self.exports = Exports(
                Program(source, self.interface, options.precision, fix_params=True)
            )
            self.host = Host(self.interface, Console())
            bindings = self.compile(self.exports.bindings()) if self.exports.shared else None
        self.bindings = bindings([]) if bindings else []
        self.stream: list[Any] = list(self.exports.stream or ())
        self.drawing = threading.Lock()
        _everything_loaded.add(self)
        idle_arenas.pop(self.host, None)  # The top level may need far more than any def.
        self.values = {*self.exports.program.scope.values} - {*self.exports.defs}
        self.values.update(option.name.rpartition(".")[2] for option in self.interface.options)
        # Two modules of one source stay apart, since each has its own random stream.
        self._origin = os.urandom(16), source, options.settings

    def __reduce__(self) -> tuple[Any, ...]:
        """It comes back as a whole `Module`, compiled for the processor that it arrives at."""
        options, threads = self._compiling
        recipe = *self._origin, options.precision, options.optimise, options.device, threads
        return _unpickled, (pickle.dumps(recipe),)

    def compile(self, function: Function) -> NativeFunction:
        return NativeFunction(function, self.host, *self._compiling)


class _Specialised:
    """A def for one form of arguments, and for the values of the ints and strings it must know."""

    def __init__(self, loaded: _Loaded, export: Export) -> None:
        self._loaded = loaded
        self._result = result_maker(loaded.exports.program.context, export.result)
        self._bindings = [loaded.bindings[index] for index in export.bindings]
        self._draws = export.draws
        if export.draws and not loaded.stream:
            loaded.stream = loaded.compile(loaded.exports.first_stream())([])
        self._compiled = loaded.compile(export.function)

    def __call__(self, arrays: list[Any]) -> Any:
        if not self._draws:
            return self._result(iter(self._compiled(arrays + self._bindings)))
        loaded = self._loaded
        with loaded.drawing:
            *outputs, key, drawn = self._compiled(arrays + self._bindings + loaded.stream)
            loaded.stream = [key, drawn]
        return self._result(iter(outputs))


def _leaf_forms(form: Any) -> list[Any]:
    forms: list[Any] = []
    for _, part in form:
        rebuild(part, forms.append, lambda _: None)
    return forms


class Def:
    def __init__(self, loaded: _Loaded, name: str) -> None:
        self.__name__ = name
        self._loaded = loaded
        self._forms: dict[Hashable, tuple[list[int], dict[_Known, _Specialised]]] = {}
        """For each form of arguments: which must be known, and the code for their values."""
        self._ages: deque[tuple[Hashable, _Known]] = deque()
        parameters = parameters_of(loaded.exports.defs[name])
        self._patterns = dict([*enumerate(parameters.values()), *parameters.items()])
        """By position and by name. Where they ask for a tensor, a list means one."""
        leaves = (leaf for each in parameters.values() if each for leaf in tensor_patterns(each))
        self._loose = {leaf: axes for leaf in leaves if (axes := leaf.unknown_axes)}

    def __repr__(self) -> str:
        return f"<Mountain Goat def {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._loaded, self.__name__)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        arrays: list[Any] = []
        forms: list[Hashable] = []
        key: Any
        for key, value in (
            [*enumerate(positional), *named.items()] if named else enumerate(positional)
        ):
            if type(value) is not np.ndarray or self._loose:
                value = converted(self._patterns.get(key), value, self._tensor)
            forms.append((key, flatten(value, arrays)))
        form = tuple(forms)
        try:
            fixed, versions = self._forms[form]
            version = versions[tuple([known(arrays[index]) for index in fixed]) if fixed else ()]
        except KeyError:
            version = None
        return (version or self._specialise(form, arrays))(arrays)

    def _tensor(self, pattern: TensorPattern, value: Any) -> Any:
        value = self._listed(pattern, value)
        axes = self._loose.get(pattern) if isinstance(value, np.ndarray) and value.ndim else None
        return Loose(value, axes) if axes else value

    def _listed(self, pattern: TensorPattern, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        try:
            array = np.array(value)
            return array if array.size else array.astype(pattern.element)
        except ValueError as error:
            raise UsageError(
                f"{self.__name__} was given a list that is no tensor: {error}"
            ) from None

    def _specialise(self, form: Any, arrays: list[Any]) -> _Specialised:
        with _compiler, pipeline.compiling():
            if form in self._forms:
                fixed = self._forms[form][0]
                export = self._export(form, arrays, fixed)
            else:
                fixed, export = self._fewest_fixed(form, arrays)
            version = _Specialised(self._loaded, export)
            self._keep(form, fixed, tuple(known(arrays[i]) for i in fixed), version)
        return version

    def _keep(
        self, form: Hashable, fixed: list[int], values: _Known, version: _Specialised
    ) -> None:
        """The oldest goes, since tracking which was used last would slow every call."""
        versions = self._forms.setdefault(form, (fixed, {}))[1]
        if values not in versions:
            self._ages.append((form, values))
        versions[values] = version
        if len(self._ages) > _MOST_VERSIONS:
            form, values = self._ages.popleft()
            del self._forms[form][1][values]
            if not self._forms[form][1]:
                del self._forms[form]

    def _fewest_fixed(self, form: Any, arrays: list[Any]) -> tuple[list[int], Export]:
        """An int is a run-time value where it can be, and a constant where it is, say, a size.
        A string is a constant, unless the def encodes text and can do without knowing it."""
        strings = [i for i, each in enumerate(_leaf_forms(form)) if each == STRING]
        ints = [i for i, each in enumerate(_leaf_forms(form)) if each == WHOLE]
        fixed, export = strings, None
        with suppress(CompileError):
            export = self._export(form, arrays, fixed)
        if export is None or has_unplanned_history(export.function):
            fixed = ints + strings
            export = self._export(form, arrays, fixed)
        reads = (op.request for op in walk(export.function.body.block) if isinstance(op, Read))
        encodes = bool(strings) and any(isinstance(request, Encode) for request in reads)
        for index in [i for i in fixed if encodes or i in ints]:
            with suppress(CompileError):
                freer = self._export(form, arrays, [i for i in fixed if i != index])
                if has_unplanned_history(freer.function) <= has_unplanned_history(export.function):
                    export = freer
                    fixed.remove(index)
        return fixed, export

    def _export(self, form: Any, arrays: list[Any], fixed: list[int]) -> Export:
        program = self._loaded.exports.program
        forms = _leaf_forms(form)
        types = [
            self._type(np.asarray(x), each, i) for i, (x, each) in enumerate(zip(arrays, forms))
        ]

        def argument(index: int, value: Value) -> Meaning:
            if index not in fixed:
                return Text((Figure(value, "bytes"),)) if forms[index] == STRING else value
            given = known(arrays[index])
            return Text((Plain(given),)) if isinstance(given, str) else program.builder.size(given)

        def arguments(values: Iterator[Value]) -> tuple[list[Meaning], dict[str, Meaning]]:
            tensors = (argument(i, x) for i, x in enumerate(values))
            meanings = {
                key: rebuild(part, lambda _: next(tensors), program.context.constant)
                for key, part in form
            }
            positional = [meanings.pop(key) for key, _ in form if isinstance(key, int)]
            return positional, meanings

        return self._loaded.exports.export(self.__name__, types, arguments, gives_text=True)

    def _type(self, array: Array, form: Any, index: int) -> Type:
        real = self._loaded.exports.program.context.real
        element = {"b": BOOL, "i": INT, "u": INT}.get(array.dtype.kind, real)
        if not np.can_cast(array.dtype, np.longdouble) or array.ndim > limits.RANK:
            raise UsageError(
                f"{self.__name__} cannot take an array of {array.dtype}, of shape {array.shape}"
            )
        extents = enumerate(form[1] if array.ndim else ())
        return Type(
            element, tuple(symbol(f"axis{index}_{i}") if n is None else n for i, n in extents)
        )
