"""One training run over two processes of one thread each."""

import sys
from pathlib import Path
from statistics import median

from measuring import EXAMPLES, Bench, require_equal
from tables import Result, duration, megabytes

SIZES = {"layers": 6, "heads": 6, "width": 384, "context": 256, "batch": 8}


def processes(bench: Bench) -> Result:
    settings = {"data": bench.text, "steps": 7, "report_every": 1, "validation_batches": 2, **SIZES}
    result = Result(f"the GPT of width {SIZES['width']}", ["Processes", "Step", "Gradient"])
    runs, steps = [], []
    for count in (1, 2):
        saved = bench.folder / f"{count}.safetensors"
        command = bench.mgc(EXAMPLES / "gpt/train.mg", **settings, checkpoint=saved)
        launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(count)]
        runs.append(bench.run([*launcher, *command, "--threads", "1"]))
        steps.append(median(runs[-1].gaps))
        result.rows.append([str(count), duration(steps[-1]), megabytes(saved.stat().st_size // 3)])
    require_equal("two processes", *([line["loss"] for line in run.lines] for run in runs), 1e-4)
    result.at_least("Two processes, against one", steps[0] / steps[1], 1.7)
    return result
