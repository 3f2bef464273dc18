"""Copies of one program under a real `mpiexec`, run by `mgc` and built."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.shipping.shipped import EXAMPLES, mgc, start, succeed

BIN = Path(sys.executable).parent
PROGRAM = """
param fault = 0
let me = process()
assert fault != 1 or me != 1, "number {me} gives up"
if fault != 2 or me != 1 {
  let shared = uniform()
  seed(1, me)
  let mine = (x = normal(3), n = me, odd = me == 1)
  let sums = all_sum((mine, ones(1 + fault // 3 * me)))[0]
  let a, b = (x = 1.0, y = 0.0), (y = 0.0, x = 1.0)
  if me == 0 { assert all_sum(a).y == 0 } else { assert all_sum(b).y == 0 }
  let alike = all_sum(int(all(from_first(sums.x) == sums.x) and from_first(shared) == shared))
  print (processes(), sums.n, sums.odd, all_mean(2 * me), from_first(mine).odd, alike)
  save("saved{me}.npy", mine.x)
  save("first{from_first(me)}.npy", me)
  for i in range(me, 4, processes()) { write_file("item{i}.txt", "{me}") }
  if exists("lose") and me == 1 { save("lost.npy", me) }
}
"""


@pytest.fixture(params=["python", "c"])
def program(request, built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("program.mg").write_text(PROGRAM)
    return [built(PROGRAM)] if request.param == "c" else [BIN / "mgc", "run", "program.mg"]


@pytest.fixture
def launch(program):
    return lambda n, *words: start(BIN / "mpiexec", "-n", n, *program, "--format", "json", *words)


def test_copies_combine_and_only_the_first_is_heard(launch):
    assert json.loads(succeed(launch(3))) == [3, 3, 1, 2.0, False, 3]
    assert len({np.load(f"saved{me}.npy")[0] for me in range(3)}) == 3
    assert np.load("first0.npy") == 0
    assert [Path(f"item{i}.txt").read_text() for i in range(4)] == list("0120")
    assert json.loads(succeed(launch(1))) == [1, 0, 0, 0.0, False, 1]


def test_a_save_that_no_copy_writes_is_an_error(launch):
    Path("lose").touch()
    outcome = launch(2)
    assert outcome.status == 3 and "lost.npy was not written, since copy 1" in outcome.errors


def test_a_copy_that_ends_first_lets_the_others_finish(program, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BIN.parent / "lib"))  # Its parent is no launcher.
    lingering = '"$@" && if [ "$PMI_RANK" = 1 ]; then sleep 1; touch finished; fi'
    succeed(start(BIN / "mpiexec", "-n", 2, "sh", "-c", lingering, "sh", *program))
    assert Path("finished").exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [(1, ":4: error: number 1 gives up"), *((n, ":9: error: another process has") for n in (2, 3))],
)
def test_one_copys_fault_ends_them_all(launch, fault, words):
    outcome = launch(3, f"fault={fault}")
    assert (outcome.status, outcome.output) == (3, b"")
    assert words in outcome.errors


def test_a_launcher_without_the_extra(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError")
    (tmp_path / "p.mg").write_text("print process()")
    hidden = {**os.environ, "PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    outcome = start(BIN / "mpiexec", "-n", 2, BIN / "mgc", "run", tmp_path / "p.mg", env=hidden)
    assert (outcome.status, outcome.output) == (2, b"")
    assert "mountain-goat[mpi]" in outcome.errors


def test_the_gpt_trains_alike_on_unequal_shards_and_resumes_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("input.txt").write_text("the goat climbs the hill. " * 20)
    words = ["run", EXAMPLES / "gpt/train.mg", "layers=1", "width=8", "context=4", "batch=5"]
    words += ["steps=6", "warmup=1", "rate=0.01", "validation_batches=2", "--precision", "f64"]
    succeed(mgc(*words, "checkpoint=alone.safetensors"))
    succeed(start(BIN / "mpiexec", "-n", 3, BIN / "mgc", *words, "until=3"))
    succeed(mgc(*words))
    alone, shared = load_file("alone.safetensors"), load_file("gpt.safetensors")
    for name in alone:
        np.testing.assert_allclose(shared[name], alone[name], atol=1e-12)


def test_a_copy_from_pmix_does_not_think_itself_alone(program):
    copy = {**os.environ, "PMIX_RANK": "1"}
    assert "does not say how many" in start(*program, env=copy).errors
    # It is told of a second copy, which its MPI then does not find.
    outcome = start(*program, env={**copy, "SLURM_STEP_NUM_TASKS": "2"})
    assert outcome.status and not outcome.output
