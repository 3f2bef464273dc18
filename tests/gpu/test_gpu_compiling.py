"""What Triton makes of the kernels, and what can be counted without a GPU."""

import re
from pathlib import Path

import pytest

from mountain_goat import RunError
from mountain_goat.abi.step_table import STAGED_AT_ONCE
from mountain_goat.cli.main import execute
from mountain_goat.codegen.gpu import compiling
from mountain_goat.driver import pipeline
from mountain_goat.schedule.steps import Download, Launch, Loop, Parallel, outline
from tests.gpu import stand_in
from tests.gpu.plans import compiled_for, launches, layout_of
from tests.gpu.test_gpu_results import KERNELS
from tests.numerics.test_tables import TABLES
from tests.programs.test_programs import data, having, settings  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"
CHIPS = ("a100", "h100", "rtx5090")
STEP = """
precision mixed
import model
import optim
const layers = 1
const width = 384
const context = 256
const batch = 64
const vocabulary = 256
param steps = 1
var w = model.new_weights(vocabulary, context, width, width // 64, layers)
var state = optim.adamw_state(w)
for step in range(steps) {
  let slope = grad(model.loss)(w, random_int(vocabulary, batch, context + 1))
  w, state = optim.adamw(w, slope, state, 1e-3, decay = map(x => 0.1 * (rank(x) - 1), w))
}
print sum(w.final_norm)
"""
WIDE = {"width": 768, "context": 1024, "batch": 8, "vocabulary": 50304}
GPTS = [pytest.param({"layers": 6}, id="384"), pytest.param({"layers": 12, **WIDE}, id="768")]


@pytest.fixture
def step(tmp_path):
    (tmp_path / "model.mg").write_text((EXAMPLES / "gpt" / "model.mg").read_text())
    (tmp_path / "step.mg").write_text(STEP)
    return tmp_path / "step.mg"


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", [*KERNELS, *TABLES])
@pytest.mark.thinned(20)
def test_each_kind_of_kernel_compiles_as_it_is_launched(name, chip):
    for binary in compiled_for("precision f32\n" + (KERNELS | TABLES)[name], chip).values():
        parameters = re.search(rf"\.entry {binary.name}\((.*?)\)", binary.ptx, re.S)[1]
        count = 5 + STAGED_AT_ONCE if binary.name == "put" else 4
        assert re.findall(r"\.param (\S+)", parameters) == [".u64"] * count
        assert f".reqntid {32 * binary.warps}" in binary.ptx and ".tf32" not in binary.ptx
        assert binary.cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("chip", CHIPS)
def test_an_f64_product_of_a_broadcast_compiles(chip):
    binaries = compiled_for("print ones(16, 70) @ normal(70, 16)", chip)
    assert all(binary.cubin.startswith(b"\x7fELF") for binary in binaries.values())


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("path", having("=>", "~>", "stops:"))
def test_every_test_program_compiles(path, chip, slow):
    assert compiled_for(path, chip, settings(path))


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "name", ["book/forward.mg", "book/forward_core.mg", "book/train.mg", "gpt/train.mg"]
)
def test_the_examples_compile(name, chip, slow):
    assert compiled_for(EXAMPLES / name, chip)


@pytest.mark.parametrize("sizes", GPTS)
@pytest.mark.thinned(2)
def test_what_a_mixed_gpt_step_launches(step, sizes):
    layout = layout_of(step, settings=sizes)
    launched = max(layout.graphs, key=len)
    on_cores, off = (sum(x.cost[field] for x in launched) for field in (2, 1))
    assert on_cores >= 0.95 * (on_cores + off)
    assert len(launched) <= 30 * sizes["layers"]
    assert not any(isinstance(each, Download) for each in outline(layout.plan.steps))
    members = [x.dispatch.members[0] for x in launched]
    assert sum(isinstance(each, Parallel) for each in members) == 3 * sizes["layers"]
    context = sizes.get("context", 256)
    shapes = [node.target.shape for x in members if isinstance(x, Launch) for node in x.nodes]
    shapes += [buffer.shape for x in members if isinstance(x, Parallel) for buffer in x.writes]
    assert not [shape for shape in shapes if len(shape) > 3 and shape[-2:] == (context, context)]


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("sizes", GPTS)
def test_a_mixed_gpt_step_spills_nothing(step, sizes, chip, slow):
    layout = layout_of(step, chip, sizes | {"layers": 2})
    binaries = stand_in.real_binaries(layout.jobs, layout.chip)
    spills = {
        job.name: compiling.usage(x, layout.chip).spilled_bytes for job, x in binaries.items()
    }
    assert not {name: count for name, count in spills.items() if count}


def test_products_and_attention_use_tensor_cores_and_pipelines():
    source = """
        precision mixed
        import nn
        let x = narrow(tensor(random_int(3, 2, 1024, 64)), "bf16")
        print nn.attention(x, x, x) @ narrow(tensor(random_int(3, 64, 64)), "bf16")[:, :]"""
    layout = layout_of(source)
    jobs = [each.job for each in launches(layout) if each.cost.tensor_operations]
    table, product = stand_in.real_binaries(jobs, layout.chip).values()
    assert "wgmma" in table.ptx and "cp.async" in table.ptx and "mma" in product.ptx
    assert compiling.usage(table, layout.chip).spilled_bytes == 0


def test_ptx_and_explain_need_no_gpu(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pipeline, "binaries", stand_in.real_binaries)
    monkeypatch.setattr("mountain_goat.runtime.cuda.device", None)
    (path := tmp_path / "f.mg").write_text(
        "let x = arange(99_000) * 0.5\nprint tabulate(i => sum(x[i : i + 8]), 5)\n"
        "print tabulate(i => sum(x * i), 5)"
    )
    assert execute(["ptx", str(path), "--chip", "a100"]) == 0
    assert ".target sm_80" in capsys.readouterr().out
    assert execute(["explain", "--device", "cuda", str(path), "--chip", "a100"]) == 0
    said = capsys.readouterr().out
    assert re.search(r"f.mg:2.*\n  tabulate over 5, as one kernel: sum\b", said)
    assert re.search(r"tabulate, as a loop: it works on a tensor of 99000, and the limit", said)
    assert re.search(r"\d+ registers, no spills", said) and "not a measurement" in said


def test_two_variables_that_start_alike_are_both_carried():
    """Only compiled Triton could lose one, and would then never read `x`."""
    source = """
        let x = normal(3, 4)
        def f(i) {
          var before, now = zeros(4), zeros(4)
          for _ in range(5) { before, now = now, now * 2 + x[i] }
          return before
        }
        print tabulate(f, 3)"""
    layout = layout_of(source)
    [binary] = stand_in.real_binaries([launches(layout)[-1].job], layout.chip).values()
    assert binary.name == "table" and "add.rn.f64" in binary.ptx


@pytest.mark.parametrize(
    "update",
    [
        "m + max(a[i, j], axis=1)",
        "m + sum(reshape(exp(b), 32, 32, 1) * reshape(tanh(b), 1, 32, 32), axis=2)[0]",
    ],
)
def test_triton_leaves_reductions_as_they_are(update, monkeypatch):
    """Its interpreter skips the rewrites, which would start the first of these from -inf, and make
    a TF32 product of the last."""
    import triton.compiler

    source = f"""
        precision f32
        let a = normal(3, 5, 32, 256)
        def f(i) {{
          var m = ones(32)
          for j in range(5) {{
            let b = a[i, j, :, :32]
            m = {update}
          }}
          return m
        }}
        print tabulate(f, 3)"""
    layout, kernels, compile = layout_of(source), [], triton.compiler.compile
    monkeypatch.setattr(
        triton.compiler, "compile", lambda *given: kernels.append(compile(*given)) or kernels[-1]
    )
    job = launches(layout)[-1].job
    compiling.compile_all([job], layout.chip, 1)
    optimised = kernels[-1].asm["ttgir"]
    assert job.name == "table" and "tt.dot" not in optimised
    assert optimised.count('"tt.reduce"') == len(re.findall(r"tl\.(sum|reduce|max)", job.text))


ATTENTION = """
import nn
const features = 64
def energy(x) = sum(nn.attention(x[0], x[1], x[2]) ** 2)
print grad(energy)((tensor(random_int(3, 2, 256, features)) for part in range(3)))
"""
HEADS = [("mixed", 128), ("mixed", 256), ("f32", 128), ("f32", 256), ("f64", 64), ("f64", 128)]


@pytest.mark.parametrize(("precision", "features"), HEADS)
def test_attention_fuses_on_the_chip_with_least_shared_memory(precision, features, request):
    layout = layout_of(ATTENTION, "rtx4090", {"features": features}, precision)
    tables = [each.job for each in launches(layout) if each.job.name == "table"]
    assert len(tables) == 3
    if request.config.getoption("all"):
        assert stand_in.real_binaries(tables, layout.chip)


def test_a_table_that_might_not_fit_shared_memory_is_a_loop():
    layout = layout_of("let a = normal(3, 20000)\nprint tabulate(i => exp(a[i])[::-1], 3)")
    [loop] = (step for step in layout.plan.steps if isinstance(step, Loop))
    assert "262,144 bytes of shared memory" in loop.why_unfused


@pytest.mark.thinned
def test_a_table_that_overflows_tensor_memory_is_refused():
    totals = [f"p{n}" for n in range(9)]
    source = f"""
        precision mixed
        let a, b = normal(3, 5, 9, 128, 16), normal(3, 5, 16, 64)
        def f(i) {{
          var {", ".join(totals)} = {", ".join(["zeros(128, 64)"] * 9)}
          for j in range(5) {{
            {", ".join(totals)} = {", ".join(f"p{n} + a[i, j, {n}] @ b[i, j]" for n in range(9))}
          }}
          return sum({" * ".join(totals)})
        }}
        print tabulate(f, 3)"""
    layout = layout_of(source, "b200")
    with pytest.raises(RunError, match="576 columns of tensor memory, and this GPU has 512"):
        compiling.compile_all([launches(layout)[-1].job], layout.chip, 1)
