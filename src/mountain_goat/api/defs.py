"""A def as a callable, specialised like a JIT to the arguments that it is called with.

The cache key is the arguments' *form* (their structure, dtypes and shapes), and the values of the
*static* ones: those ints and strings that must be known while compiling.
"""

from __future__ import annotations

import inspect
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter, Signature
from operator import attrgetter
from textwrap import indent
from typing import Any, cast

import numpy as np

from mountain_goat import limits
from mountain_goat.abi.requests import Encode
from mountain_goat.api.arguments import (
    SCALAR_INT,
    STRING,
    DynamicAxes,
    as_array,
    dataclasses_as_dicts,
    flatten,
    rebuild,
    result_maker,
    static_value,
)
from mountain_goat.api.kept import Cell, Kept, call_on_cells
from mountain_goat.api.loaded import Loaded, compiler
from mountain_goat.diagnostics import CompileError, UsageError
from mountain_goat.driver import pipeline
from mountain_goat.driver.callables import NativeFunction
from mountain_goat.elaborate.definitions import signature
from mountain_goat.elaborate.exports import Export, has_untaped_loop
from mountain_goat.elaborate.narrowing import declare
from mountain_goat.elaborate.patterns import TensorPattern, converted, tensor_patterns
from mountain_goat.elaborate.values import (
    Closure,
    Figure,
    Meaning,
    Plain,
    Reference,
    Text,
    parameters_of,
)
from mountain_goat.formats import BF16
from mountain_goat.ir.control_ops import Read
from mountain_goat.ir.operation import walk
from mountain_goat.ir.sizes import symbol
from mountain_goat.ir.types import BOOL, INT, Array, Narrowness, Origin, Type, Value
from mountain_goat.runtime.dlpack import CudaArray
from mountain_goat.syntax.sources import comment_above

_MOST_VERSIONS = 256
_MANY_VERSIONS = 10
_StaticValues = tuple[int | str, ...]


class _Specialised:
    """A def compiled for one form of arguments, and for the values of its static ones."""

    def __init__(
        self, loaded: Loaded, export: Export, var_positions: list[int], keeps: bool
    ) -> None:
        self._loaded, self._var_positions, self._keeps = loaded, var_positions, keeps
        self._types, self.model = export.types, export.result
        self._result = result_maker(loaded.exports.program.context, export.result)
        self._bindings = [loaded.bindings[index] for index in export.bindings]
        self._draws = export.draws
        if export.draws and not loaded.stream:
            loaded.stream = loaded.compile(loaded.exports.first_stream())([])
        self._compiled = loaded.compile(export.function)

    def __call__(self, arrays: list[Any], stream: list[Any] | None = None) -> Any:
        """An empty `stream` is filled with where the draws began. A full one repeats them."""
        loaded, kinds = self._loaded, set(map(type, arrays))
        on_gpu = CudaArray in kinds
        if on_gpu and not loaded.has_gpu:
            help = 'load the program with device="cuda", or copy the array to the CPU'
            raise UsageError("this array is on a GPU, but the def runs on the CPU", help)
        if not (Cell in kinds or self._keeps):
            return self._result(iter(self._run(arrays, on_gpu, stream)))
        run = partial(self._run, on_gpu=loaded.has_gpu if self._keeps else on_gpu, stream=stream)
        outputs = call_on_cells(run, arrays, self._var_positions, loaded.home)
        if not self._keeps:
            return self._result(iter(outputs))
        cells: Iterator[Any] = (
            Cell(x, loaded.home, cast(Any, type.shape) if type.is_static else x.shape, type.narrow)
            for x, type in zip(outputs, self._types)
        )
        return Kept(self._result(cells))

    def repeating(self, arrays: list[Any], count: int) -> Callable[..., list[Any]]:
        assert isinstance(self._compiled, NativeFunction)
        given = [x.memory if type(x) is Cell else x for x in arrays] + self._bindings
        stream = self._loaded.stream * self._draws
        again = self._compiled.repeating(given + stream, range(len(arrays) - count, len(arrays)))
        return lambda *changed: again(*changed)[: -len(stream) or None]

    def _run(self, arrays: list[Any], on_gpu: bool, stream: list[Any] | None) -> list[Any]:
        loaded, given = self._loaded, arrays + self._bindings
        if not self._draws:
            return self._compiled(given, on_gpu, self._keeps)
        if stream:
            return self._compiled(given + stream, on_gpu, self._keeps)[:-2]
        with loaded.drawing:
            if stream is not None:
                stream += loaded.stream
            *outputs, key, drawn = self._compiled(given + loaded.stream, on_gpu, self._keeps)
            is_shared = self._keeps and not on_gpu  # A view would keep all the results alive.
            loaded.stream = [key.copy(), drawn.copy()] if is_shared else [key, drawn]
        return outputs


def _leaf_forms(form: Any) -> list[Any]:
    forms: list[Any] = []
    for _, part in form:
        rebuild(part, forms.append, lambda _: None)
    return forms


class _SourceText(str):
    """A default as the source writes it, which a signature shows without quotes."""

    __repr__ = str.__str__


class Def:
    def __init__(self, loaded: Loaded, name: str, keeps: bool = False) -> None:
        self.__name__, self._keeps = name, keeps
        self._loaded = loaded
        self._forms: dict[Hashable, tuple[list[int], dict[_StaticValues, _Specialised]]] = {}
        """For each form: the positions of its static arguments, and the code for their values."""
        self._oldest_first: deque[tuple[Hashable, _StaticValues]] = deque()
        self._pullbacks: dict[Hashable, Any] = {}
        function = self._function = loaded.exports.defs[name]
        parameters = parameters_of(function)
        self.__doc__ = f"{name}({', '.join(parameters)})"
        if isinstance(function, Closure):
            heading = signature(loaded.exports.program.context, function)
            heading = heading.replace(function.definition.name + "(", name + "(", 1)
            comment = indent(comment_above(function.definition.span), "    ")
            self.__doc__ = f"{heading}\n{comment}".rstrip()
        self._patterns = dict([*enumerate(parameters.values()), *parameters.items()])
        """The parameters' types, by position and by name."""
        leaves = (leaf for each in parameters.values() if each for leaf in tensor_patterns(each))
        self._dynamic_axes = {leaf: axes for leaf in leaves if (axes := leaf.unknown_axes)}
        self._parameters = function.definition.parameters if isinstance(function, Closure) else ()
        self._vars = {
            key: x.name for i, x in enumerate(self._parameters) if x.is_var for key in (i, x.name)
        }
        """The names of the var parameters, by position and by name."""

    @cached_property
    def keep(self) -> Def:
        """The same def, but that it gives a `Kept`, which stays in compiled memory."""
        return Def(self._loaded, self.__name__, keeps=True)

    def __repr__(self) -> str:
        return f"<Mountain Goat def {self.__name__}>"

    @property
    def __signature__(self) -> Signature:
        defaults = {p.name: _SourceText(p.default.span.text) for p in self._parameters if p.default}
        kind, names = Parameter.POSITIONAL_OR_KEYWORD, parameters_of(self._function)
        with suppress(ValueError):  # Python has stricter rules for names and defaults.
            return Signature(
                [Parameter(n, kind, default=defaults.get(n, Parameter.empty)) for n in names]
            )
        return inspect.signature(self.__call__)

    def __reduce__(self) -> tuple[Any, ...]:
        return attrgetter(self.__name__ + ".keep" * self._keeps), (self._loaded,)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        form, arrays = self._flattened(positional, named)
        return self._version(form, arrays)(arrays)

    def _flattened(self, positional: Sequence[Any], named: dict[str, Any]) -> tuple[Any, list[Any]]:
        arrays: list[Any] = []
        forms: list[Hashable] = []
        given: Any = [*enumerate(positional), *named.items()] if named else enumerate(positional)
        for key, value in given:
            if type(value) is not np.ndarray or self._dynamic_axes:
                pattern = self._patterns.get(key)
                value = (
                    converted(pattern, dataclasses_as_dicts(value), self._tensor)
                    if pattern
                    else value
                )
            arrange = partial(self._flatten_var, key) if key in self._vars else flatten
            forms.append((key, arrange(value, arrays)))
        return tuple(forms), arrays

    def _version(self, form: Hashable, arrays: list[Any]) -> _Specialised:
        try:
            static, versions = self._forms[form]
            version = versions[
                tuple([static_value(arrays[index]) for index in static]) if static else ()
            ]
        except KeyError:
            version = None
        return version or self._specialise(form, arrays)

    def _flatten_var(self, key: int | str, value: Any, arrays: list[Any]) -> Hashable:
        first, form = len(arrays), flatten(value, arrays, is_lent=True)
        if type(value) is not Kept and not all(type(x) is Cell for x in arrays[first:]):
            raise UsageError(
                f"{self.__name__} changes '{self._vars[key]}' in place, so that must be a Kept",
                "make one with mountain_goat.keep(value), or with the .keep of a def",
            )
        return form

    def _tensor(self, pattern: TensorPattern, value: Any) -> Any:
        """An argument whose parameter is a tensor: a list becomes an array, and `?` is noted."""
        if isinstance(value := as_array(value), list):
            try:
                value = np.array(value)
            except ValueError as error:
                message = f"{self.__name__} was given a list that is no tensor: {error}"
                raise UsageError(message) from None
            value = value if value.size else value.astype(pattern.element)
        is_array = isinstance(value, np.ndarray | CudaArray)
        axes = self._dynamic_axes.get(pattern) if is_array and value.ndim else None
        return DynamicAxes(value, axes) if axes else value

    def _specialise(self, form: Any, arrays: list[Any]) -> _Specialised:
        with compiler, pipeline.compiling():
            if form in self._forms:
                static = self._forms[form][0]
                export = self._export(form, arrays, static)
            else:
                static, export = self._choose_static(form, arrays)
            version = _Specialised(self._loaded, export, self._var_positions(form), self._keeps)
            self._cache(form, static, tuple(static_value(arrays[i]) for i in static), version)
        return version

    def _var_positions(self, form: Any) -> list[int]:
        """The positions, among the arrays, of those that are given to var parameters."""
        leaves = ((key, leaf) for key, part in form for leaf in _leaf_forms([(key, part)]))
        return [i for i, (key, leaf) in enumerate(leaves) if key in self._vars and leaf != STRING]

    def _cache(
        self, form: Hashable, static: list[int], values: _StaticValues, version: _Specialised
    ) -> None:
        """Evicts the oldest: tracking the least recently used would slow every call."""
        versions = self._forms.setdefault(form, (static, {}))[1]
        if values not in versions:
            self._oldest_first.append((form, values))
        versions[values] = version
        if len(self._oldest_first) == _MANY_VERSIONS:
            warnings.warn(
                f"{self.__name__} has been compiled {_MANY_VERSIONS} times, for as many shapes. "
                "Write ? for the axes that vary, as in x: tensor[?, 3], and it is compiled once",
                stacklevel=5,
            )
        if len(self._oldest_first) > _MOST_VERSIONS:
            form, values = self._oldest_first.popleft()
            del self._forms[form][1][values]
            if not self._forms[form][1]:
                del self._forms[form]

    def _choose_static(self, form: Any, arrays: list[Any]) -> tuple[list[int], Export]:
        """Make as few arguments static as possible. An int is static only where it must be, as for
        a size. A string is static, unless the def encodes text and compiles without it."""
        forms, var_positions = _leaf_forms(form), self._var_positions(form)
        strings = [i for i, each in enumerate(forms) if each == STRING]
        ints = [i for i, each in enumerate(forms) if each == SCALAR_INT and i not in var_positions]
        static, export = strings, None
        with suppress(CompileError):
            export = self._export(form, arrays, static)
        if export is None or has_untaped_loop(export.function):
            static = ints + strings
            export = self._export(form, arrays, static)
        reads = (op.request for op in walk(export.function.body.block) if isinstance(op, Read))
        encodes = bool(strings) and any(isinstance(request, Encode) for request in reads)
        for index in [i for i in static if encodes or i in ints]:
            with suppress(CompileError):
                with_fewer = self._export(form, arrays, [i for i in static if i != index])
                if has_untaped_loop(with_fewer.function) <= has_untaped_loop(export.function):
                    export = with_fewer
                    static.remove(index)
        return static, export

    def _export(self, form: Any, arrays: list[Any], static: list[int]) -> Export:
        program = self._loaded.exports.program
        forms = _leaf_forms(form)
        given = (x if isinstance(x, CudaArray | Cell) else np.asarray(x) for x in arrays)
        types = [self._type(x, each, i) for i, (x, each) in enumerate(zip(given, forms))]

        def argument(index: int, value: Value) -> Meaning:
            if index not in static:
                return Text((Figure(value, "bytes"),)) if forms[index] == STRING else value
            given = static_value(arrays[index])
            return Text((Plain(given),)) if isinstance(given, str) else program.builder.size(given)

        def arguments(values: Iterator[Value]) -> tuple[list[Meaning], dict[str, Meaning]]:
            tensors = (argument(i, x) for i, x in enumerate(values))
            meanings = {
                key: rebuild(part, lambda _: next(tensors), program.context.constant)
                for key, part in form
            }
            for key in meanings.keys() & self._vars.keys():
                meanings[key] = Reference(meanings[key], declare(meanings[key]))
            positional = [meanings.pop(key) for key, _ in form if isinstance(key, int)]
            return positional, meanings

        export = self._loaded.exports.export(
            self.__name__, types, arguments, True, self._keeps, self._function
        )
        for narrow in filter(None, (types[index].narrow for index in export.function.in_place)):
            if narrow.format.coding or narrow.origin is not Origin.NARROW:
                raise UsageError(
                    f"{self.__name__} changes a tensor that is stored in {narrow.format.name}, "
                    "but a var can round only to the bf16 or f16 of a narrow",
                    'keep narrow(x, "f32") instead, or narrow(x, "bf16") to round each write',
                )
        return export

    def _type(self, array: Array | CudaArray | Cell, form: Any, index: int) -> Type:
        real = self._loaded.exports.program.context.real
        element = {"b": BOOL, "i": INT, "u": INT}.get(array.dtype.kind, real)
        if not np.can_cast(array.dtype, np.longdouble) or array.ndim > limits.RANK:
            raise UsageError(
                f"{self.__name__} cannot take an array of {array.dtype}, of shape {array.shape}"
            )
        shape = tuple(
            symbol(f"size(argument{index + 1}, {axis})") if size is None else size
            for axis, size in enumerate(form[1] if array.ndim else ())
        )
        if isinstance(array, Cell):
            return Type(element, shape, array.narrow)
        return Type(element, shape, Narrowness(BF16) if form[0] == BF16.name else None)


def repeating(function: Def, fixed: Sequence[Any], arrays: Sequence[Array]) -> Callable[..., Any]:
    """Call `function(*fixed, *arrays)`, and give a quicker way to do so with other arrays. The def
    must give a tuple of tensors, and draw nothing. No check is made: the arrays must be dense and
    of the same form, and nobody else may use a `Kept` among the `fixed`."""
    if function._loaded.has_gpu:
        function(*fixed, *arrays)
        return partial(function, *fixed)
    form, given = function._flattened([*fixed, *arrays], {})
    return function._version(form, given).repeating(given, len(arrays))
