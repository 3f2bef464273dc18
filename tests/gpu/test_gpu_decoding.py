"""What generating text takes on a GPU: products on blocks, split attention, and sampling."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from mountain_goat import RunError, UsageError
from mountain_goat.codegen.gpu import compiling
from mountain_goat.codegen.gpu.builder import Function, Pointer, Type
from mountain_goat.codegen.gpu.dequantising import dequantised
from mountain_goat.formats import FORMATS
from mountain_goat.models import Chat
from mountain_goat.runtime import cuda
from mountain_goat.schedule.kernels import Form
from mountain_goat.schedule.steps import Download, Graph, Loop, outline
from tests import engines
from tests.gpu import stand_in
from tests.gpu.plans import compiled_for, launches, layout_of
from tests.models.tiny_models import QWEN
from tests.numerics.test_narrow_numbers import BLOCK_FORMATS, assert_close, stored
from tests.properties.agreement import check_against_interpreter

LLAMA = Path(__file__).parents[2] / "benchmarks" / "programs" / "gpu_llama.mg"
TINY = {"layers": 1, "width": 64, "inner": 96, "heads": 2, "kv_heads": 1, "vocabulary": 40}
PRODUCTS = """
let x, ids = normal(20, 512), random_int(4, 2, 2)
let chosen = reshape(w, 4, 3, 512)[ids]
print (x, ids, x[0] @ transpose(w), x[:3] @ transpose(w), x @ transpose(w), w @ transpose(x),
       broadcast_to(x[:2, none, none], 2, 2, 1, 512) @ transpose(chosen),
       x[1, 256:] @ transpose(w[ids[0, 0]:, 256:][:5]))
"""


def widens(source):
    kernels = (each.dispatch.kernel for each in launches(layout_of(source)))
    return any(kernel and kernel.form is Form.WIDEN for kernel in kernels)


@pytest.mark.parametrize("name", BLOCK_FORMATS)
@pytest.mark.thinned(7)
def test_products_read_blocks_where_they_lie(tmp_path, name):
    loading, w = stored(tmp_path, name, rows=12)
    source = f"precision f32\n{loading}"
    whole, (x, ids, *found) = engines.printed(f"{source}print w * 1{PRODUCTS}", "cuda")
    assert np.array_equal(whole, w) and not widens(source + PRODUCTS)
    x, first = x.astype(float), ids[0, 0]
    experts = x[:2, None, None] @ w.reshape(4, 3, 512)[ids].mT
    part = x[1, 256:] @ w[first : first + 5, 256:].T
    expected = x[0] @ w.T, x[:3] @ w.T, x @ w.T, w @ x.T, experts, part
    for result, wanted in zip(found, expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_no_lane_reads_past_its_block(name):
    from tests.gpu import interpreting

    format, code = FORMATS[name], Function("decode", ("blocks", "_"))
    rows = Pointer(code, "blocks", Type.I64).cast(Type.U8)
    dequantised(rows, format, None, code.constant(0), format.block, code.constant(format.block))
    block = np.zeros(format.bytes, np.uint8)
    with interpreting.session([(block.ctypes.data, block.ctypes.data + block.size)]):
        interpreting.run(compiling.Job(code.name, str(code), 1, 1), (1, 1), [block.ctypes.data, 0])


@pytest.mark.parametrize("chip", ["a100", "h100"])
@pytest.mark.parametrize("precision", ["f32", "mixed"])
@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_products_on_blocks_compile(tmp_path, name, precision, chip, slow):
    source = stored(tmp_path, name, rows=24)[0] + PRODUCTS.replace("4, 3, 512", "4, 6, 512")
    assert compiled_for(source, chip, precision=precision)


CASES = {
    "long and ragged rows of blocks": """
        let w, x = narrow(normal(5, 4192), "q4_0"), normal(11, 4192) / 64
        print (x[0] @ transpose(w), x @ transpose(w), w[2] @ x[1])""",
    "a varying count of rows": """
        let w, x = narrow(normal(9, 544), "q8_0"), normal(6, 544) / 23
        for n in range(0, 6, 5) { print relu(x[:n] @ transpose(w)) }""",
    "a norm in each program": """
        import nn
        let x = nn.layer_norm(normal(70), normal(70), normal(70))
        print (x @ transpose(normal(9, 70)), normal(2, 5, 70) @ x, normal(33, 70) @ x, x)""",
    "keys in parts": """
        import nn
        let q, k, v = normal(2, 1, 8), normal(1100, 8), normal(1100, 4)
        for start in range(0, 1100, 1090) {
          let unseen = where(arange(1100)[:, none] > start, 0 / 0, k)
          print nn.attention(q, unseen, v, start = start, window = 1040, sinks = 0.5)
        }""",
    "the gradient of keys in parts": """
        import nn
        def f(x) = sum(nn.attention(...x, causal = false, mask = arange(70) % 3 > 0) ** 2)
        print grad(f)((normal(1, 4), normal(70, 4), normal(70, 4)))""",
    "a draw from the best": "import nn\nprint nn.sample(normal(9, 12), 3.0, 2)",
    "pairs that are neighbours": """
        import nn
        print nn.rotary(normal(3, 2, 8), normal(2, 4), true)""",
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thinned(3)
def test_against_the_interpreter(name):
    check_against_interpreter(f"precision f32\n{CASES[name]}", "cuda")


@pytest.mark.parametrize("precision", ["f32", "f64"])
def test_sampling_draws_what_the_cpu_draws(precision, slow):
    """The second row has ties and gaps, and the third has scores that differ in their last bits.
    Rows whose length is known to be short would need no radix selection."""
    source = f"""
        precision {precision}
        import nn
        param n = 24
        let close = 1 + (arange(24) * 7 % 24) * 2.0 ** (-52 if operand_bytes() == 8 else -23)
        let rows = stack((normal(24), where(arange(24) < 9, -inf, floor(normal(24))), close - 1e-3))
        let logits = broadcast_to(where(arange(24) == 0, 2, rows), 4, 3, 24)[..., :n]
        for i in range(3) {{ print nn.sample(logits, 9.0, int([3, 99, 0])[i], [1, 0.6, 0][i]) }}"""
    assert engines.run(source, "cuda") == engines.run(source, "optimised")


def token_graph(format, layers, chip="h100"):
    layout = layout_of(LLAMA, chip, {"format": format, "layers": layers})
    return layout, max(layout.graphs, key=lambda graph: sum(x.job.name == "table" for x in graph))


@pytest.mark.parametrize("format", ["q4_0", "bf16"])
@pytest.mark.thinned(2)
def test_a_token_is_one_graph_of_eight_launches_a_layer(format):
    (_, fewer), (layout, more) = token_graph(format, 1), token_graph(format, 3)
    assert len(more) - len(fewer) <= 2 * 8
    [loop] = (step for step in layout.plan.steps if isinstance(step, Loop))
    assert sum(isinstance(step, Graph) for step in loop.body) == 1
    assert not any(isinstance(step, Download) for step in outline(layout.plan.steps))
    weights = (3 * 2048 * (2 * 2048 + 2 * 512 + 3 * 8192) + 128256 * 2048) // 32
    assert sum(x.cost.bytes for x in more) < 1.1 * weights * {"bf16": 64, "q4_0": 18}[format]


@pytest.mark.parametrize("chip", ["a100", "h100"])
@pytest.mark.parametrize("format", ["bf16", "q4_0"])
def test_a_token_spills_nothing(format, chip, slow):
    layout, graph = token_graph(format, 2, chip)
    binaries = stand_in.real_binaries([each.job for each in graph], layout.chip)
    assert not [x.name for x in binaries.values() if compiling.usage(x, layout.chip).spilled_bytes]


@pytest.mark.parametrize("format", ["q4_0", "bf16"])
def test_a_llama_gives_the_interpreters_scores(format, slow):
    source = LLAMA.read_text().replace("report(format = name,", "print (").replace("[0])", ")")
    settings = TINY | {"format": format, "context": 80, "checked": 1, "rounds": 1}
    found, expected = (engines.printed(source, x, settings) for x in ("cuda", "interpreter"))
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine["first"], theirs["first"], atol=1e-3)


def test_the_earlier_of_two_failures_is_reported():
    """The host finds the second, before the graph with the first has been launched."""
    source = """
        var x = normal(3)
        for i in range(3) {
          x = x * x[argmax(x) + 3 * i]
          x[3 * i : 3 * i + 1] = 0
        }
        print x"""
    with pytest.raises(RunError, match=r"index \d is out of range"):
        engines.run(source, "cuda")


def test_under_mixed_many_rows_meet_blocks_on_tensor_cores():
    source = """
        precision mixed
        let w, x = narrow(normal(20, 96), "q4_0"), normal(17, 96)
        print (w * 1, x, x @ transpose(w))"""
    [(w, x, found)] = engines.printed(source, "cuda")
    w, x = (each.astype(ml_dtypes.bfloat16).astype(float) for each in (w, x))
    assert_close(found, x @ w.T)
    assert not widens(source.replace("w * 1, ", ""))


@pytest.mark.thinned
def test_the_engine_batches_and_reuses_a_prefix(tmp_path):
    folder = QWEN.write_folder(tmp_path / "qwen")
    chat, lines = Chat(folder, "f32", device="cuda", parallel=2, context=100), ["Why", "because"]
    settings = {"temperature": 0, "max_tokens": 2, "logprobs": True, "ignore_eos": True}
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda line: chat.answer(line, **settings), lines))
    for line, message in zip([*lines, "Why"], [*found, chat.answer("Why", **settings)]):
        expected = QWEN.spelled(QWEN.answer(QWEN.opening() + QWEN.question(line), 2))
        assert bytes(b for x in message["logprobs"] for b in x["bytes"]) == expected


@pytest.mark.thinned
def test_the_cache_must_fit_what_the_gpu_has_free(tmp_path, driver, monkeypatch):
    driver.memory = sum(high - low for low, high in driver.extents()) + 5000
    assert cuda.device().free_bytes() == 5000
    driver.memory = 1 << 36
    monkeypatch.setattr(cuda.Device, "free_bytes", lambda _: 5000)
    with pytest.raises(UsageError, match=r"a context of 100 needs .*more than is free"):
        Chat(QWEN.write_folder(tmp_path / "qwen"), "f32", device="cuda", context=100)
