"""Results as Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

PACKAGES = ("mountain-goat", "numpy", "jax", "torch", "transformers")


@dataclass(frozen=True)
class Target:
    what: str
    figure: float
    limit: float
    at_least: bool = False
    unit: str = "x"

    def cells(self) -> list[str]:
        met = self.figure >= self.limit if self.at_least else self.figure <= self.limit
        bound = f"{'at least' if self.at_least else 'at most'} {self.limit:g}{self.unit}"
        return [self.what, f"{self.figure:.3g}{self.unit}", bound, "met" if met else "**missed**"]


@dataclass
class Result:
    """What one part found."""

    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def at_least(self, what: str, figure: float, limit: float, unit: str = "x") -> None:
        self.targets.append(Target(what, figure, limit, at_least=True, unit=unit))

    def at_most(self, what: str, figure: float, limit: float, unit: str = "x") -> None:
        self.targets.append(Target(what, figure, limit, unit=unit))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"


def hardware(threads: int) -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, KeyError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        facts = {name.strip(): value.strip() for name, _, value in lines}
        vectors = [name for name in ("avx512f", "avx2") if name in facts["flags"].split()]
        processor = " ".join([facts["model name"], *(f"({name})" for name in vectors[:1])])
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return f"{processor}, {threads} threads, {memory:.0f} GiB. {', '.join(versions)}."
