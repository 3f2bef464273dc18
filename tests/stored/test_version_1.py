"""Files that version 1 wrote, as version1/make.sh tells, still open."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mountain_goat
from tests.shipping.shipped import EXAMPLES, mgc, start, succeed

STORED = Path(__file__).parent / "version1"
REALS = [[0.1, -2.5, 1e-30], [1 / 3, 3e30, -0.0]]
INTS = [[1, -2, 3], [0, 255, -70000]]
BOOLS = [[True, False, True], [True, True, False]]
TINY_GPT = ("layers=1", "heads=2", "width=4", "context=8", "batch=4", "validation_batches=1")
MGC = (sys.executable, "-c", "from mountain_goat.cli.main import main; main()")
SWEEP = ("sweep", "swept.mg", "seed=1..3", "--out", "rows.csv")
ROWS = "seed,score,even\n1,1.5,false\n2,3.0,true\n3,4.5,false\n"
COMPILER = bytes.fromhex("3fa2d77def476239e18c6372097c3fb1634d8a1b3ccbc5f45a920ca1f5bb2297")

precisions = pytest.mark.parametrize("precision", ["f32", "f64"])


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def printed(text, *flags):
    Path("program.mg").write_text(text)
    return json.loads(succeed(mgc("run", "program.mg", "--format=json", *flags)))


def reals_in(precision):
    return np.array(REALS, {"f32": np.float32, "f64": np.float64}[precision]).tolist()


def runs_made():
    return sorted(int(path.stem.removeprefix("ran")) for path in Path().glob("ran*.npy"))


@precisions
def test_tensors(precision):
    reals = reals_in(precision)
    expected = {f"reals.{suffix}": reals for suffix in ("safetensors", "npz", "npy", "csv")}
    expected |= {"ints.npy": INTS, "bools.npy": BOOLS}
    # A .csv file records no types.
    expected |= {"ints.csv": np.double(INTS).tolist(), "bools.csv": np.double(BOOLS).tolist()}
    loads = ", ".join(f'load("{precision}/{name}")' for name in expected)
    found = printed(f"print ({loads})", "--precision", precision)
    # As text, which tells 0.0 from -0.0, and 1 from 1.0 and from True.
    assert repr(dict(zip(expected, found))) == repr(expected)


@precisions
@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_trees(precision, suffix):
    found = printed(f'print load("{precision}/tree.{suffix}")', "--precision", precision)
    layers = [INTS, {"mask": BOOLS, "rate": 0.25}]
    expected = {"reals": reals_in(precision), "layers": layers, "step": 9007199254740993}
    assert json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True)


def test_metrics_load():
    assert printed('print load("losses.csv")') == [[1, 0.5], [2, 1 / 3]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "metrics.csv",
            'step,loss,best,note\r\n1,0.5,,\r\n2,0.3333333333333333,,\r\n3,,true,"a, ""b"""\r\n',
        ),
        (
            "metrics.jsonl",
            '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.3333333333333333}\n'
            '{"step": 3, "best": true, "note": "a, \\"b\\""}\n',
        ),
    ],
    ids=["csv", "jsonl"],
)
def test_metrics_that_only_other_tools_read_are_written_as_they_were(name, text):
    succeed(mgc("run", "reporting.mg", "--metrics", f"new-{name}"))
    assert Path(f"new-{name}").read_bytes() == Path(name).read_bytes() == text.encode()


def test_the_gpt_resumes_training():
    words = (*TINY_GPT, "steps=60", "warmup=5", "rate=0.05", "--format=json")
    output = succeed(mgc("run", EXAMPLES / "gpt" / "train.mg", *words))
    assert list(map(json.loads, output.splitlines())) == [
        "resuming from gpt.safetensors after step 50",
        pytest.approx({"step": 60, "loss": 1.866641, "validation_loss": 1.799654}, rel=1e-4),
    ]


def test_the_gpt_samples():
    words = ("prompt=to", "length=24", "top_k=6")
    assert (
        succeed(mgc("run", EXAMPLES / "gpt" / "sample.mg", *words))
        == b"totb t   o t oeeoebo ooot \n"
    )


def test_a_sweep_resumes():
    succeed(mgc(*SWEEP))
    assert (runs_made(), Path("rows.csv").read_text()) == ([3], ROWS)


@pytest.mark.parametrize("edited", ["swept.mg", "scaling.mg"])
def test_a_sweep_of_an_edited_program_starts_again(edited):
    Path(edited).write_text(Path(edited).read_text() + "# Edited.\n")
    succeed(mgc(*SWEEP))
    assert (runs_made(), Path("rows.csv").read_text()) == ([1, 2, 3], ROWS)


def version_1_key(*parts):
    encoded = [str(part).encode() for part in parts]
    return hashlib.sha256(COMPILER + b"".join(len(x).to_bytes(8) + x for x in encoded)).hexdigest()


def test_a_sweep_resumes_from_the_cache_folder(monkeypatch):
    key = json.loads(Path("rows.csv.partial").read_text().splitlines()[-1])[0]
    Path("rows.csv.partial").rename(version_1_key(key, {"seed": ["1", "2", "3"]}) + ".partial")
    monkeypatch.setenv("MGC_CACHE_DIR", os.getcwd())
    succeed(mgc("sweep", "swept.mg", "seed=1..3"))
    assert runs_made() == [3]


@pytest.fixture
def later_release(tmp_path):
    """A copy of the package, in another place and with another compiler and standard library."""
    package = tmp_path / "later" / "mountain_goat"
    shutil.copytree(Path(mountain_goat.__file__).parent, package)
    for path in (package / "__init__.py", *package.rglob("*.mg")):
        path.write_text(path.read_text() + "# Later.\n")
    Path("swept.mg").write_text("import optim\nimport nn\n" + Path("swept.mg").read_text())
    return package


def sweep_with(package):
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    succeed(start(*MGC, *SWEEP, env=environment))


def test_a_sweep_resumes_though_the_standard_library_has_changed(later_release):
    # The key holds the path of the installation, so this journal cannot be a stored one.
    library = {name: (STORED / "stdlib" / name).read_text() for name in ("optim.mg", "nn.mg")}
    imports = {str(later_release / "stdlib" / name): text for name, text in library.items()}
    imports["scaling.mg"] = Path("scaling.mg").read_text()
    key = version_1_key(Path("swept.mg").read_text(), imports, None, True)
    lines = map(json.loads, Path("rows.csv.partial").read_text().strip().splitlines())
    Path("rows.csv.partial").write_text("\n".join(json.dumps([key, *x[1:]]) for x in lines))
    sweep_with(later_release)
    assert (runs_made(), Path("rows.csv").read_text()) == ([3], ROWS)


def test_todays_journal_outlasts_an_upgrade_and_a_move(later_release):
    Path("rows.csv.partial").unlink()
    Path("stall").touch()
    words = [*MGC, "sweep", Path("swept.mg").absolute(), *SWEEP[2:]]
    with subprocess.Popen(words, start_new_session=True) as sweep:
        try:
            journal, deadline = Path("rows.csv.partial"), time.monotonic() + 60
            while not (journal.exists() and journal.read_text().count("}]") == 2):
                assert sweep.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            os.killpg(sweep.pid, signal.SIGKILL)
    Path("stall").unlink()
    for seed in (1, 2):
        Path(f"ran{seed}.npy").unlink()
    sweep_with(later_release)
    assert (runs_made(), Path("rows.csv").read_text()) == ([3], ROWS)
