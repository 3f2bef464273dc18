"""`mgc build` and `mgc lib`."""

import sys
from argparse import Namespace
from pathlib import Path

from mountain_goat.diagnostics import UsageError
from mountain_goat.driver.programs import Options
from mountain_goat.shipping import targets
from mountain_goat.shipping.executables import build_executable
from mountain_goat.shipping.libraries import build_library
from mountain_goat.syntax.sources import read_source


def build(arguments: Namespace) -> None:
    source = read_source(arguments.file)
    output = Path(arguments.output or Path(arguments.file).stem)
    if output.is_dir():
        raise UsageError(f"{output} is a folder", "name the executable with -o FILE")
    if output.exists() and output.samefile(arguments.file):
        raise UsageError(f"{output} is the program itself", "name the executable with -o FILE")
    build_executable(source, _options(arguments), output, arguments.embed, arguments.threads)


def lib(arguments: Namespace) -> None:
    source, folder = read_source(arguments.file), Path(arguments.output or ".")
    options = _options(arguments)
    if untyped := build_library(source, options, folder, arguments.embed, arguments.threads):
        names = ", ".join(untyped)
        print(
            f"mgc: note: left out, as a parameter is a var or has no stated rank: {names}",
            file=sys.stderr,
        )


def _options(arguments: Namespace) -> Options:
    target = targets.choose(arguments.cpu, arguments.target)
    device = "cuda" if arguments.chip else arguments.device
    chip = targets.choose_chip(arguments.chip, target) if device == "cuda" else None
    settings, optimise = dict(arguments.settings), arguments.level > 0
    return Options(settings, arguments.precision, optimise, target, device, chip=chip)
