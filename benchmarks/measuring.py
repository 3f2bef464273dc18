"""Running a contestant in a process of its own, and timing it from outside.

A contestant prints lines of JSON. Each is stamped as it arrives, so that all are timed alike.
This process must stay small: on Linux a child's peak memory starts from its parent's.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"
OURS = "Mountain Goat"
CACHES = ("MGC_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
PATIENCE = 6.0
"""A whole process is not run again once its runs have taken this many seconds."""

Command = list[str | Path]
MGC: Command = [sys.executable, "-m", "mountain_goat"]
"""For a Python that can import the package, but may not have installed its script."""


class BenchmarkError(Exception):
    """A contestant failed, or gave another result than the rest."""


@dataclass(frozen=True)
class Run:
    lines: list[Any]
    stamps: list[float]
    """Seconds from the start of the process to each line."""
    seconds: float
    peak: int
    """The most bytes that were resident."""

    @property
    def gaps(self) -> list[float]:
        return [later - earlier for earlier, later in pairwise(self.stamps)]


@dataclass(frozen=True)
class Bench:
    """The conditions that the contestants of one part share."""

    folder: Path
    threads: int
    quick: bool
    only_ours: bool
    text: Path | None
    models: Path | None = None
    llama_cpp: Path | None = None

    @property
    def rounds(self) -> int:
        return 5 if self.quick else 20

    def stage(self, *sources: Path) -> None:
        """Put programs side by side, where they can import one another."""
        for source in sources:
            shutil.copy(source, self.folder)

    def mgc(self, program: str | Path, **settings: object) -> Command:
        mgc = Path(sys.executable).with_name("mgc")
        flags = ["--format", "json", "--threads", str(self.threads)]
        return [mgc, "run", program, *flags, *settings_of(settings)]

    def run(self, command: Command, cold: bool = False) -> Run:
        """A cold run empties every compiler's cache first."""
        return self.in_turns({"": command}, cold)[""]

    def in_turns(self, commands: dict[str, Command], cold: bool = False) -> dict[str, Run]:
        """Each contestant runs until it prints a line, and is then suspended while the others do.

        A shared machine's speed drifts from second to second, and this way it drifts for all alike.
        """
        if cold:
            shutil.rmtree(self.folder / "caches", ignore_errors=True)
        runs, alone = {}, len(commands) == 1
        with ExitStack() as stack:
            waiting = deque(
                (who, stack.enter_context(closing(self._turns(command, alone))))
                for who, command in commands.items()
            )
            while waiting:
                who, turns = waiting.popleft()
                if run := next(turns):
                    runs[who] = run
                else:
                    waiting.append((who, turns))
        return {who: runs[who] for who in commands}

    def _turns(self, command: Command, alone: bool) -> Generator[Run | None, None, None]:
        """None after each turn, and at last the run. Its clock stands still between turns."""
        lines, stamps = [], []
        with tempfile.TemporaryFile() as errors:
            start = time.perf_counter()
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, cwd=self.folder, env=self.variables
            ) as process:
                for line in process.stdout:
                    stamps.append(time.perf_counter() - start)
                    lines.append(line)
                    if not alone:
                        with _suspended(process.pid):
                            yield None
                        start = time.perf_counter() - stamps[-1]
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - start
            if status:
                errors.seek(0)
                said = errors.read().decode(errors="replace")[-2000:]
                typed, code = " ".join(map(str, command)), os.waitstatus_to_exitcode(status)
                ending = f"status {code}" if code > 0 else signal.Signals(-code).name
                raise BenchmarkError(f"{typed} ended with {ending}:\n{said}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        yield Run([json.loads(line) for line in lines], stamps, seconds, peak)

    def best(self, command: Command, cold: bool = False) -> Run:
        """The fastest of a few runs."""
        runs = [self.run(command, cold)]
        while not self.quick and len(runs) < 3 and sum(run.seconds for run in runs) < PATIENCE:
            runs.append(self.run(command, cold))
        return min(runs, key=lambda run: run.seconds)

    def field(self, *peers: str) -> list[str]:
        """Those who take part. `torch.compile` needs a minute to start, which is not quick."""
        if self.only_ours:
            return [OURS]
        return [OURS, *(peer for peer in peers if not (self.quick and "torch.compile" in peer))]

    @property
    def variables(self) -> dict[str, str]:
        # These would hold OpenBLAS to the kernels of another processor, and leave an editable
        # install without the bytecode that pip gives any other.
        unwanted = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
        variables = {name: value for name, value in os.environ.items() if name not in unwanted}
        variables |= {name: str(self.folder / "caches" / name.lower()) for name in CACHES}
        variables |= dict.fromkeys(THREAD_COUNTS, str(self.threads))
        return variables | {"JAX_PLATFORMS": "cpu"}


@contextmanager
def _suspended(process: int) -> Iterator[None]:
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


def settings_of(settings: dict[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in settings.items()]


def script(name: str, *arguments: object) -> Command:
    return [sys.executable, HERE / "contestants" / f"{name}.py", *map(str, arguments)]


def require_equal(who: str, theirs: Any, ours: Any, tolerance: float) -> None:
    same_shape = np.shape(theirs) == np.shape(ours)
    if not (same_shape and np.allclose(theirs, ours, rtol=tolerance, atol=tolerance * 1e-3)):
        raise BenchmarkError(f"{who} gave {theirs}, but {OURS} gave {ours}")
