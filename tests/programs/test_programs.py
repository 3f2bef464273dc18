"""Every `.mg` file under this folder is a test, and its comments say what it must do.

    # => VALUE       The next thing printed, as JSON. Reals agree to 1e-9, and -0.0 is not 0.0.
    # ~> VALUE       The same, to five digits.
    # error: WORDS   The program is refused at this line, and the report holds these words.
    # stops: WORDS   The same, at run time, after everything that it should print.
    # note: WORDS    The report also points at this line, with these words.
    # says: WORDS    The report also holds these words.
    # kernels: N     The optimised plan has this many launches.
    # with: a=1 b=2  Settings, as on the command line.
    # large: WHY     `make test` does not give it to Triton's interpreter.
    # module         Not a test: a neighbour imports it.

A program that runs does so on every engine, in a fresh folder that holds the files of `data`.
"""

import json
import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from mountain_goat import CompileError, RunError
from tests.engines import run
from tests.gpu import stand_in
from tests.programs.plans import launches, plan_of

FOLDER = Path(__file__).parent
DIRECTIVE = re.compile(r"# (=>|~>|error:|stops:|note:|says:|kernels:|with:|large:) ?(.*)")
TOLERANCES = {"=>": 1e-9, "~>": 2e-5}


def directives(path, *kinds):
    """The (line, kind, text) of each comment of these kinds."""
    lines = enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
    matches = ((number, DIRECTIVE.search(line)) for number, line in lines)
    return [(number, *match.groups()) for number, match in matches if match and match[1] in kinds]


def having(*kinds):
    paths = [path for path in sorted(FOLDER.rglob("*.mg")) if directives(path, *kinds)]
    return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in paths]


def settings(path):
    words = [word for *_, text in directives(path, "with:") for word in text.split()]
    return dict(word.split("=", 1) for word in words)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = np.arange(6.0).reshape(2, 3)
    np.save("grid.npy", grid)
    np.save("pickled.npy", np.array([{}]))
    np.savez("kinds.npz", half=np.float16([1.5]), small=np.int8([-3]), flag=np.array([True]))
    layers = {"h.0.w": grid[0], "h.1.w": grid[1], "gaps.0": grid[0], "gaps.2": grid[1]}
    save_file(layers | {"brain": grid[1].astype(ml_dtypes.bfloat16)}, "model.safetensors")
    Path("cut.npy").write_bytes(Path("grid.npy").read_bytes()[:-9])
    Path("table.csv").write_text("x,y\n1,2.5\n3,4\n")
    Path("hello.txt").write_bytes("hé".encode())


def agree(found, expected, tolerance):
    if type(found) is not type(expected):
        return False
    if isinstance(expected, dict):
        return found.keys() == expected.keys() and all(
            agree(found[name], expected[name], tolerance) for name in expected
        )
    if isinstance(expected, list):
        return len(found) == len(expected) and all(
            agree(*pair, tolerance) for pair in zip(found, expected)
        )
    if not isinstance(expected, float) or expected == 0 or not math.isfinite(expected):
        return repr(found) == repr(expected)
    return found == pytest.approx(expected, rel=tolerance, abs=0)


def check_output(path, output):
    lines, expected = output.splitlines(), directives(path, *TOLERANCES)
    wrong = [
        f"{path.name}:{number}: printed {line}, not {text}"
        for line, (number, kind, text) in zip(lines, expected)
        if not agree(json.loads(line), json.loads(text), TOLERANCES[kind])
    ]
    assert not wrong, "\n".join(wrong)
    assert len(lines) == len(expected), output


def check_report(path, report):
    [(line, _, _)] = directives(path, "error:", "stops:")
    assert report.startswith(f"{path}:{line}: error: "), report
    # Neither the quoted source nor the file's name and line may supply the words.
    prose = re.sub(r"(?m)^ +\d* \| .*", "", report.removeprefix(f"{path}:{line}:"))
    places = prose
    prose = re.sub(re.escape(str(path)) + r":\d+", "", prose)
    for number, kind, words in directives(path, "error:", "stops:", "says:", "note:"):
        pointer = re.escape(f"{path}:{number}: note: ") + ".*" if kind == "note:" else ""
        assert re.search(pointer + re.escape(words), places if pointer else prose), report
    assert "^" in report.splitlines()[2], report


def check_run(path, engine):
    if directives(path, "stops:"):
        with pytest.raises(RunError) as caught:
            run(path, engine, settings(path))
        check_report(path, str(caught.value))
        check_output(path, caught.value.output)
    else:
        check_output(path, run(path, engine, settings(path)))


@pytest.mark.parametrize(
    "engine", ["interpreter", "optimised", pytest.param("O0", marks=pytest.mark.thinned(4))]
)
@pytest.mark.parametrize("path", having("=>", "~>", "stops:"))
def test_runs(path, engine):
    check_run(path, engine)


@pytest.mark.parametrize("path", having("=>", "~>", "stops:"))
@pytest.mark.thinned(9)
def test_runs_on_a_gpu(path, request):
    if directives(path, "large:") and stand_in.installed() and not request.config.getoption("all"):
        pytest.skip("it is too large for Triton's interpreter to be quick")
    check_run(path, "cuda")


@pytest.mark.parametrize("path", having("error:"))
def test_is_refused(path):
    with pytest.raises(CompileError) as caught:
        plan_of(path, settings(path))
    check_report(path, str(caught.value))


@pytest.mark.parametrize("path", having("kernels:"))
def test_kernel_count(path):
    [(_, _, count)] = directives(path, "kernels:")
    assert len(launches(plan_of(path, settings(path)).steps)) == int(count)


def test_every_file_expects_something():
    for path in FOLDER.rglob("*.mg"):
        is_module = path.read_text(encoding="utf-8").startswith("# module")
        assert is_module or directives(path, "=>", "~>", "error:", "stops:", "kernels:"), path
