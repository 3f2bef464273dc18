"""`mgc lib`: a program's typed defs as an object, a shared library and a header."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from mountain_goat import __version__
from mountain_goat.abi.requests import Combine
from mountain_goat.diagnostics import CompileError, Source, UsageError
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Options
from mountain_goat.elaborate.exports import Exports
from mountain_goat.elaborate.program import Program
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.control_ops import Function, yielded
from mountain_goat.ir.types import type_of
from mountain_goat.shipping import definitions, embedding, toolchain
from mountain_goat.shipping.declarations import Declarations
from mountain_goat.shipping.descriptions import Description
from mountain_goat.shipping.literals import braces, string, whole
from mountain_goat.shipping.matrices import cplusplus_section
from mountain_goat.shipping.names import identifier
from mountain_goat.shipping.signatures import signature_of

_HEADER = """\
/* Made by mgc {version}. Link with the shared library, or with the object and -lm -pthread. */

#ifndef MG_LIBRARY_{library}_H
#define MG_LIBRARY_{library}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

{status}
#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

{cplusplus}
#endif
"""
# The header comes first, so that no macro of the system's touches its names.
_START = '#define _GNU_SOURCE\n#include "interface.h"\n#include "library.c"\n'


def build_library(
    source: Source, options: Options, folder: Path, embed: bool = False, threads: int | None = None
) -> list[str]:
    """Writes f.h, f.o and libf.so, and gives the defs that were left out for want of types."""
    attempt = partial(_build, source, options, folder, embed, threads)
    return embedding.keeping_widths(attempt, embed)


def _build(
    source: Source, options: Options, folder: Path, embed: bool, threads: int | None, keeps: bool
) -> list[str]:
    stem = Path(source.path).stem
    interface = Interface(
        options.settings, device=options.device, processes=None, keeps_widths=keeps
    )
    with toolchain.opened(options.target) as tools, pipeline.compiling():
        exports = Exports(Program(source, interface, options.precision))
        signatures = {name: signature_of(exports, name) for name in exports.defs}
        if not any(signatures.values()):
            raise UsageError(
                f"{source.path} has no def whose parameters all have types",
                "state each one's rank, as in def f(x: tensor[n, 8])",
            )
        declarations = Declarations(identifier(stem), [*filter(None, signatures.values())])
        description = Description(declarations.library, interface, options, tools.folder)
        functions = _functions(exports, declarations, description, threads or 1)
        requests = embedding.requests_of(description.functions)
        for request in (each for each in requests if isinstance(each, Combine)):
            raise CompileError(request.failure.saying("a library cannot combine across processes"))
        embedding.refuse_replacing([folder / f"{stem}{x}" for x in (".h", ".o")], interface)
        embedded = embedding.embed(description.functions, interface, tools.folder) if embed else {}
        embedding.refuse_unusable(requests, interface, embedded, can_embed=not embed)
        (tools.folder / "interface.h").write_text(_header(declarations))
        code = _START + description.finish(embedded) + functions
        (tools.folder / "functions.c").write_text(code)
        is_apple = options.target.is_apple
        shared = f"lib{stem}.{'dylib' if is_apple else 'so'}"
        tools.run(*["-DUSES_GPU"] * bool(options.chip), "-c", "functions.c", "-o", "functions.o")
        tools.run("-r", "-nostdlib", "functions.o", "kernels.o", "-o", "whole.o")
        naming = (
            ("-install_name", f"@rpath/{shared}") if is_apple else ("-Xlinker", f"-soname={shared}")
        )
        libraries = toolchain.libraries(options.target)
        tools.run("-shared", "functions.o", "kernels.o", *naming, "-o", "whole.so", *libraries)
        for made, name in (
            ("interface.h", f"{stem}.h"),
            ("whole.o", f"{stem}.o"),
            ("whole.so", shared),
        ):
            tools.install(made, folder / name)
    return [name for name, signature in signatures.items() if not signature]


def _header(declarations: Declarations) -> str:
    return _HEADER.format(
        version=__version__,
        library=declarations.library,
        status=(toolchain.SOURCES / "status.h").read_text(),
        declarations=declarations,
        cplusplus=cplusplus_section(declarations),
    )


def _functions(
    exports: Exports, declarations: Declarations, description: Description, threads: int
) -> str:
    def top_level(table: str, function: Function) -> str:
        values = [("a top-level value", type_of(x)) for x in yielded(function.body.block)]
        code = f"&{description.add_function(function)}" if values else "NULL"
        name = string("the top level")
        return definitions.export_table(description, table, values, function=code, name=name)

    parts = [top_level("bindings", exports.bindings())]
    draws = any(entry.signature.export.draws for entry in declarations.entries)
    if finds_stream := draws and not exports.stream:
        parts.append(top_level("first_stream", exports.first_stream()))
    for entry in declarations.entries:
        function = description.add_function(entry.signature.export.function)
        parts.append(definitions.entry_functions(description, declarations, entry, function))
    stream = braces(*map(whole, exports.stream or (0, 0)))
    library = braces(
        "&program", "&bindings", stream, "&first_stream" if finds_stream else "NULL", threads
    )
    parts.append(f"static const Library library = {library};")
    return "\n".join([*parts, definitions.CONTEXT_FUNCTIONS.format(declarations.prefix)])
