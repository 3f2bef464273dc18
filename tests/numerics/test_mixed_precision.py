"""Products in bf16, on whichever lowering this CPU runs, against ml_dtypes' rounding."""

import re

import ml_dtypes
import numpy as np
import pytest

from mountain_goat.api.modules import Module
from mountain_goat.codegen.target import Target, host
from mountain_goat.driver.programs import Options
from mountain_goat.syntax.sources import source_from_text
from tests.codegen.test_vector_instructions import assembly_of

SOURCE = """
def plain(a, b) = a @ b
def left(a, b) = transpose(a) @ b
def right(a, b) = relu(a @ transpose(b))
def any_size(a: tensor[?, ?], b: tensor[?, ?]) = a @ b
def part(a, b) = a[:, : size(b, 0)] @ b[:, : size(b, 1) // 2]
def spaced(a, b) = a[..., 0] @ b[..., 0]
def bf16(a, b, c) = (a @ narrow(b, "bf16"), a @ transpose(narrow(c, "bf16")))
def f16(a, b, c) = (a @ narrow(b, "f16"), a @ transpose(narrow(c, "f16")))
def total(a, b) = sum(a @ b)
def slope(a, b) = grad(total)(a, b)
"""
WIDE = host()._replace(vector_bytes=64, registers=32)
ZEN_4 = Target.of("x86_64-unknown-linux-gnu", "znver4", "+avx,+avx2,+fma,+avx512f,+avx512bf16")
SAPPHIRE = Target.of(ZEN_4.triple, "sapphirerapids", ZEN_4.features + ",+amx-bf16,+amx-int8")


@pytest.fixture(params=["vectors", "amx"])
def fast(request):
    return WIDE._replace(bf16=request.param)


def module_for(target, precision="mixed", threads=3):
    return Module(source_from_text(SOURCE, "f.mg"), Options({}, precision, target=target), threads)


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def factors(rows, depth, columns):
    random = np.random.default_rng(0)
    return (random.normal(size=s).astype(np.float32) for s in ((rows, depth), (depth, columns)))


@pytest.mark.parametrize("shape", [(32, 32, 32), (101, 77, 67), (50, 1101, 300)])
@pytest.mark.thinned(2)
def test_both_factors_are_rounded(fast, shape):
    module, (a, b) = module_for(fast), factors(*shape)
    expected = rounded(a) @ rounded(b)
    assert abs(expected - a @ b).max() > 1e-2
    for found in (module.plain(a, b), module.left(a.T, b), module.any_size(a, b)):
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4)
    np.testing.assert_allclose(module.right(a, b.T), np.maximum(expected, 0), rtol=0, atol=2e-4)
    assert np.array_equal(module.plain(a, b), module_for(fast, threads=1).plain(a, b))


def test_gradients_are_rounded_too(fast):
    a, b = factors(40, 40, 40)
    np.testing.assert_allclose(module_for(fast).slope(a, b)[0], rounded(b).sum(1), atol=1e-5)


def test_ties_go_to_even_and_nan_survives(fast):
    a = np.zeros((32, 32), np.float32)
    a[:3, 0] = np.array([0x3F808000, 0x3F818000, 0x7F800001], np.uint32).view(np.float32)
    found = module_for(fast).plain(a, np.ones((32, 32), np.float32))[:3, 0]
    np.testing.assert_array_equal(found, [1, 1.015625, np.nan])


def test_what_lies_beside_a_factor_stays_out_of_it(fast):
    a, b = factors(45, 39, 53)
    framed = [np.pad(x, [(0, 0), (0, x.shape[1])], constant_values=np.nan) for x in (a, b)]
    spaced = [np.stack([x, np.full_like(x, np.nan)], -1) for x in (a, b)]
    module = module_for(fast)
    for found in (module.part(*framed), module.spaced(*spaced)):
        np.testing.assert_allclose(found, rounded(a) @ rounded(b), rtol=0, atol=2e-4)


@pytest.mark.parametrize("shape", [(33, 0, 40), (1, 1, 1), (70, 4200, 3), (2, 65, 1100)])
def test_any_size_at_run_time(fast, shape):
    a, b = factors(*shape)
    found = module_for(fast).any_size(a, b)
    np.testing.assert_allclose(found, rounded(a) @ rounded(b), rtol=0, atol=2e-4)


@pytest.mark.parametrize("format", ["bf16", "f16"])
def test_a_narrow_factor(fast, format):
    a, b = factors(71, 70, 90)
    kept = rounded(b.astype(np.float16) if format == "f16" else b)
    for found in getattr(module_for(fast), format)(a, b, b.T):
        np.testing.assert_allclose(found, rounded(a) @ kept, rtol=0, atol=2e-4)


@pytest.mark.skipif(not host().has("avx512bf16"), reason="needs the instructions")
def test_the_stand_ins_give_the_instructions_bits(fast):
    without = re.sub(r"\+(avx512bf16|amx-bf16)", r"-\1", fast.features)
    a, b = factors(50, 300, 70)
    a[:9] *= np.float32(1e-38)
    real, portable = (module_for(x).plain(a, b) for x in (fast, fast._replace(features=without)))
    assert np.array_equal(real, portable)


def test_elsewhere_it_is_plain_f32():
    a, b = factors(64, 64, 64)
    slow = host()._replace(bf16="")
    assert np.array_equal(module_for(slow).plain(a, b), module_for(slow, "f32").plain(a, b))


def test_the_instructions_appear_only_where_they_are_faster():
    program = 'precision mixed\nlet x: tensor[256, 256] = load("x.npy")\nprint x @ x'
    text = assembly_of(program, ZEN_4)
    assert text.count("vdpbf16ps") >= 24 and "ps2bf16" in text and "__truncsfbf2" not in text
    assert "bf16ps" not in assembly_of(
        program, Target.of(ZEN_4.triple, "cooperlake", ZEN_4.features)
    )
    text = assembly_of(program, SAPPHIRE)
    assert text.count("tdpbf16ps") == 4 and "vdpbf16ps" not in text
    assert text.count("ldtilecfg") == text.count("tilerelease") == 1
