"""Why does IR Forge's two-block transformer generalise worse than its one-block one?

Runs the sweeps of study.md, and writes that page's tables and figures.
"""

import argparse
import csv
import hashlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent
PAGE = HERE / "study.md"

Settings = Mapping[str, float]
Runs = dict[str, np.ndarray]
"""Each column of a sweep."""

OWN_SPLIT = 0
CHAPTER_35 = {"blocks": 1, "heads": 1, "head_width": 8, "rate": 1.0}
CHAPTER_36 = {
    "blocks": 2,
    "heads": 2,
    "head_width": 4,
    "rate": 0.5,
    "training_size": 16,
    "split": 5,
    "decay": 0,
    "scale": 0.3,
    "steps": 200,
}
CHANGES = {
    "blocks": (1, 3),
    "heads": (1, 4),
    "head_width": (2, 8),
    "rate": (0.1, 0.25, 1.0),
    "training_size": (8, 24, 32, 48),
    "split": (1, 2, 3, 4, OWN_SPLIT),
    "decay": (0.001, 0.01, 0.03),
    "scale": (0.03, 0.1, 0.6),
    "steps": (100, 500, 2000),
}
STABLE_CELLS = {(16, 0.25): (1, 2, 3, 4), (16, 0.5): (1, 3), (32, 0.5): (1, 3, 4)}
"""For each training size and rate, the seeds whose published runs survive a nudge."""

RESAMPLES = 10_000
SOLVED = 0.95
"""The share of unseen predictions at which a run counts as having found the rule."""
MOVED = 0.01
"""The change in held-out loss at which a nudged run counts as having gone its own way."""


def mgc(*arguments: str | Path) -> str:
    command = [sys.executable, "-m", "mountain_goat", *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"study.py: failed: mgc {' '.join(command[3:])}")
    return result.stdout


class Lab:
    """Runs sweeps, and keeps their rows in a folder so that none is run twice."""

    def __init__(self, folder: Path, seeds: int) -> None:
        self.folder, self.seeds = folder, f"1..{seeds}"
        sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.mg")))
        self.version = hashlib.sha256(sources).hexdigest()[:8]

    def sweep(self, program: str, **axes: object) -> Runs:
        settings = [f"{name}={values}" for name, values in axes.items()]
        path = self.folder / f"{' '.join([program, *settings, self.version])}.csv"
        if not path.exists():
            print("mgc sweep", program, *settings, file=sys.stderr)
            unfinished = self.folder / "unfinished.csv"  # An interrupted sweep writes rows too.
            mgc("sweep", HERE / program, *settings, "--out", unfinished)
            if "error" in read_rows(unfinished)[0]:
                sys.exit("study.py: some of those runs failed; run that sweep to see why")
            unfinished.replace(path)
        rows = read_rows(path)
        return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}

    def trained(self, changes: Settings) -> Runs:
        """One run for each seed, with these changes to chapter 36's setting."""
        differing = {name: changes[name] for name in CHAPTER_36 if name in changes}
        differing = {name: x for name, x in differing.items() if x != CHAPTER_36[name]}
        return self.sweep("study.mg", **differing, seed=self.seeds)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def listed(values: Iterable[float]) -> str:
    return ",".join(map(str, values))


class Estimate(NamedTuple):
    """A mean of fractions and its 95% interval, as percentages."""

    mean: float
    low: float
    high: float

    def __format__(self, sign: str) -> str:
        return "{:{s}.1f} ({:{s}.1f}, {:{s}.1f})".format(*self, s=sign)


def estimate(by_seed: np.ndarray) -> Estimate:
    """A percentile bootstrap over seeds, since scores pile up at 100% and are far from normal."""
    means = np.random.default_rng(0).choice(by_seed, (RESAMPLES, len(by_seed))).mean(axis=1)
    return Estimate(100 * by_seed.mean(), *100 * np.quantile(means, (0.025, 0.975)))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def sensitivity(lab: Lab) -> dict[int, tuple[float, ...]]:
    runs = lab.sweep("sensitivity.mg", steps=listed(range(0, 201, 25)))
    names = ("loss", "nudged_loss", "held_out_loss", "nudged_held_out_loss")
    return {int(step): tuple(runs[n][i] for n in names) for i, step in enumerate(runs["steps"])}


def stable_cells(lab: Lab) -> dict[tuple[int, float, int], tuple[float, int]]:
    cells = {}
    for (size, rate), seeds in STABLE_CELLS.items():
        runs = lab.sweep("train.mg", training_size=size, rate=rate, seed=listed(seeds))
        for seed, loss, right in zip(seeds, runs["loss"], runs["unseen_correct"]):
            cells[size, rate, seed] = (loss, int(right))
    return cells


def attention() -> tuple[list[int], np.ndarray]:
    """The first training sequence of the book's run, and [block, head, from, to] over it."""
    printed = json.loads(mgc("run", HERE / "sensitivity.mg", "--format", "json").splitlines()[0])
    return printed["tokens"], np.array(printed["patterns"])


def shares(scores: Mapping[frozenset[str], np.ndarray]) -> dict[str, np.ndarray]:
    """Shapley values: each change's gain, averaged over every order of making the changes.

    `scores` has an entry for each set of changes. The shares add up to the gain from them all.
    """
    names = sorted(max(scores, key=len))
    gains: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for order in itertools.permutations(names):
        for i, name in enumerate(order):
            gains[name].append(scores[frozenset(order[: i + 1])] - scores[frozenset(order[:i])])
    return {name: np.mean(each, axis=0) for name, each in gains.items()}


def sensitivity_table(lab: Lab) -> str:
    rows = ((step, *(f"{x:.6f}" for x in row)) for step, row in sensitivity(lab).items())
    return table(("Step", "Training loss", "Nudged", "Held-out loss", "Nudged"), rows)


def stable_table(lab: Lab) -> str:
    cells = {key: f"{loss:.3g}, {right}" for key, (loss, right) in stable_cells(lab).items()}
    seeds = range(1, 5)
    rows = ((*key, *(cells.get((*key, s), "chaotic") for s in seeds)) for key in STABLE_CELLS)
    return table(("Sequences", "Rate", *(f"Seed {seed}" for seed in seeds)), rows)


def models_table(lab: Lab) -> str:
    rows = []
    models = {"Chapter 36": (2, 0.5), "Chapter 35": (1, 1.0), "Chapter 35 at rate 0.5": (1, 0.5)}
    for name, (blocks, rate) in models.items():
        runs = lab.sweep("train.mg", blocks=blocks, heads=blocks, rate=rate, seed=lab.seeds)
        ours = lab.trained(CHAPTER_35 | {"rate": rate} if blocks == 1 else {})
        rows.append(
            (
                name,
                f"{estimate(ours['unseen'])}",
                f"{estimate(ours['unseen'] >= SOLVED)}",
                f"{estimate(ours['two_back'])}",
                f"{100 * runs['unseen_correct'].mean() / 192:.1f}",
            )
        )
    header = ("Unseen, %", f"Runs at {SOLVED:.0%} or more, %", "Attention two back, %")
    return table(("Model", *header, "Unseen with the book's stream, %"), rows)


def chaos_table(lab: Lab) -> str:
    rows = []
    for rate in (0.25, 0.5, 1.0):
        runs = lab.sweep("sensitivity.mg", rate=rate, seed=lab.seeds)
        moved = ~(abs(runs["held_out_loss"] - runs["nudged_held_out_loss"]) <= MOVED)
        rows.append((rate, f"{moved.sum()} of {len(moved)}"))
    rates, counts = zip(*rows)
    return table(("Rate", *map(str, rates)), [(f"Held-out loss moves by over {MOVED}", *counts)])


def gap_table(lab: Lab) -> str:
    columns = []
    for split in (CHAPTER_36["split"], OWN_SPLIT):
        scores = {
            frozenset(names): lab.trained({"split": split} | {n: CHAPTER_35[n] for n in names})
            for count in range(len(CHAPTER_35) + 1)
            for names in itertools.combinations(CHAPTER_35, count)
        }
        parts = shares({names: runs["unseen"] for names, runs in scores.items()})
        gains = [*(parts[name] for name in CHAPTER_35), sum(parts.values())]
        columns.append([f"{estimate(gain):+}" for gain in gains])
    labels = [f"`{name}` {CHAPTER_36[name]} to {value}" for name, value in CHAPTER_35.items()]
    header = ("Share of the gap, points", "The book's split", "A split for each seed")
    return table(header, zip([*labels, "All four"], *columns))


def label(name: str, value: float) -> str:
    return "own" if (name, value) == ("split", OWN_SPLIT) else f"{value:g}"


def changes_table(lab: Lab) -> str:
    base = lab.trained({})["unseen"]
    rows = []
    for name, values in CHANGES.items():
        for value in values:
            runs = lab.trained({name: value})
            rows.append(
                (
                    f"`{name}` ({CHAPTER_36[name]})" if value == values[0] else "",
                    label(name, value),
                    f"{100 * runs['fitted'].mean():.1f}",
                    f"{100 * runs['unseen'].mean():.1f}",
                    f"{estimate(runs['unseen'] - base):+}",
                )
            )
    header = ("Setting (chapter 36's)", "Value", "Training, %", "Unseen, %", "Change, points")
    return table(header, rows)


def small_table(lab: Lab) -> str:
    rows = []
    for size, steps in itertools.product((32, 100), (200, 2000)):
        runs = lab.sweep("study_small.mg", training_size=size, steps=steps, seed=lab.seeds)
        solved = runs["unseen"] >= SOLVED
        figures = (f"{estimate(runs[name])}" for name in ("fitted", "unseen"))
        rows.append((size, steps, *figures, f"{solved.sum()} of {len(solved)}"))
    header = ("Sequences", "Steps", "Training, %", "Unseen, %", f"Runs at {SOLVED:.0%} or more")
    return table(header, rows)


TABLES = {
    "models": models_table,
    "gap": gap_table,
    "changes": changes_table,
    "small": small_table,
    "sensitivity": sensitivity_table,
    "chaos": chaos_table,
    "stable": stable_table,
}


def draw_changes(lab: Lab, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 7), layout="constrained")
    jitter = np.random.default_rng(0)
    marks = (("chapter 36", {}, "tab:gray"), ("chapter 35", CHAPTER_35, "tab:orange"))
    for axes, (name, others) in zip(figure.subplots(3, 3, sharey=True).flat, CHANGES.items()):
        values = sorted((CHAPTER_36[name], *others))
        for text, changes, colour in marks:
            band = estimate(lab.trained(changes)["unseen"])
            axes.axhspan(band.low, band.high, color=colour, alpha=0.35, linewidth=0, label=text)
        for x, value in enumerate(values):
            scores = lab.trained({name: value})["unseen"]
            across = x + jitter.uniform(-0.25, 0.25, len(scores))
            axes.plot(across, 100 * scores, ".", markersize=2, alpha=0.4, label="one seed", c="C0")
            mean, low, high = estimate(scores)
            bars = [[mean - low], [high - mean]]
            axes.errorbar(x, mean, bars, fmt="k_", capsize=4, label="mean and 95% interval")
        axes.set_xticks(range(len(values)), [label(name, value) for value in values])
        axes.set_xlabel(name)
        axes.spines[["top", "right"]].set_visible(False)
    handles, texts = axes.get_legend_handles_labels()
    legend = dict(zip(texts, handles))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    figure.supylabel("Right predictions on unseen sequences, %")
    figure.savefig(path, dpi=90)


def draw_attention(path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    tokens, patterns = attention()
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, 4, sharey=True)
    places = range(len(tokens))
    for axes, (block, head) in zip(panels, np.ndindex(patterns.shape[:2])):
        visible = np.where(np.tri(len(tokens)), patterns[block, head], np.nan)
        image = axes.imshow(visible, cmap="Blues", vmin=0, vmax=1)
        for row in range(2, 6):
            axes.add_patch(Rectangle((row - 2.5, row - 0.5), 1, 1, fill=False, color="tab:red"))
        axes.set(title=f"Block {block + 1}, head {head + 1}", xticks=places, yticks=places)
        axes.set_xlabel("attends to position")
    panels[0].set_ylabel("position")
    figure.colorbar(image, ax=panels, shrink=0.75)
    figure.suptitle(f"Attention over the tokens {' '.join(map(str, tokens))}")
    figure.savefig(path, dpi=90)


def with_tables(page: str, tables: Mapping[str, str]) -> str:
    """The page with each table put under its `<!-- table: NAME -->`, in place of the old one."""
    marked = re.compile(r"^(<!-- table: (\w+) -->\n)(?:\n(?:\|.*\n)+)?", re.MULTILINE)
    return marked.sub(lambda match: f"{match[1]}\n{tables[match[2]]}", page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="runs of each setting (default 200)")
    parser.add_argument("--out", type=Path, default=PAGE.parent, help="another folder to write in")
    parser.add_argument("--rows", type=Path, help="keep every run here as CSV, and reuse them")
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error("an interval needs --seeds of at least 2")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        parser.error("the figures need matplotlib, which the plot extra installs")

    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(arguments.rows or Path(scratch), arguments.seeds)
        for folder in (lab.folder, arguments.out):
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                parser.error(f"cannot make the folder {folder}: {error.strerror}")
        tables = {}
        for name, make in TABLES.items():
            tables[name] = make(lab)
            print(tables[name], flush=True)
        draw_changes(lab, arguments.out / "study-changes.png")
    draw_attention(arguments.out / "study-attention.png")
    page = with_tables(PAGE.read_text(encoding="utf-8"), tables)
    (arguments.out / PAGE.name).write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
