"""Checking each gradient that a program takes, at the point where it first takes it.

The program runs natively with a probe before each `mg.grad`. The probe hands over all that the
region uses, and the region is compiled twice more by itself: for its loss, and for its gradient.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from mountain_goat.abi import requests
from mountain_goat.checking.finite_differences import GradientCheck, check_gradient
from mountain_goat.diagnostics import Site, Source
from mountain_goat.driver import pipeline
from mountain_goat.driver.callables import NativeFunction
from mountain_goat.driver.programs import Options
from mountain_goat.elaborate.program import Program
from mountain_goat.environment.interface import Interface
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner, binders, captured, varying_sizes
from mountain_goat.ir.operation import Op, site_of, walk
from mountain_goat.ir.types import Array, Value
from mountain_goat.runtime.console import SilentConsole
from mountain_goat.runtime.host import Host


@dataclass
class Finding:
    site: Site
    check: GradientCheck | None
    """None if the program never got there."""
    stops_gradients: bool
    """Whether the user's own code calls `stop_grad`, which finite differences see through."""


@dataclass(frozen=True)
class _Probe(requests.Print):
    gradient: int


class _AllChecked(Exception):
    pass


def check_program(source: Source, options: Options, threads: int | None) -> Iterator[Finding]:
    interface = Interface(options.settings)
    with pipeline.compiling():
        program = Program(source, interface, "f64", reroll=False)
        block = program.builder.function("main").body.block
        gradients = [op for op in walk(block) if isinstance(op, control.Grad)]
        host = _Checker(interface, options, threads, program, gradients)
        builder = Builder()
        _Prober(builder, gradients).block(block)
        main = NativeFunction(builder.function("main"), host, options, threads)
    with suppress(_AllChecked):
        if gradients:
            main([])
    for op in gradients:
        if site := site_of(op):
            stops = (site_of(each) for each in walk(op.body.block) if each.name == "mg.stop_grad")
            is_users = any(stop and not stop.span.source.library for stop in stops)
            yield Finding(site, host.checks.get(op), is_users)


def _inputs(op: control.Grad) -> list[Value]:
    outer = [*(binding.input for binding in _size_bindings(op)), *captured([op.body.block])]
    return [x for x in dict.fromkeys(outer) if not isinstance(x.owner, ops.Constant | ops.SizeOf)]


def _size_bindings(op: control.Grad) -> list[ops.BindSize]:
    """The operations outside `op` that bind the run-time sizes which it uses."""
    results = (x for each in walk(op.body.block) for x in each.results)
    inside = [*op.inputs, *captured([op.body.block]), *results]
    function = op.get_toplevel_object()
    assert isinstance(function, control.Function)
    outer = binders(function.body.block).items()
    return [
        binding
        for size, binding in outer
        if size in varying_sizes(inside) and not op.is_ancestor(binding)
    ]


class _Prober(Cloner):
    def __init__(self, builder: Builder, gradients: list[control.Grad]) -> None:
        super().__init__(builder)
        self.gradients = gradients

    def operation(self, op: Op) -> Sequence[Value]:
        if isinstance(op, control.Grad):
            probe = _Probe("probe", (), self.gradients.index(op))
            self.builder.host(probe, self.all([*op.inputs, *_inputs(op)]))
        return super().operation(op)


class _Checker(Host):
    """Prints nothing and writes no file: what is saved stays in memory, for `load` to find."""

    def __init__(
        self,
        interface: Interface,
        options: Options,
        threads: int | None,
        program: Program,
        gradients: list[control.Grad],
    ) -> None:
        super().__init__(interface, SilentConsole())
        self.checks: dict[control.Grad, GradientCheck] = {}
        self._compiling = options, threads
        self._names = program.context.findings.leaf_names
        self._gradients = gradients
        self._saved: dict[str, dict[str, Array]] = {}

    def save(self, path: str, tensors: dict[str, Array]) -> None:
        self._saved[path] = {name: array.copy() for name, array in tensors.items()}

    def write_file(self, path: str, content: bytes) -> None:
        pass

    def load(self, path: str, targets: dict[str, Array], unwanted: Sequence[str]) -> None:
        saved = self._saved.get(path, {})
        if not all(name in saved and saved[name].shape == x.shape for name, x in targets.items()):
            return super().load(path, targets, unwanted)
        for name, target in targets.items():
            target[...] = saved[name]

    def serve(self, request: requests.Request, operands: Sequence[Array]) -> None:
        if not isinstance(request, _Probe):
            return super().serve(request, operands)
        op = self._gradients[request.gradient]
        if op not in self.checks:
            count = len(op.inputs)
            point, rest = operands[:count], list(operands[count:])
            loss, gradient = (self._compile_region(op, slopes) for slopes in (False, True))
            self.checks[op] = check_gradient(
                lambda at: loss(at + rest)[0].item(),
                lambda at: gradient(at + rest),
                point,
                self._names[op],
            )
        if len(self.checks) == len(self._gradients):
            raise _AllChecked

    def _compile_region(self, op: control.Grad, slopes: bool) -> NativeFunction:
        block, inputs = op.body.block, _inputs(op)
        with pipeline.compiling():
            builder = Builder(control.types_of([*op.inputs, *inputs]))
            cloner = Cloner(builder)
            at, rest = builder.root.args[: len(op.inputs)], builder.root.args[len(op.inputs) :]
            cloner.mapping.update(zip(inputs, rest))
            cloner.bring([*(binding.result for binding in _size_bindings(op)), *captured([block])])
            if slopes:
                builder.site = site_of(op)
                body = builder.block(control.types_of(at), partial(cloner.block, block))
                results = builder.transform(control.Grad, at, body)[-len(at) :]
            else:
                results = cloner.block(block, at)[:1]
            return NativeFunction(builder.function("probe", results), self, *self._compiling)
