"""`mgc import`."""

import filecmp
import logging
import warnings
from argparse import Namespace
from pathlib import Path

from mountain_goat.diagnostics import RunError, UsageError, counted
from mountain_goat.files import FileError, safetensors_format
from mountain_goat.files.atomic import replacing
from mountain_goat.files.errors import reporting
from mountain_goat.runtime.formatting import amount
from mountain_goat.torch.archives import opened
from mountain_goat.torch.importing import imported
from mountain_goat.torch.tensors import stored


def run(arguments: Namespace) -> None:
    warnings.simplefilter("ignore", FutureWarning)  # PyTorch warns of its own code.
    logging.getLogger("torch._subclasses.fake_tensor").disabled = True  # It logs what it raises.
    archive = Path(arguments.archive)
    name = (arguments.output or archive.stem).removesuffix(".mg")
    if name.endswith("/"):
        name += archive.stem
    source, weights = Path(f"{name}.mg"), Path(f"{name}.safetensors")
    program = opened(arguments.archive)
    for path in source, weights:
        if path.exists() and path.samefile(archive):
            raise UsageError(f"this would replace {archive}", "give another name with -o")
    text, tensors = imported(program, str(weights))
    arrays = {key: stored(x) for key, x in tensors.items()}
    try:
        with reporting("write", name), replacing(source) as first, replacing(weights) as second:
            first.write_text(text, encoding="utf-8")
            safetensors_format.write(second, arrays)
            for old, new in (source, first), (weights, second):
                if old.exists() and not arguments.force and not filecmp.cmp(old, new, False):
                    help = "give another name with -o, or replace it with --force"
                    raise UsageError(f"{old} exists, and is not what this would write", help)
    except FileError as error:
        raise RunError(str(error)) from None
    print(f"wrote {source}: {counted(len(text.splitlines()), 'line')}")
    print(f"wrote {weights}: {counted(len(arrays), 'tensor')}, {amount(weights.stat().st_size)}")
