"""Products in bf16, on whichever lowering this CPU runs, against ml_dtypes' rounding."""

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
def total(a, b) = sum(a @ b)
def slope(a, b) = grad(total)(a, b)
"""
FAST = host()._replace(vector_bytes=64, registers=32, fast_bf16=True)
ZEN_4 = Target.of("x86_64-unknown-linux-gnu", "znver4", "+avx,+avx2,+fma,+avx512f,+avx512bf16")


def module_for(target, precision="mixed", threads=3):
    return Module(source_from_text(SOURCE, "f.mg"), Options({}, precision, target=target), threads)


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def factors(rows, depth, columns):
    random = np.random.default_rng(0)
    return (random.normal(size=s).astype(np.float32) for s in ((rows, depth), (depth, columns)))


@pytest.mark.parametrize("shape", [(32, 32, 32), (101, 77, 67), (50, 1101, 300)])
def test_both_factors_are_rounded(shape):
    module, (a, b) = module_for(FAST), factors(*shape)
    expected = rounded(a) @ rounded(b)
    assert abs(expected - a @ b).max() > 1e-2
    for found in (module.plain(a, b), module.left(a.T, b), module.any_size(a, b)):
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4)
    np.testing.assert_allclose(module.right(a, b.T), np.maximum(expected, 0), rtol=0, atol=2e-4)
    assert np.array_equal(module.plain(a, b), module_for(FAST, threads=1).plain(a, b))


def test_gradients_are_rounded_too():
    a, b = factors(40, 40, 40)
    np.testing.assert_allclose(module_for(FAST).slope(a, b)[0], rounded(b).sum(1), atol=1e-5)


def test_ties_go_to_even_and_nan_survives():
    a = np.zeros((32, 32), np.float32)
    a[:3, 0] = np.array([0x3F808000, 0x3F818000, 0x7F800001], np.uint32).view(np.float32)
    found = module_for(FAST).plain(a, np.ones((32, 32), np.float32))[:3, 0]
    np.testing.assert_array_equal(found, [1, 1.015625, np.nan])


def test_elsewhere_it_is_plain_f32():
    a, b = factors(64, 64, 64)
    slow = host()._replace(fast_bf16=False)
    assert np.array_equal(module_for(slow).plain(a, b), module_for(slow, "f32").plain(a, b))


def test_the_instructions_appear_only_where_they_are_faster():
    program = 'precision mixed\nlet x: tensor[256, 256] = load("x.npy")\nprint x @ x'
    text = assembly_of(program, ZEN_4)
    assert text.count("vdpbf16ps") >= 24 and "ps2bf16" in text and "__truncsfbf2" not in text
    assert "bf16ps" not in assembly_of(
        program, Target.of(ZEN_4.triple, "sapphirerapids", ZEN_4.features)
    )
