"""LoRA on SmolLM2-135M against PEFT: a step, an epoch of conversations, and a quantised base."""

import json

import numpy as np
from measuring import OURS, Bench, Command, script
from tables import Result, duration, megabytes

from parts.models import SMOL

BATCH, TIME, CONVERSATIONS = 4, 128, 24


def _ours(bench: Bench, data: str, every: int, rounds: int, **more: object) -> Command:
    """Its time includes each round's checkpoint, and the test of one very short example."""
    (bench.folder / "held.txt").write_text("So it is.")
    settings = {"model": SMOL, "data": data, "held_out": "held.txt", "batch": BATCH, "every": every}
    return bench.mgc("-mfinetune", **settings | more, steps=every * rounds, merged="false")


def _race(bench: Bench, title: str, commands: dict[str, Command], steps: int, aim: float) -> Result:
    runs = bench.in_turns(commands)
    # PEFT's first round warms it up, and comes before its first line.
    seconds = {who: float(np.median(run.gaps)) / steps for who, run in runs.items()}
    rows = [[who, duration(seconds[who]), megabytes(run.peak)] for who, run in runs.items()]
    result = Result(f"LoRA on SmolLM2-135M: {title}", ["", "Time", "Peak memory"], rows)
    if theirs := [x for who, x in seconds.items() if who != OURS]:
        result.at_least("Speed against PEFT", min(theirs) / seconds[OURS], aim)
    return result


def step(bench: Bench, precision: str = "f32") -> Result:
    (bench.folder / "text.txt").write_text(bench.text.read_text()[:20000])
    every, rounds = 3, 3 if bench.quick else 6
    ours = _ours(bench, "text.txt", every, rounds, context=TIME)
    commands = {OURS: [*ours, "--precision", precision]}
    for who in bench.field("PEFT", "PEFT with torch.compile")[1:]:
        how = SMOL, precision, int("compile" in who), rounds + 1, every, BATCH
        commands[who] = script("peft_steps", *how, TIME)
    title = f"a step of {BATCH} x {TIME} tokens, {precision}"
    return _race(bench, title, commands, every, 1.5 if precision == "f32" else 2.5)


def mixed(bench: Bench) -> Result:
    return step(bench, "mixed")


def epoch(bench: Bench) -> Result:
    """The words in each message are log-normal, with a median of 20 in a question and 45 in an
    answer. PEFT pads each batch to its longest, as transformers' trainer does by default."""
    random, words = np.random.default_rng(0), bench.text.read_text().split()

    def said(role: str, median: int) -> dict[str, str]:
        start, count = random.integers(len(words) - 200), 1 + int(median * random.lognormal(0, 0.8))
        return {"role": role, "content": " ".join(words[start : start + min(count, 140)])}

    talks = [{"messages": [said("user", 20), said("assistant", 45)]} for _ in range(CONVERSATIONS)]
    (bench.folder / "talks.json").write_text(json.dumps(talks))
    every, rounds = CONVERSATIONS // BATCH, 1 if bench.quick else 3
    commands = {OURS: _ours(bench, "talks.json", every, rounds)}
    for who in bench.field("PEFT")[1:]:
        commands[who] = script("peft_steps", SMOL, "f32", 0, rounds + 1, every, BATCH, "talks.json")
    return _race(bench, f"an epoch of {CONVERSATIONS} conversations", commands, 1, 2.5)


def quantised(bench: Bench) -> Result:
    (bench.folder / "text.txt").write_text(bench.text.read_text()[:30000])
    result = Result("LoRA on a Q4_K_M base, a step of 512 tokens", ["", "Step", "Peak memory"])
    for path in sorted(bench.models.glob("*-Q4_K_M.gguf")):
        for out in "cold", "cached":
            settings = {"model": path, "batch": 1, "out": f"{path.stem}.{out}"}
            run = bench.run(_ours(bench, "text.txt", 1, 2 * (out == "cached"), **settings))
        result.rows.append([path.stem, duration(min(run.gaps)), megabytes(run.peak)])
        beyond = (run.peak - path.stat().st_size) / 1e6
        result.at_most(f"{path.stem}: MB beyond the file", beyond, 500, unit="")
    return result
