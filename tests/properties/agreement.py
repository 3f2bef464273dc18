"""The property: every engine prints the same for a program, and so does NumPy."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mountain_goat.cli.main import execute
from tests import engines
from tests.properties import model
from tests.properties.drafts import Line

_TOLERANCES = {"f32": 2e-4, "f64": 1e-11}
"""Relative to the largest element of what is printed, since a sum's terms may cancel."""
_FINITE_DIFFERENCES = 1e-6


def source_of(lines: Sequence[Line]) -> str:
    return "".join(line.text + "\n" for line in lines)


def check(source: str, narrow: str) -> None:
    """An AssertionError's message starts with the engine at fault and a colon."""
    tolerance = _TOLERANCES["f32" if source.startswith("precision f32") else "f64"]
    by_numpy = model.printed(source)
    expected = engines.printed(source, "interpreter")
    _compare("interpreter", expected, by_numpy, max(tolerance, _FINITE_DIFFERENCES))
    for engine in filter(engines.is_available, ("O0", narrow)):
        _compare(engine, engines.printed(source, engine), expected, tolerance)
    for engine in ("optimised", engines.TILED_ENGINE):
        alone = engines.printed(source, engine, threads=1)
        _compare(engine, alone, expected, tolerance)
        for threads in (2, 3):
            shared = engines.printed(source, engine, threads=threads)
            same = [x.tobytes() for x in _arrays(shared)] == [x.tobytes() for x in _arrays(alone)]
            assert same, f"threads: the bits change on {threads} threads"


def check_pairs(source: str, engine: str) -> None:
    tolerance = _TOLERANCES["f32" if source.startswith("precision f32") else "f64"]
    _compare(engine, *zip(*engines.printed(source, engine)), 10 * tolerance)


def check_against_interpreter(source: str, engine: str) -> None:
    tolerance = _TOLERANCES["f32" if source.startswith("precision f32") else "f64"]
    expected = engines.printed(source, "interpreter")
    _compare(engine, engines.printed(source, engine), expected, tolerance)


def check_built(source: str) -> None:
    """The executable prints the very digits that `mgc run` does."""
    with tempfile.TemporaryDirectory() as folder:
        path, executable = Path(folder, "case.mg"), Path(folder, "case")
        path.write_text(source)
        assert execute(["build", str(path), "-o", str(executable)]) == 0, "built: it was refused"
        done = subprocess.run([executable, "--format", "json"], capture_output=True, text=True)
    assert done.stdout == engines.run(source, "optimised"), f"built: it differs {done.stderr}"


def _arrays(values: Sequence) -> list[np.ndarray]:
    return [np.asarray(x) for value in values for x in (value if type(value) is list else [value])]


def _compare(engine: str, found: Sequence, expected: Sequence, tolerance: float) -> None:
    found, expected = _arrays(found), _arrays(expected)
    assert len(found) == len(expected), f"{engine}: {len(found)} values, not {len(expected)}"
    for position, (x, y) in enumerate(zip(found, expected)):
        if y.dtype == object:  # The model's stand-in for a gradient.
            continue
        opening = f"{engine}: value {position}"
        assert x.shape == y.shape, f"{opening} has shape {x.shape}, not {y.shape}"
        wrong = np.argwhere(~(abs(x - y) <= tolerance * np.max(abs(y), initial=1)))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            raise AssertionError(
                f"{opening} has {x[at]} at {at}, not {y[at]} ({len(wrong)} of {x.size} are wrong)"
            )
