"""Training steps: how soon the first is done, how long each takes, and in how much memory."""

import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import median

from measuring import (
    EXAMPLES,
    HERE,
    MGC,
    OURS,
    Bench,
    BenchmarkError,
    Command,
    Run,
    require_equal,
    script,
)
from tables import Result, duration, megabytes

JAX, JAX_BY_STEP, EAGER, COMPILED = "JAX", "JAX, a call per step", "PyTorch", "torch.compile"
PEERS = {
    JAX: ("jax_steps", "loop"),
    JAX_BY_STEP: ("jax_steps", "calls"),
    EAGER: ("torch_steps", "eager"),
    COMPILED: ("torch_steps", "compiled"),
}
AUTOCAST = {
    "PyTorch, autocast": ("torch_steps", "eager-bf16"),
    "torch.compile, autocast": ("torch_steps", "compiled-bf16"),
}
SMALL = {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch": 12}
LARGE = {"layers": 6, "heads": 6, "width": 384, "context": 256, "batch": 8}
GPT2 = {"layers": 12, "heads": 12, "width": 768, "context": 1024, "batch": 8, "vocabulary": 50304}
_ROUNDS_COMPARED = 6
"""After that, training has made much of the contestants' different rounding."""


@dataclass(frozen=True)
class Figures:
    cold: float
    cached: float
    step: float
    peak: int
    """Of the cold run or the timed one, whichever took more."""


def stage_book(bench: Bench) -> None:
    sources = (EXAMPLES / "book" / name for name in ("model.mg", "recipe.mg"))
    bench.stage(*sources, *(HERE / "programs").glob("book_*.mg"))
    bench.run(bench.mgc("book_inputs.mg"))


def book(bench: Bench) -> Result:
    stage_book(bench)
    # Rounds of unlike lengths, so that each lasts long enough to be timed from outside.
    lengths = {OURS: 4000, JAX: 500, EAGER: 100, COMPILED: 200}
    field = bench.field(JAX, EAGER, COMPILED)
    colds, warms = _starts(bench, field, "book", first=200)
    timed = bench.in_turns(
        {who: _command(bench, who, "book", 200, bench.rounds, lengths[who]) for who in field}
    )
    figures = {}
    for who, run in timed.items():
        require_equal(who, run.lines[0]["loss"], timed[OURS].lines[0]["loss"], 1e-4)
        step, peak = median(run.gaps) / lengths[who], max(colds[who].peak, run.peak)
        figures[who] = Figures(colds[who].seconds, warms[who].seconds, step, peak)

    result = _tabulate("chapter 36's step, batched, f64", "200 steps", figures)
    if JAX in figures:
        ours, jax = figures[OURS], figures[JAX]
        result.at_least("Speed of a step, against JAX", jax.step / ours.step, 8)
        result.at_most("200 steps cold, against JAX cold", ours.cold / jax.cold, 0.5)
        result.at_most("200 steps cached, against JAX cold", ours.cached / jax.cold, 0.1)
    return result


def gpt(bench: Bench) -> Result:
    result, figures = _gpt(bench, 8, **SMALL)
    if not bench.only_ours:
        ours, first = figures[OURS], min(figures[JAX].cold, figures[JAX_BY_STEP].cold)
        _against_fastest(result, figures, 1.7)
        result.at_most("First step cold, against JAX", ours.cold / first, 1)
        result.at_most("Peak memory, against PyTorch", ours.peak / figures[EAGER].peak, 0.5)
    return result


def gpt_large(bench: Bench) -> Result:
    result, figures = _gpt(bench, 1, **LARGE)
    _against_fastest(result, figures, 1.3)
    return result


def gpt_long(bench: Bench) -> Result:
    result, figures = _gpt(bench, 1, layers=2, heads=4, width=256, context=2048, batch=2)
    _against_fastest(result, figures, 1.5)
    if EAGER in figures:
        ratio = figures[OURS].peak / figures[EAGER].peak
        result.at_most("Peak memory, against PyTorch", ratio, 0.7)
    return result


def mixed(bench: Bench) -> Result:
    """Only a processor with bf16 products can gain. PyTorch runs with and without autocast."""
    result = Result("GPT step in mixed precision", ["Width", OURS, "Fastest peer"])
    for length, limit, sizes in ((8, 2.2, SMALL), (1, 1.5, LARGE)):
        stage_gpt(bench, **sizes)
        field = bench.field(*PEERS, *AUTOCAST)
        commands = {who: _command(bench, who, "gpt", 1, bench.rounds, length) for who in field}
        commands[OURS] += ["--precision", "mixed"]
        steps = {who: median(run.gaps) / length for who, run in bench.in_turns(commands).items()}
        ours, width = steps.pop(OURS), sizes["width"]
        if fastest := min(steps, key=steps.get, default=None):
            result.at_least(f"Speed at width {width} ({fastest})", steps[fastest] / ours, limit)
        result.rows.append([str(width), duration(ours), duration(steps.get(fastest, 0))])
    return result


def attention(bench: Bench) -> Result:
    run = bench.run(bench.mgc(HERE / "programs" / "attention.mg"))
    rows = [[duration(min(run.gaps)), megabytes(run.peak)]]
    result = Result("attention at 8x4096x64 with its gradient, f32", ["Time", "Peak memory"], rows)
    result.at_most("Peak memory of the process", run.peak / 1e6, 250, unit=" MB")
    return result


def window(bench: Bench) -> Result:
    run = bench.run(bench.mgc(HERE / "programs" / "window.mg", rounds=bench.rounds))
    # Each round reports three times: after drawing its queries, and after each attention.
    plain, windowed = min(run.gaps[0::3]), min(run.gaps[1::3])
    rows = [[duration(plain), duration(windowed)]]
    result = Result("attention at 8x4096x64, f32", ["Causal", "With a window of 128"], rows)
    result.at_most("Time with a window, against without", windowed / plain, 0.15)
    return result


def gpu_compile(bench: Bench) -> Result:
    """It needs Triton, but no GPU."""
    if not find_spec("triton"):
        return Result("skipped, since Triton is not installed", ["Time"])
    stage_gpt(bench, **GPT2)
    cpus = sorted(os.sched_getaffinity(0))[:2]
    shutil.rmtree(bench.folder / "caches", ignore_errors=True)
    start = time.perf_counter()
    done = subprocess.run(
        [*MGC, "ptx", "--precision", "mixed", "gpt_steps.mg"],
        capture_output=True,
        text=True,
        cwd=bench.folder,
        env=bench.variables,
        preexec_fn=lambda: os.sched_setaffinity(0, cpus),
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise BenchmarkError(f"mgc ptx ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    rows = [[duration(seconds), str(len(cpus)), str(done.stdout.count(".entry "))]]
    result = Result("compiling GPT-2 124M's step for an H100", ["Cold", "CPUs", "Kernels"], rows)
    result.at_most("Time, on two CPUs", seconds, 30, unit=" s")
    return result


def gpt_odd(bench: Bench) -> Result:
    """Sizes that nobody tunes for, to show whether the gains are general."""
    sizes = {"layers": 3, "heads": 5, "width": 180, "context": 75, "batch": 7}
    result, figures = _gpt(bench, 8, (JAX, JAX_BY_STEP, EAGER), **sizes)
    _against_fastest(result, figures, 1.3)
    return result


def stage_gpt(bench: Bench, **sizes: int) -> None:
    bench.stage(EXAMPLES / "gpt" / "model.mg", *(HERE / "programs").glob("gpt_*.mg"))
    bench.run(bench.mgc("gpt_inputs.mg", **sizes))


def _gpt(
    bench: Bench, length: int, peers: tuple[str, ...] = tuple(PEERS), **sizes: int
) -> tuple[Result, dict[str, Figures]]:
    stage_gpt(bench, **sizes)
    field = bench.field(*peers)
    colds, warms = _starts(bench, field, "gpt", first=1)
    timed = bench.in_turns(
        {who: _command(bench, who, "gpt", 1, bench.rounds, length) for who in field}
    )
    figures, losses = {}, {}
    for who, run in timed.items():
        # The later losses agree only if the gradients and the optimisers do.
        losses[who] = [line["loss"] for line in run.lines[:_ROUNDS_COMPARED]]
        require_equal(who, losses[who], losses[OURS], 1e-2)
        step, peak = median(run.gaps) / length, max(colds[who].peak, run.peak)
        figures[who] = Figures(colds[who].stamps[0], warms[who].stamps[0], step, peak)
    title = "GPT step with AdamW, f32: " + ", ".join(f"{n} {size}" for n, size in sizes.items())
    return _tabulate(title, "First step", figures), figures


def _starts(
    bench: Bench, field: list[str], model: str, first: int
) -> tuple[dict[str, Run], dict[str, Run]]:
    """Each contestant's run from an empty cache, and from the cache that this left."""
    colds, warms = {}, {}
    for who in field:
        command = _command(bench, who, model, first)
        colds[who], warms[who] = bench.best(command, cold=True), bench.best(command)
    return colds, warms


def _command(
    bench: Bench, who: str, model: str, first: int, rounds: int = 0, steps: int = 1
) -> Command:
    if who == OURS:
        return bench.mgc(f"{model}_steps.mg", first=first, rounds=rounds, steps=steps)
    return script(*(PEERS | AUTOCAST)[who], model, first, rounds, steps)


def _tabulate(title: str, start: str, figures: dict[str, Figures]) -> Result:
    rows = [
        [who, *map(duration, (its.cold, its.cached, its.step)), megabytes(its.peak)]
        for who, its in figures.items()
    ]
    return Result(title, ["", f"{start}, cold", f"{start}, cached", "Step", "Peak memory"], rows)


def _against_fastest(result: Result, figures: dict[str, Figures], limit: float) -> None:
    if peers := {who: its.step for who, its in figures.items() if who != OURS}:
        fastest = min(peers, key=peers.get)
        ratio = peers[fastest] / figures[OURS].step
        result.at_least(f"Speed of a step, against the fastest peer ({fastest})", ratio, limit)
