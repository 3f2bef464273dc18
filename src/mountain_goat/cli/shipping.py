"""`mgc build` and `mgc lib`."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from mountain_goat.cli.running import options_of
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
    return replace(options_of(arguments), target=targets.choose(arguments.cpu, arguments.target))
