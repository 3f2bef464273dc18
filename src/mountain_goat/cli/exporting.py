"""`mgc export`."""

import sys
from argparse import Namespace

from mountain_goat.diagnostics import RunError, counted, extra
from mountain_goat.files import FileError
from mountain_goat.files.errors import ContentError
from mountain_goat.runtime.formatting import amount


def export(arguments: Namespace) -> None:
    for package in "gguf", "tokenizers":
        extra(package)
    from mountain_goat.exporting.export import Settings, export

    settings = Settings.of(dict(arguments.settings))
    try:
        report = export(settings, arguments.threads)
    except (FileError, ContentError) as error:
        raise RunError(str(error)) from None
    if names := report.left_out:
        left_out = f"{counted(len(names), 'tensor')}, such as {names[0]}"
        print(f"note: only the text model is written, without {left_out}", file=sys.stderr)
    print(f"wrote {settings.out}: {amount(report.bytes)}")
    if settings.adapter:
        print(f"share of the adapter's update that survives: {report.kept:.0%}")
    print(f"KL divergence from what was read: {report.divergence:.2g}, over {report.tokens} tokens")
