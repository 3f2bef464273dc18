"""A GPU's kernels and graphs, as the tables of `runtime/c/program.h`."""

from collections.abc import Sequence

from mountain_goat.abi.artifact import Artifact
from mountain_goat.codegen.gpu.layout import GpuLayout
from mountain_goat.codegen.layout import Layout
from mountain_goat.driver import pipeline
from mountain_goat.schedule.arena import ALIGNMENT
from mountain_goat.schedule.machines import Gpu
from mountain_goat.shipping.literals import braces, listed, string

_FIRST_SPECIFIC = 90
"""From this capability on, Triton writes PTX for one chip alone (`sm_90a`), so none is kept."""


class GpuKernels:
    """The kernels of all these functions, each once. C knows `content` as `binaries`."""

    def __init__(self, layouts: Sequence[Layout], chip: Gpu | None) -> None:
        jobs = dict.fromkeys(job for x in layouts if isinstance(x, GpuLayout) for job in x.jobs)
        self._compiled = pipeline.binaries(jobs, chip) if chip else {}
        self._numbers = {job: number for number, job in enumerate(jobs)}
        self.content = bytearray()
        has_ptx = chip and chip.capability < _FIRST_SPECIFIC
        self.binaries = []
        for each in map(self._compiled.__getitem__, jobs):
            code = self._add(each.cubin), self._add(each.ptx.encode()) if has_ptx else "NULL"
            self.binaries.append(braces(string(each.name), *code, each.warps, each.shared_bytes))

    def _add(self, code: bytes) -> str:
        """Its address in C. At least one NUL follows it, as PTX needs."""
        start = len(self.content)
        self.content += code + bytes(ALIGNMENT - len(code) % ALIGNMENT)
        return f"binaries + {start}"

    def part(self, layout: Layout, artifact: Artifact, image: str) -> str:
        """A function's `GpuPart`, given the name of its image."""
        if not isinstance(layout, GpuLayout):
            return braces(host_bytes=0)
        part = layout.linked(artifact, self._compiled).gpu
        assert part
        numbers = [self._numbers[job] for job in layout.jobs]
        graphs = (
            listed("GpuLaunch", (braces(numbers[kernel], *rest) for kernel, *rest in graph))
            for graph in part.graphs
        )
        return braces(
            listed("Graph", graphs, ",\n"),
            listed("int64_t", part.operands),
            braces(f"{image} + {part.constants_at}", len(artifact.image) - part.constants_at),
            part.host_bytes,
        )
