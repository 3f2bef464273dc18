"""The cost of compiling: whole processes, with an empty cache and with a full one."""

import subprocess
import sys

from measuring import EXAMPLES, HERE, OURS, Bench, Run, require_equal, script
from tables import Result, duration, megabytes

from parts.steps import stage_gpt

HEADER = ["", "Whole process", "Peak memory"]


def unrolled(bench: Bench) -> Result:
    for steps in (200, 400):
        with (bench.folder / f"steps_{steps}.mg").open("w") as program:
            writer = [sys.executable, EXAMPLES / "book" / "unrolled.py", f"--steps={steps}"]
            subprocess.run(writer, stdout=program, check=True)
    cold = bench.best(bench.mgc("steps_200.mg"), cold=True)
    cached = bench.best(bench.mgc("steps_200.mg"))
    double = bench.best(bench.mgc("steps_400.mg"), cold=True)
    runs = {f"{OURS}, cold": cold, f"{OURS}, cached": cached, f"{OURS}, 400 steps, cold": double}
    result = _tabulate("chapter 36 in the core language, 200 steps", runs)
    result.at_most("400 steps cold, against 200", double.seconds / cold.seconds, 2.4)
    result.at_most("Peak memory, cold", cold.peak / 1e9, 1, unit=" GB")
    if not bench.only_ours:
        numpy = bench.best([sys.executable, HERE / "numpy_lines.py", "steps_200.mg"])
        require_equal("NumPy", _numbers(numpy), _numbers(cold), 1e-4)
        result.rows.append(_row("NumPy, line by line", numpy))
        result.at_most("Cold, against NumPy", cold.seconds / numpy.seconds, 3)
        result.at_most("Cached, against NumPy", cached.seconds / numpy.seconds, 0.5)
    return result


def one_line(bench: Bench) -> Result:
    (bench.folder / "line.mg").write_text("print [[1, 2], [3, 4]] @ [[5], [6]]\n")
    cold = bench.best(bench.mgc("line.mg"), cold=True)
    require_equal("Arithmetic", [17, 39], _numbers(cold), 0)
    runs = {"Cold": cold, "Cached": bench.best(bench.mgc("line.mg"))}
    result = _tabulate("a program of one line", runs)
    result.at_most("Cold", cold.seconds, 1, unit=" s")
    return result


def depth(bench: Bench) -> Result:
    runs = {}
    for layers in (4, 24):
        stage_gpt(bench, layers=layers)
        runs[f"{layers} layers"] = bench.best(bench.mgc("gpt_steps.mg", first=0), cold=True)
    result = _tabulate("compiling the GPT step, and taking none", runs)
    shallow, deep = runs.values()
    result.at_most("Compile time, 24 layers against 4", deep.seconds / shallow.seconds, 3)
    return result


def _numbers(run: Run) -> list[float]:
    return [number for matrix in run.lines for row in matrix for number in row]


def _row(name: str, run: Run) -> list[str]:
    return [name, duration(run.seconds), megabytes(run.peak)]


def _tabulate(title: str, runs: dict[str, Run]) -> Result:
    return Result(title, HEADER, [_row(name, run) for name, run in runs.items()])


def editor(bench: Bench) -> Result:
    [(edit, hover)] = bench.run(script("editing", EXAMPLES / "gpt" / "train.mg")).lines
    rows = [["From an edit to its errors", duration(edit)], ["A hover", duration(hover)]]
    result = Result("the language server on examples/gpt/train.mg", ["", "Median"], rows)
    result.at_most(rows[0][0], edit * 1000, 300, unit=" ms")
    result.at_most(rows[1][0], hover * 1000, 50, unit=" ms")
    return result
