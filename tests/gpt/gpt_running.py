"""Running the GPT examples as a user does."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
MGC = (str(Path(sys.executable).with_name("mgc")),)


def run(program: str, launcher: Sequence[str] = MGC, **settings) -> subprocess.CompletedProcess:
    assignments = [f"{name}={value}" for name, value in settings.items()]
    command = [*launcher, "run", EXAMPLES / program, "--threads=1", *assignments]
    return subprocess.run(command, capture_output=True, timeout=120)


def output(finished: subprocess.CompletedProcess) -> bytes:
    assert (finished.returncode, finished.stderr) == (0, b"")
    return finished.stdout


def error(finished: subprocess.CompletedProcess) -> str:
    """The first line of a run-time error."""
    assert finished.returncode == 3, finished.stderr
    return finished.stderr.decode().splitlines()[0]
