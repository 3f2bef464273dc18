"""`mgc check`, `mgc mlir` and `mgc emit`."""

import json
import sys
from argparse import Namespace

from mountain_goat.checking.errors import Examination
from mountain_goat.codegen import machine
from mountain_goat.codegen.target import host
from mountain_goat.driver import pipeline
from mountain_goat.elaborate.context import Inquiry
from mountain_goat.elaborate.definitions import signature
from mountain_goat.elaborate.program import Program
from mountain_goat.elaborate.values import Closure
from mountain_goat.interface import Interface
from mountain_goat.ir.dialect import module_text
from mountain_goat.schedule.listing import listing
from mountain_goat.syntax.sources import read_source
from mountain_goat.transforms.passes import optimise


def elaborated(arguments: Namespace) -> Program:
    return Program(
        read_source(arguments.file), Interface(dict(arguments.settings)), arguments.precision
    )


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
        function = elaborated(arguments).builder.function("main")
        if stage in ("mlir", "optimised"):
            text = module_text(
                [function if stage == "mlir" else optimise(function)], arguments.generic
            )
        else:
            device = "cuda" if stage == "ptx" else "cpu"
            layout = pipeline.generate(function, host(), arguments.level > 0, device)
            text = listing(layout.plan) if stage == "schedule" else str(layout.module)
            text = machine.assembly(text, host()) if stage == "asm" else text
            text = pipeline.ptx(layout.device) if layout.device else text
    print(text, end="")
