"""Defining and calling functions."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from mountain_goat import limits
from mountain_goat.diagnostics import Note, Site, counted, did_you_mean
from mountain_goat.elaborate.annotations import resolve
from mountain_goat.elaborate.context import Undecidable
from mountain_goat.elaborate.patterns import (
    ARGUMENT,
    RESULT,
    Matcher,
    Pattern,
    TensorPattern,
    build,
    converted,
    size_names,
    tensor_patterns,
)
from mountain_goat.elaborate.scopes import Scope, Variable
from mountain_goat.elaborate.statements import Statements
from mountain_goat.elaborate.values import (
    Builtin,
    Closure,
    Flexible,
    Gradient,
    Meaning,
    Number,
    Tensor,
    describe,
    map_leaves,
    named_leaves,
    tensors_in,
)
from mountain_goat.ir import sizes
from mountain_goat.ir.blocks import Role
from mountain_goat.ir.control_ops import types_of
from mountain_goat.ir.known import size_of, uniform_of
from mountain_goat.ir.sizes import Provenance
from mountain_goat.ir.types import Type, element_of, shape_of
from mountain_goat.syntax import tree


class _Signature(NamedTuple):
    positional: list[str]
    named_only: list[str]
    required: int
    variadic: bool


class Functions(Statements):
    inferred: dict[tree.Def, Meaning]
    """What each def that could be checked for all sizes gives."""

    leaf_names: dict[object, list[str]]
    """For each `mg.grad`, the names of the leaves that it is taken with respect to."""

    _order = 0
    """How many gradients are being taken around the code being elaborated."""

    # Definitions

    def define(self, node: tree.Def, scope: Scope) -> None:
        captured = scope.capture(node.mentions.names)
        self.at(node.span)
        weight = node.length + sum(
            count * callee.weight
            for name, count in node.mentions.calls.items()
            if isinstance(callee := captured.functions.get(name), Closure)
        )
        if weight > limits.INLINED_TOKENS:
            raise self.error(
                f"with its calls written out, {node.name} is longer than the limit of "
                f"{limits.INLINED_TOKENS:,} tokens",
                "name a repeated call with let, or repeat it with a for loop",
            )
        variables = self._size_variables(node, captured)
        generic = Scope(captured)
        with self.builder.scratch():
            for name in variables:
                generic.bind(name, self.builder.size(sizes.symbol(name, Provenance.VARIABLE)))
            patterns = [resolve(self, p.type, generic) if p.type else None for p in node.parameters]
            result = resolve(self, node.result, generic) if node.result else None
        closure = Closure(node, captured, patterns, result, variables, weight)
        if is_fully_typed(closure) and weight - node.length <= limits.CHECKED_TOKENS:
            self._check_for_all_sizes(closure)
        scope.functions[node.name] = closure

    def _size_variables(self, node: tree.Def, scope: Scope) -> frozenset[str]:
        """The names in the parameters' types that do not already stand for a size."""
        parameters = {parameter.name for parameter in node.parameters}

        def is_size(name: str) -> bool:
            meaning = scope.values.get(name)
            if isinstance(meaning, Tensor):
                return size_of(meaning) is not None
            return meaning is not None and not isinstance(meaning, Variable | Flexible)

        mentioned = (name for parameter in node.parameters for name in parameter.size_names)
        variables = {name for name in mentioned if name in parameters or not is_size(name)}
        return frozenset(variables | {p.name for p in node.parameters if _is_plain_int(p)})

    def _check_for_all_sizes(self, closure: Closure) -> None:
        patterns = [pattern for pattern in closure.patterns if pattern is not None]
        leaves = [leaf for pattern in patterns for leaf in tensor_patterns(pattern)]
        outer = self.generic, self.defining, self.stream.value
        self.generic, self.defining = True, closure.definition.name
        types = [Type(leaf.element, leaf.shape()) for leaf in leaves]
        try:
            with suppress(Undecidable), self.builder.scratch(types) as block:
                self.origins.update(zip(block.args, (leaf.span for leaf in leaves)))
                unused = iter(block.args)
                given = {}
                for parameter, pattern in zip(closure.definition.parameters, patterns):
                    name = parameter.name
                    given[name] = build(pattern, lambda _: next(unused))
                    if _is_plain_int(parameter):
                        given[name] = self.builder.size(sizes.symbol(name, Provenance.VARIABLE))
                self.inferred[closure.definition] = self._inline(closure, given, self.caller)
        finally:
            self.generic, self.defining, self.stream.value = outer

    # Calls

    def call(
        self, function: Meaning, arguments: Sequence[Meaning], named: Mapping[str, Meaning]
    ) -> Meaning:
        self.spend()
        if isinstance(function, Builtin):
            signature = _builtin_signature(function)
            if function.name == "report":
                return function.function(self, arguments, named)
            if named or len(arguments) != signature.required:
                self._match_arguments(function.name, signature, arguments, named)
            return function.function(self, *arguments, **named)
        if isinstance(function, Gradient):
            return self._gradient(function, arguments, named)
        if not isinstance(function, Closure):
            raise self.error(
                f"{describe(function)} cannot be called", "multiplication is written *"
            )
        node = function.definition
        names = [parameter.name for parameter in node.parameters]
        if named or len(arguments) != len(names):
            needed = [i + 1 for i, p in enumerate(node.parameters) if p.default is None]
            signature = _Signature(names, [], max(needed, default=0), False)
            notes = [Note(node.span, f"{node.name} is defined here")]
            self._match_arguments(node.name, signature, arguments, named, notes)
        caller = self.site._replace(callee=node.name)
        if len(caller.chain()) > limits.CALL_DEPTH:
            raise self.error(f"calls are nested deeper than the limit of {limits.CALL_DEPTH}")
        return self._inline(function, {**dict(zip(names, arguments)), **named}, caller)

    def _match_arguments(
        self,
        name: str,
        signature: _Signature,
        arguments: Sequence[Meaning],
        named: Mapping[str, Meaning],
        notes: Sequence[Note] = (),
    ) -> None:
        positional, named_only, required, variadic = signature
        for key in named:
            if key not in positional + named_only:
                known = ", ".join(positional + named_only)
                help = did_you_mean(key, positional + named_only) or (known and f"it has {known}")
                raise self.error(f"{name} has no parameter '{key}'", help, notes)
            if key in positional[: len(arguments)]:
                raise self.error(f"{name} is given '{key}' twice", notes=notes)
        missing = [key for key in positional[len(arguments) : required] if key not in named]
        if not missing and (variadic or len(arguments) <= len(positional)):
            return
        takes = counted(len(positional), "argument")
        if variadic or required < len(positional):
            takes = f"at least {counted(required, 'argument')}" if missing else f"at most {takes}"
        help = f"'{missing[0]}' is missing" if missing else ""
        if named_only and not missing:
            help = f"give {' and '.join(named_only)} by name, as in {name}(x, {named_only[0]} = 0)"
            if name in ("max", "min"):
                help = f"{name}imum(a, b) compares two values; {name} reduces one, so {help}"
        raise self.error(f"{name} takes {takes}, got {len(arguments) + len(named)}", help, notes)

    def _inline(self, closure: Closure, given: dict[str, Meaning], caller: Site | None) -> Meaning:
        node, site = closure.definition, self.builder.site
        scope = Scope(closure.scope)
        for parameter in node.parameters:
            if parameter.name not in given:
                assert parameter.default
                with self._inside(caller):
                    given[parameter.name] = self.evaluate(parameter.default, scope)
            scope.values[parameter.name] = given[parameter.name]
        matcher = self._bind_sizes(closure, given, scope)
        for parameter, pattern in zip(node.parameters, closure.patterns):
            name, meaning = parameter.name, given[parameter.name]
            meaning = (
                self.settled(meaning)
                if pattern is None
                else matcher.fit(pattern, meaning, ARGUMENT, name)
            )
            scope.values[name] = scope.functions[name] = meaning
        for name in sorted(closure.variables - scope.values.keys()):
            message = f"the size '{name}' cannot be worked out from the arguments of {node.name}"
            raise self.error(
                message, "each size variable must stand alone, or as in 2 * n + 1, in some type"
            )
        with self._inside(caller):
            self.execute(node.body, scope)
            result = self.frame.result.value
            self.at(node.span)
            promised = result is not None or closure.result is not None
            if promised and not uniform_of(self.tensor(self.frame.returned.value)):
                raise self.error(f"{node.name} can reach its end without returning a value")
            if closure.result is not None:
                result = matcher.fit(closure.result, result, RESULT, "the result")
        self.builder.site = site
        return result

    def _bind_sizes(self, closure: Closure, given: dict[str, Meaning], scope: Scope) -> Matcher:
        matcher = Matcher(self, closure.variables)
        if not closure.variables:
            return matcher
        sizing = size_names([*closure.patterns, closure.result]) & closure.variables
        for parameter in closure.definition.parameters:
            meaning = given[parameter.name]
            if parameter.name in closure.variables and self.is_scalar_int(meaning):
                value = self.tensor(meaning, whole=True)
                if parameter.name in sizing or size_of(value) is not None:
                    purpose = f"{closure.definition.name} uses '{parameter.name}' as a size, so it"
                    matcher.bound[parameter.name] = self.size(value, purpose)
        for parameter, pattern in zip(closure.definition.parameters, closure.patterns):
            if pattern is not None:
                matcher.learn(pattern, given[parameter.name])
        matcher.solve()
        for name, size in matcher.bound.items():
            scope.values[name] = self.builder.size(size)
        return matcher

    @contextmanager
    def _inside(self, caller: Site | None) -> Iterator[None]:
        outer = self.caller, self.frame, self.builder.site
        self.caller, self.frame = caller, self.new_frame()
        try:
            yield
        finally:
            self.caller, self.frame, self.builder.site = outer

    def _gradient(
        self, gradient: Gradient, arguments: Sequence[Meaning], named: Mapping[str, Meaning]
    ) -> Meaning:
        if not arguments:
            raise self.error("a gradient needs its first argument, given by position")
        name, pattern = next(iter(parameters_of(gradient).items()), ("x", None))
        point = converted(pattern, arguments[0], self._real_if_declared)
        if isinstance(point, Number) or self.is_scalar_int(point):
            point = self.reals(point)
        point = self.solid(point)
        leaves = named_leaves(point, name)
        named_reals = {n: x for n, x in leaves if isinstance(x, Tensor) and element_of(x).is_real}
        reals = list(named_reals.values())
        if not reals:
            raise self.error(
                f"a gradient is taken with respect to reals, and {describe(point)} has none",
                "ints have no slope: write 1.0 for 1, or convert with tensor(x)",
            )

        def replaced(values: Sequence[Tensor], others_too: bool) -> Meaning:
            remaining = iter(values)

            def leaf(x: Meaning) -> Meaning:
                if isinstance(x, Tensor) and element_of(x).is_real:
                    return next(remaining)
                return self.builder.like(0, x) if others_too and isinstance(x, Tensor) else x

            result: Meaning = map_leaves(leaf, point)
            return result

        before = self.stream.value
        with self.builder.region(Role.BRANCH, types_of(reals)) as block:
            site, self._order = self.builder.site, self._order + 1
            try:
                if self._order > limits.GRADIENT_ORDER:
                    raise self.error(
                        f"gradients are nested deeper than the limit of {limits.GRADIENT_ORDER}"
                    )
                meaning = self.call(
                    gradient.of, [replaced(block.args, False), *arguments[1:]], named
                )
            finally:
                self.builder.site, self._order = site, self._order - 1
            loss = self.reals(meaning) if isinstance(meaning, Tensor | Number | Flexible) else None
            if loss is None or any(size != 1 for size in shape_of(loss)):
                message = f"grad needs a function that gives one number, not {describe(meaning)}"
                raise self.error(message, "reduce the result with sum or mean")
        drawn = [] if self.stream.value is before else tensors_in(self.stream.value)
        value, *rest = self.builder.gradient(reals, block, [loss, *drawn])
        self.leaf_names[value.owner] = list(named_reals)
        if drawn:
            self.stream.value = tuple(rest[: len(drawn)])
        slope = replaced(rest[len(drawn) :], True)
        return (value, slope) if gradient.with_value else slope

    def _real_if_declared(self, pattern: TensorPattern, meaning: Meaning) -> Meaning:
        converts = pattern.element.is_real and isinstance(meaning, Tensor | Number)
        return self.reals(meaning) if converts else meaning


def parameters_of(function: Meaning) -> dict[str, Pattern | None]:
    """The types of a def's parameters, which are those of its gradient too."""
    while isinstance(function, Gradient):
        function = function.of
    if not isinstance(function, Closure):
        return {}
    return {p.name: each for p, each in zip(function.definition.parameters, function.patterns)}


def is_fully_typed(closure: Closure) -> bool:
    """Whether every parameter has a stated rank."""

    def is_ranked(pattern: Pattern | None) -> bool:
        return pattern is not None and not any(p.has_dots for p in tensor_patterns(pattern))

    return all(map(is_ranked, closure.patterns))


def _is_plain_int(parameter: tree.Parameter) -> bool:
    written = parameter.type
    return isinstance(written, tree.NamedType) and written.name.name == "int" and not written.sizes


@cache
def _builtin_signature(builtin: Builtin) -> _Signature:
    parameters = list(inspect.signature(builtin.function).parameters.values())[1:]
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return _Signature(
        [p.name for p in positional],
        [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
        sum(p.default is p.empty for p in positional),
        any(p.kind is p.VAR_POSITIONAL for p in parameters),
    )
