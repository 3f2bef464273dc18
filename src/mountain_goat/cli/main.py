"""`mgc`: its arguments. Each command imports what it needs when it runs."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from mountain_goat import __version__, limits
from mountain_goat.cli.exit_statuses import status_of
from mountain_goat.environment import mpi
from mountain_goat.schedule.machines import CHIPS
from mountain_goat.syntax import sources

STAGES = ("mlir", "optimised", "schedule", "llvm", "asm", "triton", "ptx")


def main() -> NoReturn:
    # The process is short-lived and frees little, so it skips garbage collection and teardown.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads for nothing.
    status = execute(sys.argv[1:])
    if mpi.count() > 1:
        from mountain_goat.runtime import processes

        processes.leave(status)
        # MPICH disconnects in an exit handler, without which its launcher kills the other ranks.
        sys.exit(status)
    sys.stderr.flush()
    os._exit(status)


def execute(words: Sequence[str]) -> int:
    def command() -> int | None:
        arguments = _parse(list(words))
        module, _, name = arguments.handler.partition(":")
        handler = getattr(importlib.import_module(f"mountain_goat.cli.{module}"), name)
        status: int | None = handler(arguments)
        return status

    return status_of("mgc", command)


def _parse(words: list[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    name = next((word for word in words if word in commands), None)
    if name is None or (words[0] != name and not words[0].startswith("-")):
        parser.parse_args(words or ["--help"])
        parser.error("a command is needed")
    words.remove(name)
    if {"-h", "--help"} & set(words):
        _help(commands[name], words)
    arguments = commands[name].parse_intermixed_args(words)
    if getattr(arguments, "ready", None):
        first, arguments.file = arguments.file, arguments.ready
        if first and not all(first.partition("=")[:2]):
            commands[name].error(f"with -m, {first!r} must be of the form name=value")
        arguments.settings = [_setting(first), *arguments.settings] if first else arguments.settings
    elif getattr(arguments, "file", "") is None:
        commands[name].error("the following arguments are required: file (or -m NAME)")
    return arguments


def _help(command: argparse.ArgumentParser, words: list[str]) -> NoReturn:
    """Print the command's help, and then the settings of the program, if one is named."""
    command.print_help()
    program = next((word for word in words if word.endswith(".mg") and "=" not in word), None)
    if "-m" in words[:-1]:
        try:
            program = _ready(words[words.index("-m") + 1])
        except argparse.ArgumentTypeError as error:
            command.error(str(error))
    if program:
        from mountain_goat.cli.program_help import description

        print(f"\n{description(program)}")
    command.exit()


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="mgc", description="The Mountain Goat compiler.")
    parser.add_argument("--version", action="version", version=f"mgc {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")

    def command(
        name: str, handler: str, help: str, *before: tuple[str, Sequence[str]]
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        for positional, choices in before:
            sub.add_argument(positional, choices=choices)
        if name not in ("cache", "fmt", "lsp", "serve", "export", "import"):
            _add_program(sub)
        return sub

    run = command("run", "running:run", "compile a program and run it")
    run.add_argument("--format", choices=("book", "json"), default="book", help="how values print")
    run.add_argument("--metrics", metavar="FILE", help="keep every report, as .csv or .jsonl")
    run.add_argument("--plot", metavar="FILE", help="draw the reports, as .png, .svg or .pdf")
    run.add_argument("--check-nan", action="store_true", help="stop at the first NaN (slow)")
    check = command("check", "inspecting:check", "list a program's errors, or else its defs")
    check.add_argument("--format", choices=("book", "json"), help="json: a line for each error")
    fmt = command("fmt", "editing:fmt", "lay programs out in the one style, in place")
    fmt.add_argument("files", nargs="+", metavar="FILE")
    fmt.add_argument("--check", action="store_true", help="only name those that would change")
    lsp = command("lsp", "editing:lsp", "serve an editor, on standard input and output")
    lsp.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)
    mlir = command("mlir", "inspecting:emit", "print a program in the mg dialect of MLIR")
    mlir.set_defaults(stage="mlir")
    emit = command("emit", "inspecting:emit", "print a stage of compilation", ("stage", STAGES))
    ptx = command("ptx", "inspecting:emit", "print its kernels for an NVIDIA GPU")
    ptx.set_defaults(stage="ptx")
    for sub in (mlir, emit):
        sub.add_argument("--generic", action="store_true", help="use MLIR's generic syntax")
    explain = command("explain", "explaining:explain", "show the kernels that each line became")
    explain.add_argument("--time", action="store_true", help="run the program and time each kernel")
    command("gradcheck", "checking:gradcheck", "check each gradient against finite differences")
    sweep = command("sweep", "sweeping:sweep", "run each combination, as in rate=0.1,0.5 seed=1..9")
    sweep.add_argument("--over", metavar="NAME", help="average over this setting (default: seed)")
    sweep.add_argument("--out", metavar="FILE", help="write a row for each run, as .csv")
    sweep.add_argument("--plot", metavar="FILE", help="draw the figures, as .png, .svg or .pdf")
    sweep.add_argument("--curves", metavar="FILE", help="draw every run's reports, likewise")
    for sub in (explain, emit, ptx):
        sub.add_argument("--chip", choices=CHIPS, help="the GPU to compile for (default: h100)")
    for sub in (run, sweep):
        sub.add_argument("--log", choices=("x", "y", "xy"), help="make these axes logarithmic")
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    build = command("build", "shipping:build", "make an executable that needs only the C library")
    lib = command("lib", "shipping:lib", "make a C and C++ library of the defs")
    for sub, what in ((build, "FILE"), (lib, "FOLDER")):
        sub.add_argument("-o", dest="output", metavar=what, help="where to put it")
        sub.add_argument("--embed", action="store_true", help="bake in the files that it loads")
        sub.add_argument("--cpu", help="native, or a portable level such as x86-64-v3")
        sub.add_argument("--target", metavar="TRIPLE", help="such as aarch64-linux-gnu")
        chip = "the GPU to compile for (default: this machine's, or else any)"
        sub.add_argument("--chip", choices=("any", *CHIPS), help=chip)
    serve = command("serve", "serving:serve", "serve models over HTTP, with OpenAI's API")
    served = "model, embed, rerank, transcribe; weights, adapter, host, port, parallel, context"
    _add_settings(serve, served)
    export = command("export", "exporting:export", "write a model for llama.cpp or transformers")
    _add_settings(export, "model, out (a .gguf or a folder); adapter, weights, text, keep")
    bring = command("import", "importing:run", "turn a torch.export file into source and weights")
    bring.add_argument("archive", metavar="FILE", help="what torch.export.save wrote")
    bring.add_argument("-o", dest="output", metavar="NAME", help="for NAME.mg and NAME.safetensors")
    bring.add_argument("--force", action="store_true", help="replace files that hold other things")
    for sub in (run, sweep, explain, emit, build, lib, serve):
        sub.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where to run")
    command("cache", "running:clear_cache", "empty the compile cache", ("action", ["clear"]))
    return parser, commands.choices


def _add_program(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", help="the program")
    add("-m", dest="ready", type=_ready, metavar="NAME", help="a ready program, in place of a file")
    _add_settings(parser, "set a const or a param")
    add("-O", dest="level", type=int, choices=range(4), default=2, help="0: no fusion or vectors")
    add("--precision", choices=("f32", "f64", "mixed"), help="override the program's own")
    add("--version", action="version", version=f"mgc {__version__}")


def _add_settings(parser: argparse.ArgumentParser, help: str) -> None:
    add = parser.add_argument
    add("settings", nargs="*", default=[], type=_setting, metavar="name=value", help=help)
    add("--threads", type=_threads, metavar="N", help="default: the CPUs that this process may use")


def _ready(name: str) -> str:
    known = {path.stem: str(path) for path in sorted(sources.LIBRARY.glob("programs/*.mg"))}
    if name not in known:
        raise argparse.ArgumentTypeError(f"there is no {name!r}; choose from {', '.join(known)}")
    return known[name]


def _setting(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{word!r} is not of the form name=value")
    return name, value


def _threads(word: str) -> int:
    if not word.isdecimal() or not 1 <= int(word) <= limits.THREADS:
        raise argparse.ArgumentTypeError(f"expected a number from 1 to {limits.THREADS}")
    return int(word)
