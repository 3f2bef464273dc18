"""Sharing one GPU: contestants get ready side by side, and are timed while the rest stand still."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from measuring import BenchmarkError, Command

_DRAINING = 0.3
"""Seconds for the GPU to finish what the suspended processes had queued."""


class LateError(BenchmarkError):
    """There was no time for it."""


class Process:
    """A command in a process group of its own, since compilers and pytest start workers."""

    def __init__(self, command: Command, folder: Path, variables: dict[str, str]) -> None:
        self.lines: list[dict[str, Any]] = []
        """Its lines of JSON, with the time that each arrived as "stamp"."""
        self.other_lines: list[str] = []
        self._command = list(map(str, command))
        self._errors = TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            cwd=folder,
            env=variables,
            text=True,
            errors="replace",
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self._process.stdout:
            stamp = time.perf_counter()
            try:
                self.lines.append(json.loads(line) | {"stamp": stamp})
            except (ValueError, TypeError):
                self.other_lines.append(line)

    def send(self, number: int) -> None:
        if self._process.returncode is None:  # Otherwise its number may be another's by now.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def await_ready(self, deadline: float) -> None:
        """A peer says when it has compiled all that it needs, and waits for `go`."""
        while not any("ready" in line for line in self.lines):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.finish(deadline)
                raise BenchmarkError(f"{' '.join(self._command)} ended before its turn")
            time.sleep(0.1)

    def go(self) -> None:
        self.send(signal.SIGCONT)
        with suppress(BrokenPipeError):  # `finish` will say why.
            os.write(self._process.stdin.fileno(), b"\n")

    def interrupt_at(self, deadline: float) -> None:
        try:
            self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.send(signal.SIGINT)

    def finish(self, deadline: float) -> list[dict[str, Any]]:
        try:
            status = self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.kill()
            raise LateError("it did not fit in the time") from None
        finally:
            self._reader.join(1)
        if status:
            self._errors.seek(0)
            ending = f"status {status}" if status > 0 else signal.Signals(-status).name
            said = self._errors.read()[-1500:]
            raise BenchmarkError(f"{' '.join(self._command)} ended with {ending}:\n{said}")
        return self.lines

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self._process.wait()


class Floor:
    """Every process that may use the GPU."""

    def __init__(self) -> None:
        self._processes: list[Process] = []
        self._lock = threading.RLock()
        self._is_closed = False

    def start(self, command: Command, folder: Path, variables: dict[str, str]) -> Process:
        with self._lock:
            if self._is_closed:
                raise LateError("the run has ended")
            self._processes.append(Process(command, folder, variables))
            return self._processes[-1]

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Suspend them all, and let only this thread start another. That quietens the CPUs too,
        which bound eager PyTorch."""
        with self._lock:
            others = list(self._processes)
            try:
                for process in others:
                    process.send(signal.SIGSTOP)
                time.sleep(_DRAINING)
                yield
            finally:
                for process in others:
                    process.send(signal.SIGCONT)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._processes:
                process.kill()
