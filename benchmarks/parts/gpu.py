"""The races that run_gpu.py holds: who runs what, and how the results are judged."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from measuring import EXAMPLES, HERE, OURS, Command, script, settings_of
from tables import Result, duration

from parts.steps import EAGER, GPT2, LARGE, SMALL

PROGRAMS = HERE / "programs"
STYLES = {
    "torch.compile, whole step captured": "captured",
    "torch.compile, reduce-overhead": "reduce-overhead",
    EAGER: "eager",
}
MODELS = {
    "124m": GPT2,
    "384": LARGE | {"batch": 64, "vocabulary": 65},
    "128": SMALL | {"vocabulary": 65},
}
TINY = {"layers": 1, "heads": 2, "width": 32, "context": 32, "batch": 1, "vocabulary": 48}
LLAMA = {"layers": 16, "width": 2048, "inner": 8192, "heads": 32, "kv_heads": 8}
LLAMA |= {"vocabulary": 128256, "context": 1024}
TINY_LLAMA = {"layers": 1, "width": 64, "inner": 96, "heads": 2, "kv_heads": 1}
TINY_LLAMA |= {"vocabulary": 40, "context": 80}
CPU_LOSS = 1.895
"""Where examples/gpt/train.mg ends on Tiny Shakespeare on a CPU."""
_CHECKED = 6
"""The first steps' losses are compared. That takes in three replays of a captured step."""

Lines = list[dict[str, Any]]
Settings = dict[str, object]


class Heat(NamedTuple):
    """What a contestant printed while getting ready, and while it had the GPU to itself."""

    early: Lines
    timed: Lines


class Verdict(NamedTuple):
    result: Result
    disagreements: list[str]


@dataclass(frozen=True)
class Race:
    judge: Callable[[dict[str, Heat]], Verdict]
    program: Path
    settings: Settings
    brief: Settings
    """Changes to the settings, for a short run that fills the cache."""
    peers: dict[str, Command] = field(default_factory=dict)
    precision: str = "mixed"
    modules: tuple[Path, ...] = ()
    inputs: tuple[Path, Settings] | None = None
    """A program for the CPU, which saves what all start from."""


def races(rehearsing: bool, text: Path | None) -> dict[str, Race]:
    """The most important come first. A round lasts some 20 to 200 ms on an H100."""
    models = dict.fromkeys(MODELS, TINY) if rehearsing else MODELS
    rounds = 1 if rehearsing else 7

    def count(usual: int) -> int:
        return 1 if rehearsing else usual

    found = {
        f"gpt-{name}": _gpt(models[name], rounds, count(steps), limit)
        for name, steps, limit in (("124m", 5, 1.1), ("384", 20, 1.3), ("128", 100, 2))
    }
    found["llama"] = _llama(TINY_LLAMA if rehearsing else LLAMA, rounds, count(128))
    if text:
        found["train"] = _train(text, rehearsing)
    found["book"] = _book(rounds, count(200))
    for name, sizes in models.items():
        rows, copies = sizes["batch"] * sizes["context"], 2 if rehearsing else 8
        settings = {"rows": rows, "width": sizes["width"], "vocabulary": sizes["vocabulary"]}
        settings |= {"copies": copies, "rounds": rounds, "work": count(10**13)}
        found[f"products-{name}"] = _kernels("products", settings, {"work": 0}, 0.9)
    for name, sizes in models.items():
        settings = {each: sizes[each] for each in ("batch", "heads", "context")}
        settings |= {"part": sizes["width"] // sizes["heads"]}
        settings |= {"rounds": rounds, "trips": count(600 if name == "128" else 60)}
        found[f"attention-{name}"] = _kernels("attention", settings, {"trips": 1}, 0.8)
    return found


def _listed(settings: Settings) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())


def _gaps(lines: Lines) -> list[float]:
    return [later["stamp"] - earlier["stamp"] for earlier, later in pairwise(lines)]


# Training steps


def _gpt(sizes: Settings, rounds: int, steps: int, limit: float) -> Race:
    judge = partial(_judge_steps, f"GPT step with AdamW, bf16: {_listed(sizes)}", limit, 1e-2)
    modules, inputs = (EXAMPLES / "gpt" / "model.mg",), (PROGRAMS / "gpt_inputs.mg", sizes)
    return _steps("gpt", judge, rounds, steps, modules=modules, inputs=inputs)


def _book(rounds: int, steps: int) -> Race:
    judge = partial(_judge_steps, "chapter 36's step, batched, f64", 5, 1e-4)
    modules = tuple(EXAMPLES / "book" / name for name in ("model.mg", "recipe.mg"))
    inputs = PROGRAMS / "book_inputs.mg", {}
    return _steps("book", judge, rounds, steps, precision="f64", modules=modules, inputs=inputs)


def _steps(model: str, judge: Callable, rounds: int, steps: int, **rest: Any) -> Race:
    return Race(
        partial(judge, steps),
        PROGRAMS / f"{model}_steps.mg",
        {"first": 1, "rounds": rounds, "steps": steps},
        {"rounds": _CHECKED - 1, "steps": 1},
        {
            who: script("torch_gpu_steps", style, model, _CHECKED, rounds, steps)
            for who, style in STYLES.items()
        },
        **rest,
    )


def _judge_steps(
    title: str, limit: float, tolerance: float, steps: int, heats: dict[str, Heat]
) -> Verdict:
    result, disagreements = Result(title, ["", "Step", "First loss", f"Loss {_CHECKED}"]), []
    seconds = {who: median(_gaps(heat.timed)) / steps for who, heat in heats.items()}
    losses = {who: [float(line["loss"]) for line in heat.early] for who, heat in heats.items()}
    for who, its in losses.items():
        result.rows.append([who, duration(seconds[who]), f"{its[0]:.4f}", f"{its[-1]:.4f}"])
        ours = losses.get(OURS, its)
        if not all(abs(a - b) <= tolerance * abs(b) for a, b in zip(its, ours, strict=True)):
            disagreements.append(f"{who} gave the losses {its}, but {OURS} gave {ours}")
    if (mine := seconds.pop(OURS, None)) and seconds:
        fastest = min(seconds, key=seconds.get)
        result.at_least(f"Speed of a step, against {fastest}", seconds[fastest] / mine, limit)
    return Verdict(result, disagreements)


# Generating text


def _llama(sizes: dict[str, int], rounds: int, steps: int) -> Race:
    settings = {**sizes, "checked": _CHECKED, "rounds": rounds, "steps": steps}
    peers = {
        who: script("torch_gpu_llama", style, *settings_of(settings))
        for who, style in STYLES.items()
        if who != EAGER
    }
    judge = partial(_judge_tokens, sizes, rounds, steps)
    return Race(judge, PROGRAMS / "gpu_llama.mg", settings, {"rounds": 0}, peers, "f32")


def _judge_tokens(
    sizes: dict[str, int], rounds: int, steps: int, heats: dict[str, Heat]
) -> Verdict:
    """A token's bytes are those of the matrices alone. The peers report the memory's peak."""
    width, heads = sizes["width"], sizes["heads"]
    layer = 2 * width + 2 * width // heads * sizes["kv_heads"] + 3 * sizes["inner"]
    weights = width * (sizes["layers"] * layer + sizes["vocabulary"])
    result = Result(f"one sequence of a Llama: {_listed(sizes)}", ["", "Weights", "Token", "GB/s"])
    seconds, scores, disagreements = {}, {}, []
    for who, heat in heats.items():
        for format, each in (("bf16", 2), ("q4_0", 18 / 32)):
            early, timed = ([x for x in lines if x["format"] == format] for lines in heat)
            if timed:
                seconds[who, format] = token = median(_gaps(timed[-rounds - 1 :])) / steps
                scores[who, format] = [(float(x["spread"]), float(x["first"])) for x in early]
                result.rows.append(
                    [who, format, duration(token), f"{weights * each / token / 1e9:.0f}"]
                )
    if OURS not in heats:
        return Verdict(result, [])
    ours, expected = seconds.pop((OURS, "bf16")), scores[OURS, "bf16"]
    for (who, format), its in scores.items():
        compared = 2 if format == "bf16" else 1  # Other weights give other scores, of like spread.
        pairs = zip(its, expected, strict=True)
        if not all(abs(a[i] - b[i]) <= 0.1 * b[0] for a, b in pairs for i in range(compared)):
            disagreements.append(f"{who} gave {its} in {format}, but {OURS} gave {expected}")
    result.at_least("Speed in Q4_0, against our bf16", ours / seconds.pop((OURS, "q4_0")), 1.5)
    if seconds:
        who, _ = fastest = min(seconds, key=seconds.get)
        result.at_least(f"Speed in bf16, against {who}", seconds[fastest] / ours, 1.5)
        share = 100 * 2 * weights / ours / heats[who].timed[0]["bandwidth"]
        result.at_least("Share of the memory's peak bandwidth, in bf16", share, 65, unit="%")
    return Verdict(result, disagreements)


# Single kernels


def _kernels(suite: str, settings: Settings, brief: Settings, limit: float) -> Race:
    sizes = {n: x for n, x in settings.items() if n not in ("copies", "rounds", *brief)}
    peer = script("torch_gpu_kernels", suite, *settings_of(settings))
    judge = partial(_judge_kernels, f"{suite} in bf16: {_listed(sizes)}", limit)
    program, modules = PROGRAMS / f"gpu_{suite}.mg", (PROGRAMS / "gpu_operands.mg",)
    return Race(judge, program, settings, brief | {"rounds": 0}, {EAGER: peer}, modules=modules)


def _judge_kernels(title: str, limit: float, heats: dict[str, Heat]) -> Verdict:
    cases: dict[str, dict[str, Lines]] = defaultdict(lambda: defaultdict(list))
    result, disagreements = Result(title, ["", OURS, "Peer", "Its time", "Speed"]), []
    for who, heat in heats.items():
        for line in heat.timed:
            if "unable" in line:
                result.rows.append(["", "", line["unable"], f"cannot: {line['why']}", ""])
            else:
                cases[line["case"]][line.get("way", who)].append(line)
    times = {}
    for case, ways in cases.items():
        # The last line has the fingerprint, and those before it end the rounds.
        seconds = {way: median(_gaps(its[:-1])) / its[0]["runs"] for way, its in ways.items()}
        ours = seconds.pop(OURS, None)
        for way, theirs in seconds.items():
            speed = f"{theirs / ours:.2f}" if ours else ""
            result.rows.append([case, duration(ours) if ours else "", way, duration(theirs), speed])
            if ours and (difference := _difference(ways[way][-1], ways[OURS][-1])):
                disagreements.append(f"{case}: {way} gave {difference}")
        if ours and seconds:
            times[case] = min(seconds.values()), ours
        elif ours:
            result.rows.append([case, duration(ours), "", "", ""])
    if times:
        theirs, ours = map(sum, zip(*times.values()))
        result.at_least("Speed in all, against the fastest peer", theirs / ours, limit)
    if len(times) > 1:
        ratio, worst = min((theirs / ours, case) for case, (theirs, ours) in times.items())
        result.at_least(f"Speed at worst ({worst})", ratio, limit)
    return Verdict(result, disagreements)


def _difference(theirs: dict[str, Any], ours: dict[str, Any]) -> str | None:
    for name, tolerance in (("scale", 0.01 * float(theirs["scale"])), ("probe", 0.05)):
        if not abs(float(theirs[name]) - float(ours[name])) <= tolerance:
            return f"a {name} of {theirs[name]}, but {OURS} gave {ours[name]}"
    return None


# A whole training run


def _train(text: Path, rehearsing: bool) -> Race:
    settings: Settings = {"data": text, "checkpoint": "timed.safetensors"}
    if rehearsing:
        settings |= {name: size for name, size in TINY.items() if name != "vocabulary"}
        settings |= {"steps": 2, "report_every": 1, "validation_batches": 1}
    brief = {"until": 1, "checkpoint": "brief.safetensors"}
    program, model = (EXAMPLES / "gpt" / name for name in ("train.mg", "model.mg"))
    return Race(_judge_training, program, settings, brief, modules=(model,))


def _judge_training(heats: dict[str, Heat]) -> Verdict:
    lines = heats[OURS].timed
    loss, steps = float(lines[-1]["validation_loss"]), lines[-1]["step"] - lines[0]["step"]
    rows = [[duration(sum(_gaps(lines)) / steps), f"{loss:.3f}", f"{CPU_LOSS:.3f}"]]
    header = ["Step, with validation and saving", "Validation loss", "The CPU's"]
    result = Result("examples/gpt/train.mg on Tiny Shakespeare", header, rows)
    result.at_most("Validation loss, off the CPU's", abs(loss - CPU_LOSS), 0.02, unit="")
    return Verdict(result, [])
