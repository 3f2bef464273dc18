"""Kernels that run block by block, with their intermediates in a thread's own memory."""

import numpy as np

from tests.engines import TILED_ENGINE, printed


def test_an_intermediate_that_is_read_backwards_from_a_length_that_varies():
    source = """
        let n = len(arange(9)[:random_int(1) + 7])
        let x = tensor(random_int(9, 4, 3, n))
        print x
        print cumsum(x)[..., ::-1] + x
    """
    x, found = printed(source, TILED_ENGINE)
    np.testing.assert_array_equal(found, x.cumsum(-1)[..., ::-1] + x)
