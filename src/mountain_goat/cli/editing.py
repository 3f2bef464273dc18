"""`mgc fmt` and `mgc lsp`."""

import gc
import sys
from argparse import Namespace
from pathlib import Path

from mountain_goat import files
from mountain_goat.diagnostics import CompileError, UsageError, extra
from mountain_goat.editor.formatting import formatted
from mountain_goat.syntax.sources import read_source


def fmt(arguments: Namespace) -> int:
    status = 0
    sys.setrecursionlimit(10_000)
    for path in arguments.files:
        try:
            text = formatted(read_source(path)).encode(errors="surrogateescape")
        except CompileError as error:
            print(error if error.diagnostic.place else f"mgc: error: {error}", file=sys.stderr)
            status = max(status, 2 if isinstance(error, UsageError) else 1)
            continue
        if text == Path(path).read_bytes():
            continue
        if arguments.check:
            print(f"{path} would change")
            status = status or 1
        else:
            with files.replacing(path) as temporary:
                temporary.write_bytes(text)
    return status


def lsp(_: Namespace) -> None:
    extra("pygls", "editor")
    from mountain_goat.editor.server import serve

    gc.freeze()
    gc.enable()
    serve()
