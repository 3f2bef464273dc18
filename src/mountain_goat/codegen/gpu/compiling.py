"""Triton itself: from a kernel's source to a binary, for a named chip, with no GPU."""

from __future__ import annotations

import linecache
import multiprocessing
import re
import signal
import subprocess
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from mountain_goat.abi.artifact import Binary
from mountain_goat.diagnostics import RunError
from mountain_goat.schedule.machines import Gpu

PRELUDE = """import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def largest(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def least(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)
"""
# Contracting `a * b + c` could round one value differently in two kernels that compute it.
_OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False, "sanitize_overflow": False}
_TENSOR_MEMORY_COLUMNS = 512
"""Blackwell's. Triton compiles a kernel that needs more, and only its own launcher refuses it."""


class Job(NamedTuple):
    name: str
    text: str
    warps: int
    stages: int


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int


def _triton() -> Any:
    try:
        import triton
    except ImportError:
        help = "install the cuda extra, or pip install triton"
        raise RunError("making kernels for a GPU needs Triton", help) from None
    return triton


def function_of(job: Job) -> Any:
    """The job's kernel. Triton inspects a function's source, so that is put in `linecache`."""
    module, path = ModuleType(job.name), f"<{job.name} {hash(job.text):x}>"
    text = PRELUDE + job.text
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    exec(compile(text, path, "exec"), vars(module))
    return vars(module)[job.name]


def compile_all(jobs: list[Job], chip: Gpu, processes: int) -> list[Binary]:
    """Compile in forked processes, since Triton holds the GIL for much of its work."""
    knobs, one = _triton().knobs, partial(_compiled, chip)
    # Triton's own cache is passed over, since ours is bounded and `mgc cache clear` empties it.
    with tempfile.TemporaryDirectory() as folder, knobs.cache.scope(), knobs.compilation.scope():
        knobs.cache.dir = folder
        knobs.compilation.disable_line_info = True  # It would name the folder that Triton is in.
        last = one(jobs[-1])  # This warms Triton up once, before the fork.
        # Another thread might hold a lock that a child needs.
        if min(processes, len(jobs) - 1) < 2 or threading.active_count() > 1:
            return [*map(one, jobs[:-1]), last]
        count, forking = min(processes, len(jobs) - 1), multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, forking, signal.signal, (signal.SIGINT, signal.SIG_IGN))
        try:
            return [*pool.map(one, jobs[:-1]), last]
        finally:
            pool.shutdown(cancel_futures=True)


def _compiled(chip: Gpu, job: Job) -> Binary:
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, compile

    function = function_of(job)
    signature = {name: "i64" if i > 1 else "*i64" for i, name in enumerate(function.arg_names)}
    source, target = ASTSource(function, signature), GPUTarget("cuda", chip.capability, 32)
    for stages in range(job.stages, 0, -1):  # A shorter pipeline takes less shared memory.
        kernel = compile(source, target, {**_OPTIONS, "num_warps": job.warps, "num_stages": stages})
        made = kernel.metadata
        assert not (made.global_scratch_size or made.profile_scratch_size)
        needs = (
            (made.shared, "bytes of shared", chip.shared_bytes),
            (made.tmem_size or 0, "columns of tensor", _TENSOR_MEMORY_COLUMNS),
        )
        if not (unmet := [(needed, kind, most) for needed, kind, most in needs if needed > most]):
            cubin, ptx = kernel.asm["cubin"], kernel.asm["ptx"]
            return Binary(job.name, cubin, made.num_warps, made.shared, ptx)
    raise RunError(
        "a kernel needs {:,} {} memory, and this GPU has {:,}".format(*unmet[0]),
        "a function under tabulate must work on smaller blocks",
    )


def usage(binary: Binary, chip: Gpu) -> Usage:
    """A thread's registers and spills. Triton keeps no report, so this runs ptxas again."""
    from triton.backends.nvidia.compiler import get_ptxas, sm_arch_from_capability

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(binary.ptx)
        flags = "-v", "--fmad=false", f"--gpu-name={sm_arch_from_capability(chip.capability)}"
        command = [get_ptxas(chip.capability).path, *flags, "kernel.ptx"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    registers, spilled = (
        sum(map(int, re.findall(pattern, report.stderr)))
        for pattern in (r"Used (\d+) registers", r"(\d+) bytes spill stores")
    )
    return Usage(registers, spilled)
