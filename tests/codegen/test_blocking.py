"""The choice of blocking, apart from any code."""

from itertools import product

import pytest

from mountain_goat.codegen.cpu.blocking import Shapes, choose_blocking
from mountain_goat.ir.sizes import symbol
from tests.codegen.test_vector_instructions import TARGETS

AVX2 = TARGETS["avx2"]


def dense(rows, depth, columns, item=4):
    return Shapes(item, 1, rows, columns, depth, (depth, 1), (columns, 1), stored=True)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_tiles_fit_the_registers_and_blocks_the_cache(target):
    for *extents, item in product(*[(1, 7, 64, 1000, 5000, symbol("n"))] * 3, (4, 8)):
        chosen = choose_blocking(dense(*extents, item), target)
        rows, vectors, lanes, *_ = chosen.tile
        # The sums, the shorter side, and one vector of the longer side as it passes.
        assert rows * vectors + min(rows, vectors) + 1 <= target.registers
        assert lanes * item <= target.vector_bytes
        assert chosen.width % chosen.tile.columns == 0
        assert chosen.depth * chosen.width * item <= target.second_cache


def test_a_small_product_packs_nothing():
    chosen = choose_blocking(dense(32, 32, 32), AVX2)
    assert not (chosen.packs_left or chosen.packs_right or chosen.streams)


def test_a_transposed_right_factor_is_packed():
    assert choose_blocking(dense(32, 32, 32)._replace(right=(1, 32)), AVX2).packs_right


def test_one_row_streams_a_large_matrix():
    assert choose_blocking(dense(1, 2048, 2048), AVX2).streams


def test_a_product_with_no_memory_is_summed_in_one_block():
    assert choose_blocking(dense(500, 1000, 500)._replace(stored=False), AVX2).depth == 1000
