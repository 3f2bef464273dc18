"""`mgc sweep` on local processes."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from mountain_goat.driver import pipeline
from mountain_goat.runtime import threads
from mountain_goat.sweeps import jobs
from mountain_goat.sweeps.journal import Journal
from tests.experiments.sweeping import finish, rows_in, started, wait_until
from tests.experiments.variants import BOOK
from tests.reference import published

PROGRAM = """const width = 2
param rate = 0.5
param seed = 1
assert seed != 13, "unlucky"
report(score = 0.0)
report(score = sum(ones(width) * rate) * seed)
"""

# Each run leaves a mark. From the third on, they wait for a file.
HELD_UP = """param seed = 1
save("ran{seed}.npy", [1.0])
while seed >= 3 and not exists("go") { }
report(score = seed * seed)
"""


def table(text):
    return [line.split() for line in text.splitlines()]


def test_every_combination_with_mean_and_spread(mgc):
    status, out, err = mgc("sweep f.mg rate=0.5,2 seed=1..3 --out rows.csv", PROGRAM)
    assert (status, err) == (0, "")
    expected = [(rate, seed, 2 * rate * seed) for rate in (0.5, 2) for seed in (1, 2, 3)]
    assert [tuple(map(float, row.values())) for row in rows_in("rows.csv")] == expected
    assert table(out)[:2] == [["rate", "seed", "score"], ["0.5", "1", "1"]]
    assert table(out)[-2:] == [["0.5", "3", "2", "±", "1"], ["2", "3", "8", "±", "4"]]
    assert not Path("rows.csv.partial").exists()


def test_a_figure_keeps_one_column_and_never_hides_a_setting(mgc):
    source = """param rate = 1
param seed = 1
report(seed = seed, rate = minimum(rate, 2), loss = sqrt(rate - seed))
"""
    mgc("sweep f.mg rate=1,5 seed=1,2 --out rows.csv", source)
    assert Path("rows.csv").read_text().split() == [
        "rate,seed,reported_rate,loss",
        *("1,1,1,0.0", "1,2,1,nan", "5,1,2,2.0", f"5,2,2,{3**0.5}"),
    ]
    summary = table(mgc("sweep f.mg rate=3,5 seed=1,2", source).out)[-3:]
    assert [row[:3] for row in summary] == [
        ["rate", "runs", "reported_rate"],
        ["3", "2", "2"],
        ["5", "2", "2"],
    ]


def test_runs_that_report_nothing_are_counted(mgc):
    source = "param n = 1\nif n > 2 { report(score = n) }"
    assert mgc("sweep f.mg n=1..3", source).err == "mgc: 2 of 3 runs reported nothing\n"


@pytest.mark.parametrize("command", ["sweep f.mg n=1,2 --out", "run f.mg --metrics"])
def test_an_output_never_replaces_the_programs_data(mgc, command):
    Path("data.csv").write_text("1,2\n")
    status, _, err = mgc(f"{command} data.csv", 'param n = 1\nreport(m = sum(load("./data.csv")))')
    assert (status, Path("data.csv").read_text()) == (2, "1,2\n")
    assert "which the program reads" in err


def test_the_spread_over_another_setting(mgc):
    out = mgc("sweep f.mg rate=1,2,3 seed=1,2 --over rate", PROGRAM).out
    assert table(out)[-2:] == [["1", "3", "4", "±", "2"], ["2", "3", "8", "±", "4"]]


def test_it_compiles_once_for_each_set_of_consts(mgc, monkeypatch, tmp_path):
    def generate(*arguments, real=pipeline.generate):
        with open("compiled", "a") as file:
            file.write("x")
        return real(*arguments)

    monkeypatch.setenv("MGC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(pipeline, "generate", generate)  # Forked workers inherit it.
    monkeypatch.setattr(threads, "available", lambda: 3)
    assert mgc("sweep f.mg seed=1..4 width=1..3 rate=1,2", PROGRAM).status == 0
    assert Path("compiled").read_text() == "xxx"


def test_a_failed_run_is_a_row_that_says_why(mgc):
    status, out, err = mgc("sweep f.mg width=-1,2 seed=12..14 --out rows.csv", PROGRAM)
    assert (status, err) == (0, "mgc: 4 of 6 runs failed\n")
    errors = [row["error"] for row in rows_in("rows.csv")]
    assert all(error.startswith("f.mg:6: ") and "negative" in error for error in errors[:3])
    assert errors[3] == errors[5] == ""
    assert errors[4].startswith("f.mg:4: ") and errors[4].endswith("unlucky")
    assert table(out)[-1] == ["2", "2", "13", "±", "1.4"]


def test_a_sweep_fails_if_all_its_runs_do(mgc):
    assert mgc("sweep f.mg seed=13 rate=1,2 --plot none.png", PROGRAM).status == 3


def test_a_run_that_kills_its_process_costs_no_other_row(mgc, monkeypatch):
    def compile_program(source, options, real=jobs.compile_program):
        if options.settings["seed"] == "3":
            os._exit(1)
        time.sleep(0.1)
        return real(source, options)

    monkeypatch.setattr(jobs, "compile_program", compile_program)
    monkeypatch.setattr(threads, "available", lambda: 2)
    assert mgc("sweep f.mg seed=1..5 --out rows.csv", PROGRAM).status == 0
    assert ["died" in row["error"] for row in rows_in("rows.csv")] == [0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("sede=1,2", "did you mean 'seed'"),
        ("seed=1,x,3", "must be a whole number"),
        ("seed=3..1", "runs backwards"),
        ("seed=1 seed=2", "given twice"),
        ("seed=1..999999999999", "limit"),
        ("seed=1,2 --over rate", "is not swept"),
        ("seed=1,2 --out rows.xlsx", ".csv"),
    ],
)
def test_a_mistyped_command_runs_nothing(mgc, words, complaint):
    status, out, err = mgc(f"sweep f.mg {words}", PROGRAM)
    assert (status, out) == (2, "")
    assert complaint in err


def test_text_is_kept_as_typed_but_never_as_a_formula(mgc):
    source = 'param label = "a"\nreport(echo = "{label}!", below = -1.5)'
    assert mgc("sweep f.mg label==1+1,@x,-y,0130,1e3 --out rows.csv", source).status == 0
    labels = ["'=1+1", "'@x", "'-y", "0130", "1e3"]
    assert rows_in("rows.csv") == [{"label": x, "echo": f"{x}!", "below": "-1.5"} for x in labels]


def test_the_plot_names_its_figures_and_lines(mgc):
    assert mgc("sweep f.mg rate=1,2,inf,nan width=1,2 seed=1,2 --plot p.svg", PROGRAM).status == 0
    drawing = Path("p.svg").read_text(encoding="utf-8")
    assert all(text in drawing for text in ("score (mean ± sd over seed)", "rate", "width=2"))


def test_progress_is_shown_on_a_terminal(mgc, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert " 1/4 " in mgc("sweep f.mg seed=1..4", PROGRAM).err


@pytest.mark.parametrize("edited", [False, True])
def test_an_interrupted_sweep_keeps_its_rows_and_resumes(mgc, edited):
    Path("f.mg").write_text(HELD_UP)
    line, journal = "sweep f.mg seed=1..4 --out rows.csv", Path("rows.csv.partial")
    with started(f"mountain_goat {line}") as sweep:
        wait_until(lambda: journal.exists() and journal.read_text().count("score") == 2)
        os.killpg(sweep.pid, signal.SIGINT)
        status, _, err = finish(sweep)  # Which also waits for every worker to have gone.
    assert status == 130
    assert "2 of 4 runs" in err and "Traceback" not in err
    assert [row["score"] for row in rows_in("rows.csv")] == ["1", "4"]

    Path("go").touch()
    Path("ran1.npy").unlink()
    status, _, err = mgc(line, HELD_UP + "# Edited." * edited)
    assert status == 0
    assert ("resuming" in err, Path("ran1.npy").exists()) == (not edited, edited)
    assert [row["score"] for row in rows_in("rows.csv")] == ["1", "4", "9", "16"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_sweep(ending):
    Path("f.mg").write_text(HELD_UP)
    journal = Path("rows.csv.partial")
    with started("mountain_goat sweep f.mg seed=1..4 --out rows.csv") as sweep:
        wait_until(lambda: journal.exists() and journal.read_text().count("score") == 2)
        sweep.send_signal(ending)
        assert finish(sweep)[0] == -ending  # A worker that lived would hold the pipes open.


def test_resuming_repeats_the_runs_whose_data_changed(mgc, monkeypatch):
    monkeypatch.setattr(Journal, "discard", lambda _: None)
    source = 'param n = 1\nlet x: tensor[2] = load("d{n}.csv")\nreport(y = sum(x))'
    for name in ("d1.csv", "d2.csv"):
        Path(name).write_text("1,2")
    assert mgc("sweep f.mg n=1,2 --out rows.csv", source).status == 0
    Path("d1.csv").write_text("1,2")
    Path("d2.csv").write_text("3,4")
    assert "with 1 of 2 runs done" in mgc("sweep f.mg n=1,2 --out rows.csv").err
    assert [float(row["y"]) for row in rows_in("rows.csv")] == [3, 7]


def test_runs_do_not_share_a_checkpoint(mgc):
    source = """param seed = 1
param out = "c.npy"
var x = seed
if exists(out) { x = load(out) } else { save(out, x) }
report(x = x)"""
    assert mgc("sweep f.mg seed=1..3 --out rows.csv", source).status == 0
    first, *rest = rows_in("rows.csv")
    assert first["x"] == "1" and all("another run saves c.npy" in row["error"] for row in rest)
    assert mgc("sweep f.mg seed=1..3 out=c{seed}.npy --out rows.csv").status == 0
    assert [row["x"] for row in rows_in("rows.csv")] == ["1", "2", "3"]


def test_the_books_24_cells(mgc):
    grid = "training_size=16,32 rate=0.25,0.5,1 seed=1..4"
    assert mgc(f"sweep {BOOK / 'train.mg'} {grid} --out rows.csv").status == 0
    found = {
        (int(row["training_size"]), float(row["rate"]), int(row["seed"])): (
            float(f"{float(row['loss']):.3g}"),
            int(row["unseen_correct"]),
        )
        for row in rows_in("rows.csv")
    }
    assert len(found) == 24
    assert {cell: found[cell] for cell in published.STABLE_SWEEP} == published.STABLE_SWEEP
