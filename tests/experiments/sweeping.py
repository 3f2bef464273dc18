"""Sweeps that run as commands of their own, so that things can happen to them on the way."""

import csv
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

_PATIENCE_SECONDS = 90


def rows_in(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def wait_until(condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def finish(process):
    out, err = process.communicate(timeout=_PATIENCE_SECONDS)
    return process.returncode, out, err


@contextmanager
def started(line, **options):
    """`python -m` and `line`, in a process group of its own, which is ended afterwards."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    command = [sys.executable, "-m", *line.split()]
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
