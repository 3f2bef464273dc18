"""`mg-opt`: parse, verify, transform and print the `mg` dialect."""

import argparse
import sys
from collections.abc import Sequence

from xdsl.utils.exceptions import DiagnosticException, ParseError, VerifyException

from mountain_goat.cli.exit_statuses import status_of
from mountain_goat.diagnostics import MountainGoatError
from mountain_goat.driver.pipeline import compiling
from mountain_goat.ir.control_ops import Function
from mountain_goat.ir.dialect import module_text, parse_module
from mountain_goat.ir.operation import Op, walk
from mountain_goat.transforms.passes import PASSES

_MLIR_ALIASES = {"canonicalize": "simplify", "cse": "simplify", "dce": "dead-code"}


def main(words: Sequence[str] | None = None) -> int:
    return status_of("mg-opt", lambda: _run(words))


def _run(words: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog="mg-opt", description=__doc__)
    parser.add_argument("file", nargs="?", default="-", help="default: standard input")
    parser.add_argument("-p", "--passes", default="", help=f"comma-separated: {', '.join(PASSES)}")
    parser.add_argument("--generic", action="store_true", help="use MLIR's generic syntax")
    arguments = parser.parse_args(words)
    names = [_MLIR_ALIASES.get(name, name) for name in arguments.passes.split(",") if name]
    for name in set(names) - PASSES.keys():
        parser.error(f"there is no pass '{name}'; there are {', '.join(PASSES)}")
    try:
        with open(0 if arguments.file == "-" else arguments.file, encoding="utf-8-sig") as file:
            text = file.read()
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.file}: {error}")
    try:
        with compiling():
            print(_transform(text, arguments.file, names, arguments.generic), end="")
    except (ParseError, DiagnosticException, MountainGoatError) as error:
        print(f"{arguments.file}: error: {str(error).strip()}", file=sys.stderr)
        return 1
    return 0


def _transform(text: str, path: str, passes: list[str], generic: bool) -> str:
    module = parse_module(text, path)
    functions = [op for op in module.ops if isinstance(op, Function)]
    is_ours = all(isinstance(op, Op) for op in walk(module.body.block))
    if len(functions) < len(module.ops) or not is_ours:
        raise VerifyException("a module holds only mg.function, and a function only the mg dialect")
    module.verify()
    for name in passes:
        functions = [PASSES[name](function) for function in functions]
        for function in functions:
            function.verify()
    return module_text(functions, generic)
