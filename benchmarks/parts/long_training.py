"""The GPT example's whole training run, with nanoGPT's recipe for a CPU."""

from statistics import median

from measuring import EXAMPLES, OURS, Bench, require_equal, script
from tables import Result, duration, megabytes

from parts.steps import COMPILED, EAGER, stage_gpt

REPORTS = 40
MUON = {"steps": 480, "rate": 0.012, "warmup": 20}


def train(bench: Bench) -> Result:
    steps = 200 if bench.quick else 2000
    every = steps // REPORTS
    stage_gpt(bench, vocabulary=256)
    settings = {"data": bench.text, "steps": steps, "report_every": every, "save_every": steps}
    commands = {
        OURS: bench.mgc(EXAMPLES / "gpt" / "train.mg", **settings),
        EAGER: script("torch_training", "eager", bench.text, steps, every),
        COMPILED: script("torch_training", "compiled", bench.text, steps, every),
    }
    header = [
        "",
        "Whole process, cold",
        "Early step",
        "Late step",
        "Validation loss",
        "Peak memory",
    ]
    result = Result(f"{steps} steps on {bench.text.name}", header)
    seconds, losses, slowing = {}, {}, {}
    field = bench.field(EAGER, COMPILED)
    for who, run in bench.in_turns({who: commands[who] for who in field}, cold=True).items():
        seconds[who], losses[who] = run.seconds, run.lines[-1]["validation_loss"]
        # Each draws its own batches, so the losses can only be close.
        require_equal(who, losses[who], losses[OURS], 0.05)
        gaps = run.gaps[:-1]  # The last one includes validating and saving.
        early, late = median(gaps[:8]) / every, median(gaps[-8:]) / every
        slowing[who] = late / early
        times = map(duration, (run.seconds, early, late))
        result.rows.append([who, *times, f"{losses[who]:.3f}", megabytes(run.peak)])

    if not bench.quick:
        result.at_most("Validation loss (for Tiny Shakespeare)", losses[OURS], 1.95, unit="")
    result.at_most("Late steps, against early ones", slowing[OURS], 1.05)
    ours = seconds.pop(OURS)
    if seconds:
        result.at_most("Time, against PyTorch at its best", ours / min(seconds.values()), 0.5)
    return result


def recipes(bench: Bench) -> Result:
    """The recipes differ, so PyTorch runs with both. `train` compares like with like."""
    stage_gpt(bench, vocabulary=256)
    steps, rate, warmup = MUON.values()
    program, every = EXAMPLES / "gpt" / "train.mg", steps // 10
    settings = {"data": bench.text, "report_every": every, "save_every": steps, "muon": "true"}
    commands = {
        f"{OURS}, Muon": bench.mgc(program, **settings, **MUON),
        f"{EAGER}, Muon": script("torch_training", "eager", bench.text, steps, every, rate, warmup),
        f"{EAGER}, nanoGPT's recipe": script("torch_training", "eager", bench.text, 2000, 200),
    }
    runs = bench.in_turns(commands, cold=True)
    header = ["", "Whole process, cold", "Validation loss"]
    rows = [
        [who, duration(run.seconds), f"{run.lines[-1]['validation_loss']:.3f}"]
        for who, run in runs.items()
    ]
    result, (ours, _, usual) = Result(f"recipes on {bench.text.name}", header, rows), runs.values()
    result.at_most("Validation loss", ours.lines[-1]["validation_loss"], 1.89, unit="")
    result.at_most("Time, against PyTorch with nanoGPT's", ours.seconds / usual.seconds, 0.333)
    return result
