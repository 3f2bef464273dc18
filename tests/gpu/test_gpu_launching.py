"""What is asked of the driver, and what goes wrong without one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mountain_goat
from mountain_goat.abi.artifact import Binary
from mountain_goat.cli.main import execute
from mountain_goat.runtime import cuda

ROOT = Path(__file__).parents[2]
TRAINING = """
import optim
param steps = 1
var w = (a = normal(8, 8), b = normal(8))
var state = optim.adamw_state(w)
for step in range(1, steps + 1) {
  seed(step)
  let x = normal(4, 8)
  let slope = optim.clip(grad(w => sum(tanh(x @ w.a + w.b)))(w), 1.0)
  w, state = optim.adamw(w, slope, state, optim.cosine(step, steps, 0.1))
  if step % 1000 == 0 or step == steps { print w.b }
}
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(source, *words):
        (path := tmp_path / "case.mg").write_text(source)
        return execute(["run", "--device", "cuda", str(path), *words]), capsys.readouterr()

    return run


def mgc(*words, before="", **variables):
    """In a process of its own, where no driver has been loaded."""
    code = f"import sys\n{before}\nfrom mountain_goat.cli.main import main\nmain()"
    command, environment = [sys.executable, "-c", code, *map(str, words)], os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)


def test_a_training_step_is_one_graph_and_never_waits(run, driver):
    counts = []
    for steps in (1, 6):
        driver.counts.clear()
        assert run(TRAINING, f"steps={steps}")[0] == 0
        counts.append(driver.counts.copy())
    more = counts[1] - counts[0]
    assert more["cuGraphLaunch"] == more["cuLaunchKernel"] == 5
    assert not more.keys() & {"cuStreamSynchronize", "cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync"}
    assert not more["cuGraphInstantiateWithFlags"]


def test_weights_stay_on_the_device(driver, monkeypatch):
    source = "let w = normal(300, 20)\ndef f(x: tensor[?, 300]) = (y = x @ w, total = sum(x))"
    module, x = mountain_goat.compile(source, device="cuda"), np.arange(1200.0).reshape(4, 300)
    copied, upload = [], cuda.Device.upload
    monkeypatch.setattr(
        cuda.Device, "upload", lambda *given: copied.append(given[2].nbytes) or upload(*given)
    )
    results = [module.f(x), module.f(2 * x), module.f(x[:1])]
    assert max(copied) == x.nbytes
    np.testing.assert_allclose(results[0]["y"], mountain_goat.compile(source).f(x)["y"], rtol=1e-11)
    assert [result["total"] for result in results] == [x.sum(), 2 * x.sum(), x[0].sum()]


def test_each_copy_takes_the_gpu_of_its_rank(driver, monkeypatch):
    driver.devices = 4
    for name in ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "2")
            assert cuda.Device().number == driver.chosen == 2


def test_copies_combine_what_is_on_their_gpus(tmp_path, gpu):
    (path := tmp_path / "f.mg").write_text("print all_sum(arange(3) * (process() + 1))")
    mpiexec, launcher = Path(sys.executable).with_name("mpiexec"), ("-m", "tests.gpu.stand_in")
    if not mpiexec.exists():
        pytest.skip("there is no mpiexec")
    command = [mpiexec, "-n", "2", sys.executable, *launcher, "run", "--device", "cuda", path]
    done = subprocess.run([*command, "--format", "json"], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stdout) == (0, "[0, 3, 6]\n"), done.stderr


def test_a_sweep(tmp_path, gpu):
    (path := tmp_path / "f.mg").write_text(
        "param n = 1\nreport(total = sum(arange(4) * n), gpu = on_gpu())"
    )
    before = "from tests.gpu import stand_in; stand_in.installed()" if gpu else ""
    done = mgc("sweep", "--device", "cuda", path, "n=1,2", before=before)
    assert done.stdout.split() == ["n", "total", "gpu", "1", "6", "true", "2", "12", "true"]


def test_a_cached_run_imports_neither_triton_nor_the_compiler(tmp_path, gpu):
    (path := tmp_path / "f.mg").write_text("print sum(normal(3))")
    cached = f"""
import mountain_goat.runtime.cuda as cuda, mountain_goat.schedule.machines as machines, types
cuda.device = lambda: types.SimpleNamespace(chip=machines.CHIPS["h100"])
from mountain_goat.driver import programs
source = programs.sources.read_source({str(path)!r})
assert programs.compile_program(source, programs.Options(device="cuda")).artifact.gpu
sys.exit(len({{"triton", "xdsl"}} & set(sys.modules)))"""
    runs = [mgc(before=cached, MGC_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [(done.returncode, done.stderr) for done in runs] == [(2, ""), (0, "")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"status": 100}, "finds no GPU"),
        ({"capability": (7, 5)}, "compute capability 7.5, which is too old"),
        ({"memory": 0}, "out of GPU memory"),
        ({"refusals": {"cuModuleLoadData": 200}}, "update the driver"),
        ({"refusals": {"cuCtxPushCurrent": 3}}, "before a fork"),
    ],
)
def test_a_gpu_that_will_not_do(run, driver, change, cause):
    vars(driver).update(change)
    status, said = run("print 1")
    assert (status, said.out) == (3, "") and cause in said.err


def test_no_driver(tmp_path, driver):
    (path := tmp_path / "f.mg").write_text("print 1")
    done = mgc("run", "--device", "cuda", path)
    assert (done.returncode, done.stdout) == (3, "") and "no NVIDIA driver" in done.stderr


@pytest.mark.parametrize(
    ("package", "command"), [("cuda.bindings", ["run", "--device", "cuda"]), ("triton", ["ptx"])]
)
def test_a_missing_extra(tmp_path, package, command):
    (path := tmp_path / "f.mg").write_text("print normal(2)")
    before = f"sys.modules[{package!r}] = None"
    done = mgc(*command, path, before=before, MGC_CACHE_DIR=str(tmp_path))
    assert (done.returncode, done.stdout) == (3, "") and "the cuda extra" in done.stderr


def test_too_little_memory(run, driver):
    driver.memory = sum(high - low for low, high in driver.extents()) + (1 << 20)
    status, said = run("print 1\nprint uniform(1000, 1000)")
    assert (status, said.out) == (3, "")
    assert "case.mg:2: error: out of GPU memory" in said.err and "8 MB" in said.err


def test_too_large_a_grid():
    kernel = cuda.Kernel(None, Binary("", b"", 1, 0), None)
    with pytest.raises(mountain_goat.RunError, match="2,147,483,648 programs"):
        _ = cuda.Launch(kernel, 2**31, 1, 0, 0).shape
