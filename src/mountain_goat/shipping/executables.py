"""`mgc build`: a whole program as one file that needs only the C library, and any GPU's driver."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from mountain_goat import __version__
from mountain_goat.abi.requests import FileRequest, Request
from mountain_goat.diagnostics import Source
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Options
from mountain_goat.environment.interface import Interface
from mountain_goat.shipping import embedding, toolchain
from mountain_goat.shipping.descriptions import Description
from mountain_goat.shipping.fingerprints import fingerprints
from mountain_goat.shipping.literals import braces, listed, string
from mountain_goat.syntax.sources import opening_comment

_FLAGS = {
    "--format {book,json}": "how values print",
    "--threads N": "how many threads to use",
    "--version": "show the version of mgc that built this",
    "-h, --help": "show this help",
}


def build_executable(
    source: Source, options: Options, output: Path, embed: bool = False, threads: int | None = None
) -> None:
    """Settings fix the consts, and give the params new defaults. So does `threads`."""
    embedding.keeping_widths(partial(_build, source, options, output, embed, threads), embed)


def _build(
    source: Source, options: Options, output: Path, embed: bool, threads: int | None, narrow: bool
) -> None:
    interface = Interface(
        options.settings, device=options.device, processes=None, keeps_widths=narrow
    )
    with toolchain.opened(options.target) as tools, pipeline.compiling():
        function = pipeline.elaborate(source, interface, options.precision)
        description = Description("program", interface, options, tools.folder)
        main = description.add_function(function)
        requests = embedding.requests_of([function])
        embedding.refuse_replacing([output], interface)
        embedded = embedding.embed([function], interface, tools.folder) if embed else {}
        embedding.refuse_unusable(requests, interface, embedded, can_embed=not embed)
        texts = map(string, (_help(source, interface), f"mgc {__version__}"))
        checks = _file_checks(description, requests, interface, embedded)
        executable = braces("&program", f"&{main}", *texts, threads or 0, *checks)
        (tools.folder / "program.c").write_text(
            f'#include "program.h"\n{description.finish(embedded)}'
            f"const Executable mg_executable = {executable};\n"
        )
        is_shared = bool(interface.process_symbols())
        uses = ["-DUSES_PROCESSES"] * is_shared + ["-DUSES_GPU"] * bool(options.chip)
        runtime = tools.compile_runtime("executable.c", *uses)
        libraries = toolchain.libraries(options.target)
        tools.run("program.c", "kernels.o", runtime, "-s", "-o", "program", *libraries)
        tools.install("program", output)


def _file_checks(
    description: Description,
    requests: list[Request],
    interface: Interface,
    embedded: Collection[str],
) -> Iterator[object]:
    """The last fields of `Executable`, by which `runtime/c/guards.c` checks files at start-up."""
    yield +any(interface.paths.values())
    # Name only the files that it reads when running. Other paths would leak from the build.
    read = {each.path for each in requests if isinstance(each, FileRequest)}
    inputs = [x for x in interface.inputs() if x in read]
    on_disk = [x for x in inputs if x.has_params or x.filled({}) not in embedded]
    for paths in (on_disk, interface.outputs()):
        yield listed("Template", map(description.text, paths))
    found = fingerprints(requests, interface, embedded)
    yield listed("Fingerprint", (braces(description.text(path), *rest) for path, *rest in found))


def _help(source: Source, interface: Interface) -> str:
    """The text of `--help` after the program's name. The source's opening comment describes it."""
    sections = [
        "[name=value ...] [--format {book,json}] [--threads N]",
        opening_comment(source),
        _table("params:", params_with_defaults(interface)),
        _table("options:", _FLAGS),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def params_with_defaults(interface: Interface) -> dict[str, str]:
    """Each param, by the shortest name that sets it, with its kind and its default."""
    values, rows = interface.params(), {}
    for option in (option for option in interface.options if not option.is_const):
        is_shared = sum(other.short_name == option.short_name for other in interface.options) > 1
        default = "computed"
        if option.name in values:
            default = json.dumps(values[option.name], ensure_ascii=False)
        rows[option.name if is_shared else option.short_name] = f"{option.kind}, default {default}"
    return rows


def _table(title: str, rows: dict[str, str]) -> str:
    width = max(map(len, [*rows, *_FLAGS]))
    lines = [f"  {name:{width}}  {text}" for name, text in rows.items()]
    return "\n".join([title, *lines]) if rows else ""
