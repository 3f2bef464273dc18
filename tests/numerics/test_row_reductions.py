"""Reductions along rows against NumPy, at counts that leave rows over when several go abreast."""

import numpy as np
import pytest

from tests.engines import WIDE_ENGINE, printed

PROGRAM = """
{keyword} m = 1
{keyword} n = 1
var x = tensor(random_int(7, m, n) - 3)
var totals = ones(m, 1)
print x
print exp(x - row_max(x)) / row_sum(exp(x - row_max(x)))
for step in range(2) {{
  totals = totals + row_sum(x)
  x = x + 1
}}
print (x, totals)
"""


@pytest.mark.parametrize("keyword", ["const", "param"])
@pytest.mark.parametrize("engine", ["threaded", "avx2", WIDE_ENGINE])
@pytest.mark.parametrize("sizes", [(1, 4), (32, 3), (33, 4), (35, 70), (1002, 515)], ids=str)
def test_each_row_counts_once(sizes, engine, keyword):
    x, shares, (later, totals) = printed(
        PROGRAM.format(keyword=keyword), engine, dict(zip("mn", sizes))
    )
    np.testing.assert_allclose(shares, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-13)
    np.testing.assert_array_equal(later, x + 2)
    np.testing.assert_array_equal(totals, 1 + (2 * x + 1).sum(1, keepdims=True))
