"""Building things with mgc, in this process, and running them."""

import io
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

from mountain_goat.cli.main import execute

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
STRICT = ("-Wall", "-Wextra", "-Werror")


class Outcome(NamedTuple):
    status: int
    output: bytes
    errors: str


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def mgc(*words):
    output, errors = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with redirect_stdout(output), redirect_stderr(errors):
        status = execute(list(map(str, words)))
    output.flush()
    return Outcome(status, output.buffer.getvalue(), errors.getvalue())


def start(*words, **how):
    done = subprocess.run(list(map(str, words)), capture_output=True, timeout=120, **how)
    return Outcome(done.returncode, done.stdout, done.stderr.decode())


def succeed(outcome):
    assert outcome.status == 0, outcome.errors
    return outcome.output


def build(program, *flags):
    """`program` is a file, or the text of program.mg."""
    if isinstance(program, str):
        Path("program.mg").write_text(program, encoding="utf-8")
        program = "program.mg"
    succeed(mgc("build", program, "-o", "program", *flags))
    return Path("program").absolute()


def same_as_run(*words, program="program.mg"):
    built = start("./program", *words)
    assert built == mgc("run", program, *words)
    return built
