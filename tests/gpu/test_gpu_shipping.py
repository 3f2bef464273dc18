"""`mgc build` and `mgc lib` for a GPU, against the same for the CPU."""

import ctypes
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from mountain_goat.shipping.toolchain import SOURCES
from tests.gpu import stand_in
from tests.gpu.plans import compiled_for
from tests.shipping.shipped import STRICT, Outcome, mgc, needs, start, succeed

pytestmark = needs("cc")

PROGRAM = """
param n = 5
param fault = 0
var w = sin(arange(5) + 1)
for step in range(2) { w -= 0.1 / (step + 1) * grad(w => sum(tanh(w) ** 2))(w) }
let trained, best = w, argmax(w)
print w[:best + 1]
if fault == 1 { print tabulate(i => trained[best + i - 100], 2) }
if fault == 2 {
  assert best < 0, "only a poll can see that {best} is not negative"
  var spin = 0
  while spin < 7 { spin = (spin + 1) % 7 }
  print spin
}
save("w.npy", w)
print load("w.npy")[arange(n) % 5]
"""
LIBRARY = """
param scale = 2.0
let w = sin(arange(64) * scale)
let blocks = narrow(arange(32)[:, none] * w[none, :], "q8_0")
def layer(x: tensor[n, 64]) = tanh(x * w) + uniform()
def half(x: tensor[n, 64]) = narrow(x, "bf16")
def row(ids: int[n]) = blocks[ids] * 1
"""


def built(folder, program, *flags, command="build"):
    """The stand-in lives in this process, so an executable for it is linked as a shared object."""
    shared = ["-shared"] * (command == "build" and stand_in.installed() is not None)
    if isinstance(program, str):
        (folder / "f.mg").write_text(program)
        program = [folder / "f.mg"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", " ".join(["cc", *STRICT, *shared]))
        succeed(mgc(command, *program, "-o", folder / "made", *flags))
    return folder / "made"


def run(path, *words, given=b""):
    if stand_in.installed():
        return Outcome(*stand_in.start(path, *words, given=given))
    return start(path, *words, input=given)


@pytest.fixture(autouse=True)
def fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return built(tmp_path_factory.mktemp("program"), PROGRAM, "--chip", "any")


@pytest.mark.parametrize("setting", ["n=7", "fault=1", "fault=2"])
def test_an_executable_prints_and_fails_as_on_the_cpu(program, setting):
    found = run(program, "--format=json", setting)
    expected = mgc("run", program.with_name("f.mg"), "--format=json", setting)
    assert (found.status, found.errors) == (expected.status, expected.errors)
    assert found.status == 3 * ("fault" in setting)
    for ours, theirs in zip(found.output.splitlines(), expected.output.splitlines(), strict=True):
        np.testing.assert_allclose(json.loads(ours), json.loads(theirs), rtol=1e-11)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"status": 100}, "mgc: error: the NVIDIA driver finds no GPU"),
        (
            {"capability": (7, 5)},
            "capability 8.0, and this one has 7.5\nhelp: kernels need an A100",
        ),
        ({"shared_bytes": 64 << 10}, "101376 bytes of shared memory, and this GPU has 65536"),
        ({"refusals": {"cuModuleLoadData": 222}}, "PTX_VERSION\nhelp: the driver may be too old"),
        ({"refusals": {"cuGraphLaunch": 719}}, "mgc: error: the NVIDIA driver refused a launch"),
        ({"memory": 0}, "mgc: error: out of GPU memory"),
    ],
)
def test_a_gpu_that_will_not_do(program, driver, change, cause):
    vars(driver).update(change)
    status, output, errors = run(program)
    assert (status, output) == (3, b"") and cause in errors


def test_too_little_memory_names_a_tensor(program, driver):
    driver.memory = sum(high - low for low, high in driver.extents()) + (1 << 20)
    status, _, errors = run(program, "n=1000000")
    assert status == 3 and re.match(r".*f.mg:\d+: error: out of GPU memory: the program", errors)


def test_no_driver_or_an_old_one(program, driver):
    succeed(start("cc", program, "-o", "f"))  # A process of its own has no stand-in.
    assert "usage" in succeed(start("./f", "--help")).decode()
    status, output, errors = start("./f")
    assert (status, output) == (3, b"") and "no NVIDIA driver is installed" in errors
    succeed(start("cc", "-shared", "-xc", "-", "-o", "libcuda.so.1", input=b"void cuInit() {}"))
    status, output, errors = start("./f", env={"LD_LIBRARY_PATH": "."})
    assert (status, output) == (3, b"") and "the NVIDIA driver is too old" in errors


def test_no_path_of_the_builder_is_in_it(program):
    content = program.read_bytes().replace(bytes(program.with_name("f.mg")), b"")
    folders = sys.prefix, SOURCES.parents[1], tempfile.gettempdir() + os.sep, "triton/language"
    assert [folder for folder in folders if os.fsencode(folder) in content] == []


@pytest.mark.thinned
def test_weights_that_were_narrowed_while_building(tmp_path):
    np.save("w.npy", np.random.default_rng(0).standard_normal((64, 64)))
    source = """precision f32
param file = "w.npy"
let w = load(file)
print (narrow(transpose(w), format)[:, 0] for format in ("q8_0", "bf16"))"""
    program = built(tmp_path, source, "--embed", "--chip", "any")
    expected = mgc("run", "f.mg", "--format=json")
    assert run(program, "--format=json", "file=./w.npy") == expected
    os.remove("w.npy")
    assert run(program, "--format=json") == expected


def test_the_default_chip_is_this_machines(tmp_path, gpu, monkeypatch):
    program = built(tmp_path, "print on_gpu()\nprint sum(arange(4) ** 2)", "--device", "cuda")
    assert run(program) == (0, b"true\n14\n", "")
    if gpu:
        monkeypatch.setattr(gpu, "capability", (10, 0))
        assert "capability 9.0, and this one has 10.0\nhelp: build it again" in run(program).errors


def test_with_no_gpu_the_default_is_any(tmp_path, driver):
    driver.status = 100
    program = built(tmp_path, "print on_gpu()", "--device", "cuda")
    driver.status, driver.capability = 0, (8, 6)
    assert run(program) == (0, b"true\n", "")


def test_macos_is_refused():
    Path("f.mg").write_text("print 1")
    outcome = mgc("build", "f.mg", "--device", "cuda", "--target", "aarch64-macos")
    assert outcome.status == 2 and "only for Linux" in outcome.errors


class Context:
    """One of LIBRARY's, called as C would."""

    def __init__(self, folder):
        self.library = ctypes.CDLL(str(folder / "libf.so"))
        self.library.mg_f_create.restype = ctypes.c_void_p
        self.library.mg_f_message.restype = ctypes.c_char_p
        self.handle = ctypes.c_void_p(self.library.mg_f_create())

    def __getattr__(self, name):
        return lambda *rest: getattr(self.library, f"mg_f_{name}")(self.handle, *rest)

    def call(self, name, x):
        result = np.empty((len(x), 64))
        status = getattr(self, name)(ctypes.c_int64(len(x)), x.ctypes, result.ctypes, None, None)
        return (status, self.message().decode()) if status else result


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return built(tmp_path_factory.mktemp("library"), LIBRARY, "--chip", "any", command="lib")


def test_a_library_gives_the_cpus_results(library, tmp_path):
    on_cpu = built(tmp_path, [library.with_name("f.mg")], command="lib")
    ours, theirs = contexts = Context(library), Context(on_cpu)
    for rows, scale in ((3, None), (0, None), (9, b"0.5")):
        assert not scale or not any(each.set_param(b"scale", scale) for each in contexts)
        x = np.linspace(-1, 1, rows * 64).reshape(rows, 64)
        np.testing.assert_allclose(ours.call("layer", x), theirs.call("layer", x), atol=1e-12)
    np.testing.assert_array_equal(ours.call("half", x), theirs.call("half", x))
    wrong, ids = np.array([3, 32]), np.array([31, 0, 17])
    assert ours.call("row", wrong) == theirs.call("row", wrong) == (2, theirs.message().decode())
    np.testing.assert_array_equal(ours.call("row", ids), theirs.call("row", ids))
    ours.destroy(), theirs.destroy()


@pytest.mark.parametrize(("capability", "code"), [((8, 9), "cubin"), ((12, 0), "ptx")])
@pytest.mark.thinned(2)
def test_contexts_share_narrow_weights_and_free_everything(library, driver, capability, code):
    def taken():
        return sum(high - low for low, high in set(driver.extents()) - before)

    driver.capability, before = capability, set(driver.extents())
    first, second, ids = Context(library), Context(library), np.array([1, 2])
    expected, alone = first.call("row", ids), taken()
    np.testing.assert_array_equal(second.call("row", ids), expected)
    own = taken() - alone
    assert 0 <= alone - own - (64 * 8 + 32 * 68) < 1024
    first.destroy()
    graphs = driver.counts["cuGraphCreate"]
    np.testing.assert_array_equal(second.call("row", ids[::-1].copy()), expected[::-1])
    second.destroy()
    counts = driver.counts
    assert (counts["cuGraphCreate"], counts[code]) == (graphs, counts["cuModuleLoadData"])
    assert not taken()
    for pair in (
        "ModuleLoadData ModuleUnload",
        "GraphInstantiateWithFlags GraphExecDestroy",
        "MemAllocHost MemFreeHost",
        "StreamCreate StreamDestroy",
        "CtxPushCurrent CtxPopCurrent",
        "DevicePrimaryCtxRetain DevicePrimaryCtxRelease",
    ):
        assert len({counts[f"cu{name}"] for name in pair.split()}) == 1, pair


def test_a_library_reports_the_gpu_and_tries_again(library, driver, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "5")
    driver.status, driver.devices, memory, ids = 100, 3, driver.memory, np.array([1])
    context = Context(library)
    status, message = context.call("row", ids)
    assert status == 6 and "finds no GPU" in message
    driver.status, driver.memory = 0, 0
    status, message = context.call("row", ids)
    assert status == 4 and "out of GPU memory" in message
    driver.memory = memory
    assert context.call("row", ids).shape == (1, 64) and driver.chosen == 2
    context.destroy()


def test_the_declarations_are_those_of_cuda_h():
    import triton

    header = (SOURCES / "driver.h").read_text()
    fields = re.findall(r"(\w+)[,;]", re.search(r"struct {(.*?)}", header, re.S)[1])
    facts = [
        "sizeof(Ours) == sizeof(KernelNode)",
        "SAME(GetProcAddress *, PFN_cuGetProcAddress_v12000)",
        *(f"offsetof(Ours, {x}) == offsetof(KernelNode, {x})" for x in fields),
        *(
            f"(int)CU{'DA' * x.startswith('ERROR')}_{x} == {x}"
            for x in re.findall(r"(\w+) =", header)
        ),
    ]
    # Asking the driver for a name gives its latest version up to the one that is asked for.
    folder = Path(triton.__file__).parent / "backends" / "nvidia" / "include"
    types = (folder / "cudaTypedefs.h").read_text()
    for name in re.findall(r"CALL\((\w+)", header):
        versions = map(int, re.findall(rf"\*PFN_{name}_v(\d+)\)", types))
        facts.append(f"SAME(our_{name} *, PFN_{name}_v{max(x for x in versions if x <= 12000)})")
    source = """
        #include <stddef.h>
        #include "cudaTypedefs.h"
        #define SAME __builtin_types_compatible_p
        #define KernelNode Ours
        #include "driver.h"
        #undef KernelNode
        #define KernelNode CUDA_KERNEL_NODE_PARAMS_v2
        #define DECLARE(name, ...) typedef unsigned our_##name(__VA_ARGS__);
        DRIVER_API(DECLARE)
    """ + "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    flags = "-fsyntax-only", "-Werror", f"-I{folder}", f"-I{SOURCES}"
    succeed(start("cc", *flags, "-xc", "-", input=source.encode()))


@pytest.fixture
def slow(pytestconfig):
    if not pytestconfig.getoption("all"):
        pytest.skip("`make test-all` runs it")


def test_ptx_for_any_chip_is_not_contracted_by_a_later_driver(slow):
    """The driver compiles PTX with no `--fmad=false`, so the PTX itself must forbid it."""
    from triton.backends.nvidia.compiler import get_ptxas

    source = 'precision f32\nlet x: tensor[99] = load("x.npy")\nprint x * x + x'
    *_, binary = compiled_for(source, "a100").values()
    Path("kernel.ptx").write_text(binary.ptx)
    ptxas = Path(get_ptxas(120).path)
    succeed(start(ptxas, "--gpu-name=sm_120", "kernel.ptx", "-o", "kernel.cubin"))
    code = succeed(start(ptxas.with_name("nvdisasm"), "kernel.cubin"))
    assert b"FMUL" in code and b"FFMA" not in code


def test_chat(tmp_path, slow):
    from tests.models.tiny_models import LLAMA

    LLAMA.write_gguf("llama.gguf")
    settings = "model=llama.gguf", "weights=f32", "temperature=0", "stop=false", "length=4"
    chat = built(tmp_path, ["-m", "chat"], *settings, "--embed", "--device", "cuda")
    os.remove("llama.gguf")
    answer = LLAMA.answer(LLAMA.opening() + LLAMA.question("Why?"), 4)
    assert run(chat, given=b"Why?\n") == (0, LLAMA.spelled(answer) + b"\n", "")
