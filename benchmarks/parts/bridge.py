"""PyTorch's models: through `torch.compile` against Inductor, and through `mgc import`."""

import subprocess

import numpy as np
from measuring import HERE, MGC, OURS, Bench, require_equal, script
from tables import Result, duration

_MODELS = {
    "gpt": ("A GPT of width 128", 10),
    "vit": ("A ViT of width 192", 4),
    "resnet": ("ResNet-14", 3),
}


def compiled(bench: Bench) -> Result:
    header = ["", "Our step", "Inductor's", "Our first step, cold", "Inductor's"]
    result = Result("A training step under torch.compile", header)
    for name, (title, steps) in _MODELS.items():
        backends = {OURS: "mountain_goat", "Inductor": "inductor"}
        commands = {
            who: script("torch_modules", name, x, bench.rounds, steps)
            for who, x in backends.items()
        }
        ours, theirs = bench.in_turns(commands, cold=True).values()
        require_equal("Inductor", theirs.lines[:2], ours.lines[:2], 1e-3)
        each = [float(np.median(run.gaps)) / steps for run in (ours, theirs)]
        result.rows.append([title, *map(duration, (*each, ours.stamps[0], theirs.stamps[0]))])
        result.at_least(f"{title}: speed against Inductor", each[1] / each[0], 1.3)
        result.at_most(f"{title}: time to the first step", ours.stamps[0] / theirs.stamps[0], 1)
    return result


def imported(bench: Bench) -> Result:
    def mgc(*words: str) -> None:
        subprocess.run([*MGC, *words], cwd=bench.folder, check=True, capture_output=True)

    bench.run(script("torch_export", "sentence-transformers/all-MiniLM-L6-v2", "minilm.pt2"))
    mgc("import", "minilm.pt2", "-o", "minilm")
    bench.stage(HERE / "programs" / "imported.mg")
    for name, is_imported in ("imported", "true"), ("bert", "false"):
        mgc("build", "imported.mg", f"is_imported={is_imported}", "--embed", "-o", name)
    result = Result("all-MiniLM-L6-v2, built", ["", "Imported", "bert"])
    for batch, time in (8, 64), (1, 12):
        words = (
            "--format",
            "json",
            "--threads",
            str(bench.threads),
            f"batch={batch}",
            f"time={time}",
        )
        commands = {
            x: [bench.folder / x, *words, f"rounds={2 * bench.rounds}"]
            for x in ("imported", "bert")
        }
        runs = [bench.run(x) for x in commands.values()]
        require_equal("bert", runs[1].lines, runs[0].lines, 1e-4)
        each = [min(run.gaps) / 5 for run in runs]
        result.rows.append([f"{batch} x {time} tokens", *map(duration, each)])
        result.at_most(f"{batch} x {time}: time against bert's", each[0] / each[1], 1.2)
    lines = len((bench.folder / "minilm.mg").read_text().splitlines())
    result.at_most("Lines of source", lines, 149, unit="")
    return result
