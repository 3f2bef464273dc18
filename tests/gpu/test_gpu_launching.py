"""What is asked of the driver, what goes wrong without one, and what ptxas makes of the PTX."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from tests.gpu.simulator import Driver, installed

import mountain_goat
from mountain_goat.cli.main import execute
from mountain_goat.runtime import cuda

real = pytest.importorskip("cuda.bindings.driver")

EXAMPLES = Path(__file__).parents[2] / "examples"
LOOP = (
    "param n = 50\nvar x = uniform(8, 8)\nfor i in range(n) { x = tanh(x @ x) @ x[::-1] }\nprint x"
)


@pytest.fixture
def run(tmp_path, capsys):
    def run(source):
        (tmp_path / "case.mg").write_text(source)
        return execute(["run", "--device", "cuda", str(tmp_path / "case.mg")]), capsys.readouterr()

    return run


def test_a_loop_replays_one_graph_and_its_state_stays_on_the_device(run):
    with installed() as driver:
        assert run(LOOP)[0] == 0
    assert driver.counts["cuGraphInstantiate"] == 1
    assert driver.counts["cuGraphLaunch"] == 50
    assert driver.counts["cuMemcpyDtoHAsync"] + driver.counts["cuMemcpyHtoDAsync"] < 10


def test_the_real_bindings_accept_every_call(run):
    """They convert a call's arguments before they look for the driver, which is not there."""
    with suppress(RuntimeError):
        real.cuInit(0)
        pytest.skip("these made-up handles must not reach a real driver")
    with installed() as driver:
        run(LOOP)
    assert len(driver.last_arguments) > 15
    for name, arguments in driver.last_arguments.items():
        with pytest.raises(RuntimeError):
            getattr(real, name)(*arguments)


def test_defs_from_python():
    source = "let w = normal(3, 2)\ndef f(x) = (y = x @ w, total = sum(x))"
    x = np.arange(12.0).reshape(4, 3)
    with installed():
        module = mountain_goat.compile(source, device="cuda")
        results = [module.f(x), module.f(2 * x)]
    np.testing.assert_allclose(results[0]["y"], mountain_goat.compile(source).f(x)["y"], rtol=1e-14)
    assert [result["total"] for result in results] == [66, 132]


def test_no_device(run):
    with installed(Driver(status=real.CUresult.CUDA_ERROR_NO_DEVICE)):
        status, said = run("print 1")
    assert (status, said.out) == (3, "") and "finds no GPU" in said.err


def test_no_driver(run, monkeypatch):
    def missing(self, flags):
        raise RuntimeError("libcuda.so.1 was not found")

    monkeypatch.setattr(Driver, "_cuInit", missing)
    with installed():
        status, said = run("print 1")
    assert (status, said.out) == (3, "") and "no NVIDIA driver" in said.err


def test_no_bindings(run, monkeypatch):
    cuda.gpu.cache_clear()
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    status, said = run("print 1")
    assert (status, said.out) == (3, "") and "cuda-bindings" in said.err


def test_too_little_memory(run):
    with installed(Driver(memory=1 << 20)):
        status, said = run("print 1\nprint uniform(1000, 1000)")
    assert (status, said.out) == (3, "")
    assert "case.mg:2: error: out of GPU memory" in said.err and "8 MB" in said.err


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.parametrize(
    "name",
    ["book/forward.mg", "book/forward_core.mg", "book/train.mg", "book/by_hand.mg", "gpt/train.mg",
     "orbits.mg", "projectile.mg", "regression.mg"],
)  # fmt: skip
@pytest.mark.thinned(3)
def test_ptxas_assembles_the_examples(name, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    assert execute(["ptx", str(EXAMPLES / name)]) == 0
    text = capsys.readouterr().out
    assert ".extern" not in text, "a kernel calls a library that is not there"
    (tmp_path / "kernels.ptx").write_text(text)
    command = ["ptxas", "-O0", "-arch=sm_90", "kernels.ptx", "-o", "kernels.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
def test_many_reductions_fit_in_shared_memory(tmp_path, capsys):
    sums = " + ".join(f"row_max(x[{i}])" for i in range(50))
    (tmp_path / "f.mg").write_text(f"let x = normal(50, 4, 100)\nprint {sums}")
    assert execute(["ptx", str(tmp_path / "f.mg")]) == 0
    text = capsys.readouterr().out
    assert max(kernel.count("st.shared") for kernel in text.split(".entry")) >= 50
    (tmp_path / "f.ptx").write_text(text)
    subprocess.run(["ptxas", "-O0", "-arch=sm_90", "f.ptx"], cwd=tmp_path, check=True)


def test_a_queue_dropped_during_a_capture_is_freed_afterwards_in_its_context(monkeypatch):
    monkeypatch.setattr(Driver, "_cuModuleLoadData", lambda self, _: self._handle("module"))
    with installed() as driver:
        queue, others = cuda.Queue(b""), [cuda.Queue(b"")]

        def launches():
            others.clear()
            assert driver.counts["cuModuleUnload"] == 0
            yield from ()

        queue.record(launches())
        for name in ("cuCtxPushCurrent", "cuModuleUnload", "cuCtxPopCurrent"):
            assert driver.counts[name] == 1


def test_too_large_a_grid(monkeypatch):
    monkeypatch.setattr(Driver, "_cuModuleLoadData", lambda self, _: self._handle("module"))
    with installed() as driver, pytest.raises(mountain_goat.RunError, match="2,147,483,648 blocks"):
        cuda.Queue(b"").record([cuda.Launch(None, 2**31, (0, 0))])
    assert driver.counts["cuStreamEndCapture"] == 1
