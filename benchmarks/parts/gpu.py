"""Training steps on an NVIDIA GPU, against eager PyTorch on the same one."""

import shutil

from measuring import OURS, Bench, require_equal, script
from tables import Result, duration

from parts.steps import EAGER, stage_book, stage_gpt

GPT = {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch": 12}
STEPS = 200


def steps(bench: Bench) -> Result:
    if not shutil.which("nvidia-smi"):
        return Result("skipped, since there is no NVIDIA GPU", ["Step"])
    field = bench.field(EAGER)
    result = Result("training steps on the GPU", ["Step", *field])
    for model, stage, aim in (("book", stage_book, 5), ("gpt", lambda b: stage_gpt(b, **GPT), 2)):
        stage(bench)
        ours = bench.mgc(f"{model}_steps.mg", first=1, rounds=bench.rounds, steps=STEPS)
        commands = {
            OURS: [*ours, "--device", "cuda"],
            EAGER: script("torch_steps", "cuda", model, 1, bench.rounds, STEPS),
        }
        runs = {who: bench.run(commands[who]) for who in field}
        for who, run in runs.items():
            require_equal(who, run.lines[0]["loss"], runs[OURS].lines[0]["loss"], 1e-4)
        seconds = {who: min(run.gaps) / STEPS for who, run in runs.items()}
        result.rows.append([model, *map(duration, seconds.values())])
        if EAGER in seconds:
            result.at_least(
                f"Speed of {model}, against {EAGER}", seconds[EAGER] / seconds[OURS], aim
            )
    return result
