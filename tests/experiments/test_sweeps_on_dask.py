"""`mgc sweep --scheduler`, against a real scheduler and workers on the loopback interface."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.experiments.sweeping import finish, rows_in, started, wait_until

distributed = pytest.importorskip("distributed")

LOOPBACK = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"

# A run stalls for ever on a worker whose folder holds the file `stall`.
FILES = {
    "f.mg": """import layers
const width = 2
param seed = 1
if exists("stall") { save("stalled.npy", [1.0]) }
while exists("stall") { }
assert seed != 5, "unlucky"
report(score = layers.score(arange(width) * seed / 7))
""",
    "layers.mg": "import nn\nimport scales\ndef score(x) = nn.softmax(x)[0] * scales.factor\n",
    "scales.mg": "const factor = 3.0\n",
}


class Cluster:
    """Each member has a folder and a cache of its own, and cannot see the program's files."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.scheduler = self._start("scheduler", "dask_scheduler --port 0 --scheduler-file at")
        file = Path("scheduler/at")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def workers(self, *names):
        line = f"dask_worker {self.address} --no-nanny --nthreads 2 --local-directory ."
        workers = [self._start(name, line) for name in names]
        with distributed.Client(self.address) as client:
            client.wait_for_workers(len(names), timeout=90)
        return workers

    def _start(self, name, line):
        Path(name).mkdir()
        process = started(
            f"distributed.cli.{line} {LOOPBACK}",
            cwd=name,
            env={**os.environ, "MGC_CACHE_DIR": str(Path(name, "cache").absolute())},
            stderr=subprocess.DEVNULL,
        )
        return self._stack.enter_context(process)


@pytest.fixture
def cluster():
    for name, text in FILES.items():
        Path(name).write_text(text)
    with ExitStack() as stack:
        yield Cluster(stack)


def test_the_rows_are_the_local_ones_though_a_worker_is_lost(cluster, mgc):
    line = "sweep f.mg width=2,3,4 factor=1,2 seed=1..6"
    local = mgc(f"{line} --out local.csv")
    _, doomed = cluster.workers("survivor", "doomed")
    Path("doomed/stall").touch()
    with started(f"mountain_goat {line} --out dask.csv --scheduler {cluster.address}") as sweep:
        wait_until(Path("doomed/stalled.npy").exists)
        doomed.kill()
        status, out, err = finish(sweep)
    assert (status, out, err) == local
    assert rows_in("dask.csv") == rows_in("local.csv")
    assert [bool(row["error"]) for row in rows_in("dask.csv")] == [0, 0, 0, 0, 1, 0] * 6
    assert list(Path("survivor/cache").iterdir())


def test_a_scheduler_without_workers_and_then_one_that_is_lost(cluster, mgc):
    line = f"sweep f.mg seed=1,2 --scheduler {cluster.address}"
    status, _, err = mgc(line)
    assert status == 2 and "has no workers" in err

    cluster.workers("worker")
    Path("worker/stall").touch()
    with started(f"mountain_goat {line}") as sweep:
        wait_until(Path("worker/stalled.npy").exists)
        cluster.scheduler.kill()
        status, _, err = finish(sweep)
    assert status == 3
    assert "the connection to the scheduler was lost" in err and "Traceback" not in err


def test_workers_are_sent_the_data_that_they_lack(cluster, mgc):
    for name, text in {
        "a.csv": "1,2",
        "b.csv": "3,4",
        "k.json": '{"k": 10}',
        "bytes": "xyz",
    }.items():
        Path(name).write_text(text)
    Path("g.mg").write_text(
        'param data = "a.csv"\nlet x: tensor[2] = load(data)\n'
        'report(y = sum(x) * load("k.json").k + len(read_bytes("bytes")))'
    )
    cluster.workers("one")
    Path("one/b.csv").write_text("5,6")
    assert mgc(f"sweep g.mg data=a.csv,b.csv --out o.csv --scheduler {cluster.address}").status == 0
    assert [float(row["y"]) for row in rows_in("o.csv")] == [33, 113]
