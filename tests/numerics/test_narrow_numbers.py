"""Narrow formats, against the `gguf` package and ml_dtypes, in each way that a CPU has."""

import gguf
import ml_dtypes
import numpy as np
import pytest

from mountain_goat.api.modules import Module
from mountain_goat.codegen.target import Target, host
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Options
from mountain_goat.environment.interface import Interface
from mountain_goat.formats import FORMATS
from mountain_goat.syntax.sources import source_from_text
from tests.codegen.test_vector_instructions import assembly_of
from tests.engines import printed

BLOCK_FORMATS = [name for name, format in FORMATS.items() if format.coding]
WIDE = host()._replace(vector_bytes=64, registers=32)
WAYS = [WIDE._replace(dots="unsigned"), host()._replace(vector_bytes=16, dots="signed")]
WAYS += [host()._replace(vector_bytes=32, dots="pairs"), WIDE._replace(dots="amx")]
WAYS += [WAYS[-1]._replace(features=host().features.replace("+amx", "-amx"))]
BASELINE = Target.of(host().triple, "x86-64") if host().is_x86 else host()
USES = """
def whole() = w
def rows(ids) = w[ids]
def times(x) = x @ transpose(w)
def any_rows(x: tensor[?, 512]) = relu(x @ transpose(w))
def any_size(x: tensor[?, ?]) = x @ transpose(w)
def from_the_left(x) = w @ transpose(x)
def exactly(x) = x @ transpose(narrow(w, "f32"))
def energy(x) = sum(x @ transpose(w))
def slope(x) = grad(energy)(x)
"""


def module_of(source, target=None, threads=3, optimise=True):
    options = Options({}, "f32", optimise, target or host())
    return Module(source_from_text(source, "f.mg"), options, threads)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def stored(folder, name, rows=53):
    """Random bits in a .gguf, the source of a module on them, and the package's reading of them."""
    format, kind = FORMATS[name], gguf.GGMLQuantizationType[name.upper()]
    random = np.random.default_rng(1)
    blocks = random.integers(0, 256, (rows, 512 // format.block, format.bytes), np.uint8)
    for at in format.coding.halves:
        blocks[..., at : at + 2] = (
            random.normal(size=(*blocks.shape[:2], 1)).astype("f2").view("u1")
        )
    if name == "mxfp4":  # From subnormal scales up to those that would overflow a product.
        blocks[..., 0] = np.where(blocks[..., 0] < 32, blocks[..., 0] % 3, blocks[..., 0] % 8 + 122)
    writer = gguf.GGUFWriter(folder / "w.gguf", "test")
    writer.add_tensor("w", blocks.reshape(rows, -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    source = f'let w = load("{folder}/w.gguf").w\n{USES}'
    return source, gguf.dequantize(blocks.reshape(rows, -1), kind)


def in_bytes(x):
    blocks = x.reshape(-1, 32)
    scale = abs(blocks).max(1, keepdims=True) / np.float32(127)
    return (np.rint(blocks / scale.astype("f8")) * scale).reshape(x.shape)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-6 * abs(expected).max())


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_blocks_are_read_and_multiplied(tmp_path, name):
    source, w = stored(tmp_path, name)
    module, x, ids = module_of(source), normal(29, 512), np.array([[52, 0], [17, 17]])
    assert np.array_equal(module.whole(), w) and np.array_equal(module.rows(ids), w[ids])
    many = module.times(x)
    assert_close(many, in_bytes(x) @ w.T)
    assert np.array_equal(module.times(x[5]), many[5])


@pytest.mark.parametrize("name", ["q8_0", "q5_1", "q6_k", "q2_k", "iq4_xs"])
@pytest.mark.parametrize("target", WAYS, ids=lambda target: target.dots)
@pytest.mark.thinned(5)
def test_other_ways_to_multiply_bytes(tmp_path, name, target):
    source, w = stored(tmp_path, name, rows=40)
    module, x = module_of(source, target), normal(7, 512)
    assert_close(module.times(x), in_bytes(x) @ w.T)
    assert_close(module.times(x[0]), in_bytes(x[0]) @ w.T)
    assert np.array_equal(module.times(x[0]), module.times(x)[0])


def test_every_use_of_blocks(tmp_path):
    source, w = stored(tmp_path, "q8_0", rows=700)
    module, x = module_of(source), normal(29, 512)
    many = module.times(x)
    assert np.array_equal(many, module_of(source, threads=1).times(x))
    for count in (0, 1, 29):
        assert np.array_equal(module.any_rows(x[:count]), np.maximum(many[:count], 0))
    assert np.array_equal(module.any_size(x), many)
    assert np.array_equal(module.from_the_left(x), many.T)
    assert np.array_equal(module.times(x[:28].reshape(4, 7, 512)).reshape(28, -1), many[:28])
    assert np.array_equal(module.rows(np.array(33)), w[33])
    assert_close(module.exactly(x), x.astype("f8") @ w.T)
    assert_close(module_of(source, optimise=False).times(x), x.astype("f8") @ w.T)
    assert_close(module.slope(x)[3], w.astype("f8").sum(0))


@pytest.mark.parametrize("shape", [(3, 32, 5), (17, 64, 100), (33, 96, 290)])
@pytest.mark.parametrize("target", [host(), WAYS[-1]], ids=["here", "amx"])
def test_blocks_at_the_edges_of_tiles_and_streams(shape, target):
    (rows, depth, columns), kind = shape, gguf.GGMLQuantizationType.Q4_0
    x, w = normal(rows, depth), normal(depth, columns).T
    module = module_of('def f(x, w) = x @ transpose(narrow(w, "q4_0"))', target)
    many = module.f(x, w)
    assert_close(many, in_bytes(x) @ gguf.dequantize(gguf.quantize(w, kind), kind).T)
    assert np.array_equal(module.f(x[1:3], w), many[1:3])


def test_awkward_rows_stay_apart(tmp_path):
    source, w = stored(tmp_path, "q8_0")
    x = normal(6, 512)
    x[0], x[1, 40], x[2, 7], x[3] = 0, np.nan, 1e4, x[3] * 1e30
    found = module_of(source).times(x)
    assert not found[0].any() and np.isnan(found[1]).all()
    for row in range(2, 6):
        assert_close(found[row], in_bytes(x[row]) @ w.T)


@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
@pytest.mark.parametrize("optimise", [True, False])
def test_rounding_to_blocks(name, optimise):
    x, kind = normal(3, 70, 64), gguf.GGMLQuantizationType[name.upper()]
    x[0, 0], x[0, 1, :4], x[0, 2] = 0, (127, 0.5, -1.5, -127), x[0, 2] * 1e-5
    found = module_of(f'def f(x) = narrow(x, "{name}")', optimise=optimise).f(x)
    assert np.array_equal(found, gguf.dequantize(gguf.quantize(x, kind), kind))


@pytest.mark.parametrize("name, dtype", [("bf16", ml_dtypes.bfloat16), ("f16", np.float16)])
@pytest.mark.parametrize("target", [host(), BASELINE], ids=["here", "baseline"])
def test_rounding_to_halves(name, dtype, target):
    low_bits = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001], np.uint32)
    x = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | low_bits).view(np.float32)
    found = module_of(f'def f(x) = narrow(x, "{name}")', target).f(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("rows", [1, 3, 50])
def test_products_on_halves(rows):
    module = module_of("""
        def plain(x, w) = narrow(x, "f16") @ narrow(w, "f16")
        def turned(x, w) = narrow(x, "f16") @ transpose(narrow(w, "f16"))
    """)
    x, w = normal(rows, 77), normal(77, 300)
    expected = x.astype("f2").astype("f8") @ w.astype("f2")
    assert_close(module.plain(x, w), expected)
    assert_close(module.turned(x, w.T), expected)


@pytest.mark.parametrize(
    "triple, features, instruction",
    [
        ("x86_64", "+avx,+avx2,+fma,+f16c", "vpmaddubsw"),
        ("x86_64", "+avx,+avx2,+fma,+f16c,+avxvnni", "vpdpbusd"),
        ("x86_64", "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw", "vpmaddubsw\t%zmm"),
        ("x86_64", "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512vnni", "vpdpbusd"),
        ("x86_64", "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+amx-bf16,+amx-int8", "tdpbssd"),
        ("aarch64", "+neon,+dotprod", "sdot"),
    ],
)
def test_the_instruction_appears(triple, features, instruction):
    program = """precision f32
    let x: tensor[64, 256] = load("x.npy")
    print x @ transpose(narrow(x, "q8_0"))"""
    cpu = "generic" if triple == "aarch64" else "x86-64"
    text = assembly_of(program, Target.of(f"{triple}-unknown-linux-gnu", cpu, features))
    assert text.count(instruction) >= (1 if "amx" in features else 90)


VIEWS = {
    "w[16:48]": "q4_k",
    "w[3:40, 256:]": "q4_k",
    "w[32:, 256:]": "q4_k",
    "w[::-2]": "q4_k",
    "reshape(w, 2, 32, 512)[at]": "q4_k",
    "reshape(w, 128, 256)": "q4_k",
    "reshape(permute(reshape(w, 64, 2, 256), 1, 0, 2), 128, 256)": "q4_k",
    "w[at : at + 20, 256 * at : 256 * at + 256]": "q4_k",
    "reshape(w, 4, 16, 512)[[3, 0]][at]": "q4_k",
    "w[[5, 2, 60]][[2, 2]]": "q4_k",
    "w[:, 128:384]": None,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.thinned(2)
def test_a_view_that_cuts_no_block_stays_quantised(tmp_path, view):
    source, w = stored(tmp_path, "q4_k", rows=64)
    source += f"def seen(at: int[1]) = (at => {view})(at[0])\n"
    source += "def viewed(x, at) = x @ transpose(seen(at))\n"
    names = {"reshape": lambda x, *n: x.reshape(n), "permute": lambda x, *n: x.transpose(n)}
    module, at, expected = module_of(source), np.array([1]), eval(view, names | {"w": w, "at": 1})
    assert module.seen.__doc__.endswith(" in q4_k") == bool(VIEWS[view])
    assert_close(module.seen(at), expected)
    assert_close(module.seen.keep(at).get(), expected)
    for x in (normal(1, expected.shape[1]), normal(7, expected.shape[1])):
        assert_close(module.viewed(x, at), (in_bytes(x) if VIEWS[view] else x) @ expected.T)


EXPERTS = """
let experts = reshape(w, 4, 16, 512)
def each(x, ids) = x @ transpose(experts[ids])
def shared(x, ids) = experts[ids] @ x
def across(y, ids) = y @ experts[ids]
def back(x, y, ids) = grad(x => sum(y * each(x, ids)))(x)
def unswapped(y) = y @ w
def swapped(y) = transpose(w) @ y
def plain(table, x, ids: int[?]) = x @ table[ids]
"""


@pytest.mark.parametrize("ids", [[2], [[3, 0, 3], [3, 1, 0]]], ids=str)
def test_a_product_with_chosen_matrices(tmp_path, ids):
    source, w = stored(tmp_path, "q8_0", rows=64)
    module, ids = module_of(source + EXPERTS), np.array(ids)
    chosen, x, y = w.reshape(4, 16, 512)[ids], normal(*ids.shape, 2, 512), normal(*ids.shape, 2, 16)
    assert_close(module.each(x, ids), in_bytes(x) @ chosen.mT)
    assert_close(module.shared(normal(512), ids), chosen @ in_bytes(normal(512)))
    assert_close(module.across(y, ids), y @ chosen)
    assert_close(module.back(x, y, ids), y @ chosen)
    table = normal(3, 512, 9)
    for picks in (ids.ravel() % 3, ids.ravel()[:0]):
        np.testing.assert_allclose(
            module.plain(table, x[..., 0, :].reshape(-1, 512)[:1], picks),
            x[..., 0, :].reshape(-1, 512)[:1] @ table[picks],
            atol=1e-4,
        )


def test_a_product_across_blocks_widens_a_panel_at_a_time(tmp_path):
    source, w = stored(tmp_path, "q4_0", rows=64)
    module, y = module_of(source + EXPERTS), normal(3, 5, 64)
    assert_close(module.unswapped(y), y @ w)
    assert_close(module.swapped(y[0].T), w.T @ y[0].T)


@pytest.mark.parametrize(
    "product",
    [
        "x @ reshape(w, 2048, 512)[:512]",
        "w[int(x[0, :3])] @ x[0]",
        "x @ transpose(w[int(x[0, 0])])",
    ],
)
def test_no_quantised_factor_is_widened_whole(tmp_path, product):
    stored(tmp_path, "q8_0", rows=2048)
    text = f"""precision f32
        let w, x = reshape(load("{tmp_path}/w.gguf").w, 8, 256, 512), uniform(1, 512)
        print sum({product})"""
    with pipeline.compiling():
        function = pipeline.elaborate(source_from_text(text, "p.mg"), Interface(), None)
        arena = pipeline.generate(function, host(), True).plan.arena
    assert arena.static_bytes - 2048 * 16 * 34 < 256 * 512


@pytest.mark.parametrize("name", BLOCK_FORMATS)
@pytest.mark.thinned(3)
def test_a_gpu_widens_views_of_blocks(tmp_path, name):
    _, w = stored(tmp_path, name, rows=3)
    [found] = printed(f'precision f32\nprint load("{tmp_path}/w.gguf").w[::2, 256:]', "cuda")
    assert_close(found, w[::2, 256:])


@pytest.mark.parametrize("target", [host(), *WAYS], ids=["here", *(x.dots for x in WAYS)])
@pytest.mark.parametrize("name", ["f32", "bf16", "f16", "q8_0", "q4_0"])
@pytest.mark.thinned(6)
def test_a_row_gets_the_same_bits_among_any_number(name, target):
    module = module_of(
        f'def f(x: tensor[?, 1184], w) = 2 * (x @ transpose(narrow(w, "{name}")))', target
    )
    x, w = normal(300, 1184), normal(1184, 77).T.copy()
    many = module.f(x, w)
    np.testing.assert_allclose(many, 2 * x @ w.T, atol=30 if name == "q4_0" else 3)
    for count in (*range(10), 16, 17, 23):
        assert np.array_equal(module.f(x[-count or 300 :], w), many[-count or 300 :]), count
