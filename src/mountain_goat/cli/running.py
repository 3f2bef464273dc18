"""`mgc run` and `mgc cache`."""

from argparse import Namespace
from contextlib import nullcontext

from mountain_goat.cli.outputs import check_unread, failing_on_broken_pipe
from mountain_goat.cli.watching import Watcher
from mountain_goat.driver.programs import Options, compile_program
from mountain_goat.runtime import cache
from mountain_goat.runtime.formatting import amount
from mountain_goat.syntax.sources import read_source


def options_of(arguments: Namespace) -> Options:
    optional = {name: x for name, x in vars(arguments).items() if name in ("device", "check_nan")}
    return Options(dict(arguments.settings), arguments.precision, arguments.level > 0, **optional)


def run(arguments: Namespace) -> None:
    watcher = Watcher(arguments.format == "json", arguments.metrics, arguments.plot, arguments.log)
    source, options = read_source(arguments.file), options_of(arguments)
    if arguments.check_nan:
        from mountain_goat.checking.nans import NanCheckedProgram

        program = NanCheckedProgram(source, options)
        check_unread(arguments, ("metrics", "plot"), program.interface)
        with watcher.watching():
            return program.run(watcher)
    compiled = compile_program(source, options)
    check_unread(arguments, ("metrics", "plot"), compiled.interface)
    workspace = compiled.workspace(watcher, arguments.threads)
    saves = arguments.metrics or arguments.plot or any(compiled.interface.paths.values())
    watching = watcher.watching() if workspace.host.is_first else nullcontext()
    with watching, failing_on_broken_pipe(saves), workspace.host.interrupts.handling():
        workspace.run()


def clear_cache(_: Namespace) -> None:
    print(f"removed {amount(cache.trim(0))} from {cache.folder()}")
