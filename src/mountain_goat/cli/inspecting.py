"""`mgc check`, `mgc mlir` and `mgc emit`."""

import json
import sys
from argparse import Namespace

from mountain_goat.checking.errors import Examination
from mountain_goat.codegen import machine
from mountain_goat.codegen.gpu.compiling import PRELUDE
from mountain_goat.codegen.gpu.layout import GpuLayout
from mountain_goat.codegen.layout import Layout
from mountain_goat.codegen.target import host
from mountain_goat.driver import pipeline
from mountain_goat.elaborate.context import Inquiry
from mountain_goat.elaborate.definitions import signature
from mountain_goat.elaborate.program import Program
from mountain_goat.elaborate.values import Closure
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.dialect import module_text
from mountain_goat.schedule.machines import CHIPS
from mountain_goat.schedule.printing import listing
from mountain_goat.syntax.sources import read_source
from mountain_goat.transforms.passes import optimise


def chip_named(arguments: Namespace) -> str | None:
    """The GPU to compile for, or None for the CPU. These commands never look for a real one."""
    given = vars(arguments)
    is_meant = given.get("device") == "cuda" or given.get("stage") in ("triton", "ptx")
    return given.get("chip") or ("h100" if is_meant else None)


def elaborated(arguments: Namespace) -> Program:
    device = "cuda" if chip_named(arguments) else "cpu"
    interface = Interface(dict(arguments.settings), device=device)
    return Program(read_source(arguments.file), interface, arguments.precision)


def laid_out(program: Program, arguments: Namespace) -> Layout:
    chip = CHIPS.get(chip_named(arguments) or "")
    return pipeline.generate(program.builder.function("main"), host(), arguments.level > 0, chip)


def check(arguments: Namespace) -> int:
    source, interface = read_source(arguments.file), Interface(dict(arguments.settings))
    examination = Examination(source, interface, arguments.precision, Inquiry())
    examination.transform()
    found = examination.diagnostics
    for each in found:
        if arguments.format == "json":
            print(json.dumps(each.as_json()))
        else:
            print(each if each.place else f"mgc: error: {each}", file=sys.stderr)
    if any(each.severity == "error" for each in found) or not (program := examination.program):
        return 1
    for function in program.scope.functions.values() if arguments.format != "json" else ():
        if isinstance(function, Closure):
            print(signature(program.context, function))
    return 0


def emit(arguments: Namespace) -> None:
    stage = arguments.stage
    with pipeline.compiling():
        program = elaborated(arguments)
        if stage in ("mlir", "optimised"):
            function = program.builder.function("main")
            shown = function if stage == "mlir" else optimise(function)
            text = module_text([shown], arguments.generic)
        else:
            text = _code(laid_out(program, arguments), stage)
    print(text, end="")


def _code(layout: Layout, stage: str) -> str:
    if stage == "schedule":
        return listing(layout.plan)
    if stage == "llvm":
        return str(layout.module)
    if stage == "asm":
        return machine.assembly(str(layout.module), host())
    assert isinstance(layout, GpuLayout)
    if stage == "triton":
        return "\n\n".join([PRELUDE, *(job.text for job in layout.jobs)])
    return "\n".join(binary.ptx for binary in pipeline.binaries(layout.jobs, layout.chip).values())
