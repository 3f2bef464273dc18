"""The system's C compiler, which compiles the runtime and links."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mountain_goat import files, limits
from mountain_goat.abi import step_table
from mountain_goat.codegen.target import Target, host
from mountain_goat.diagnostics import UsageError, extra
from mountain_goat.runtime import cache
from mountain_goat.schedule.arena import ALIGNMENT
from mountain_goat.schedule.machines import OLDEST_CAPABILITY
from mountain_goat.shipping.literals import braces, string
from mountain_goat.shipping.targets import architecture

SOURCES = Path(__file__).parents[1] / "runtime" / "c"
_FLAGS = ("-std=gnu11", "-O1", "-fPIC", "-fwrapv", "-fno-strict-aliasing")
"""No -march: the runtime must start on any CPU, to say that the kernels will not."""


def libraries(target: Target) -> tuple[str, ...]:
    return () if target.is_apple else ("-pthread", "-Wl,--as-needed", "-lm", "-ldl")


class Toolchain:
    """A C compiler for one machine, and a temporary folder in which it runs."""

    def __init__(self, target: Target, folder: Path) -> None:
        self.folder = folder
        self._compiler = _find_compiler(target)
        (folder / "abi.h").write_text(_abi_header())

    def run(self, *arguments: str) -> None:
        command = [*self._compiler, *_FLAGS, "-I.", f"-I{SOURCES}", *arguments]
        try:
            done = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
        if done.returncode:
            report = done.stderr.decode(errors="replace").strip()
            raise UsageError(f"the C compiler, {command[0]}, failed\n{report}".strip())

    def compile_runtime(self, name: str, *flags: str) -> str:
        """Compile one of the runtime's sources, through the cache, and return the object's name."""
        sources = [path.read_bytes() for path in sorted(SOURCES.iterdir())]
        key = cache.key(name, flags, self._compiler, os.stat(self._compiler[0]).st_mtime, sources)
        made = self.folder / f"{name}.o"
        if code := cache.fetch(key):
            made.write_bytes(code)
        else:
            self.run(*flags, "-c", str(SOURCES / name), "-o", made.name)
            cache.keep(key, made.read_bytes())
        return made.name

    def install(self, name: str, destination: Path) -> None:
        """Copy a file out atomically, which is safe even if the old one is running."""
        try:
            with files.replacing(destination) as temporary:
                shutil.copy(self.folder / name, temporary)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(destination)) from None


@contextmanager
def opened(target: Target) -> Iterator[Toolchain]:
    with TemporaryDirectory(prefix="mgc-") as folder:
        yield Toolchain(target, Path(folder))


def _find_compiler(target: Target) -> list[str]:
    family = architecture(target.triple)
    if target.is_apple and not host().is_apple:
        extra("ziglang", "macos")
        return [sys.executable, "-m", "ziglang", "cc", "-target", f"{family}-macos.11.0"]
    if family == architecture(host().triple):
        usual, package = "cc", "gcc"
    else:
        usual, package = f"{family}-linux-gnu-gcc", f"gcc-{family.replace('_', '-')}-linux-gnu"
    try:
        name, *flags = shlex.split(os.environ.get("CC", "")) or [usual]
    except ValueError as error:
        raise UsageError(f"cannot make sense of $CC: {error}") from None
    if path := shutil.which(name):
        return [os.path.abspath(path), *flags]
    raise UsageError(
        f"linking needs a C compiler, and there is no {name!r}",
        f"install one (on Debian or Ubuntu, apt install {package}), or name one in $CC",
    )


def _abi_header() -> str:
    names = ("SLOT_BITS", "DONE", "POLL", "GPU_FAULT", "STATUS_WORDS", "POOL_WORDS", "POOL_THREADS")
    numbers = {
        **{name: getattr(step_table, name) for name in names},
        **{f"SLOT_{slot.name}": slot.value for slot in (*step_table.Slot, *step_table.GpuSlot)},
        "ALIGNMENT": ALIGNMENT,
        "OLDEST_CAPABILITY": OLDEST_CAPABILITY,
        "MOST_THREADS": limits.THREADS,
        "LINE_BYTES": limits.LINE_BYTES,
        "MOST_ELEMENTS": limits.ELEMENTS,
    }
    macros = {name: f"({number})" for name, number in numbers.items()}
    macros["DRIVER_CALLS"] = braces(*map(string, step_table.DRIVER_CALLS))
    return "".join(f"#define {name} {value}\n" for name, value in macros.items())
