"""Copies and elementwise work that turn a matrix, against NumPy."""

import numpy as np
import pytest

from tests.engines import WIDE_ENGINE, printed
from tests.numerics.evaluation import evaluate

FORMS = {
    "whole": ("transpose(x)", lambda x: x.transpose(0, 2, 1)),
    "first axis last": ("permute(x, 2, 1, 0)", lambda x: x.transpose(2, 1, 0)),
    "a part": ("transpose(x[1, 1:, 1:])", lambda x: x[1, 1:, 1:].T),
    "ints": ("transpose(int(x))", lambda x: x.astype(int).transpose(0, 2, 1)),
    "a result": ("transpose(x[0]) + x[1, :, 0][none, :]", lambda x: x[0].T + x[1, :, 0]),
    "one operand": (
        "transpose(x[0]) - reshape(x[1], size(x, 2), -1)",
        lambda x: x[0].T - x[1].reshape(x.shape[2], -1),
    ),
    "after a reduction": (
        "transpose(x - max(x, axis = 2)[..., none])",
        lambda x: (x - x.max(2, keepdims=True)).transpose(0, 2, 1),
    ),
}


@pytest.mark.parametrize("engine", ["avx2", "sse", WIDE_ENGINE])
@pytest.mark.parametrize("shape", [(2, 5, 1203), (5, 901, 7), (70, 67, 131)], ids=str)
@pytest.mark.thinned(2)
def test_every_element_finds_its_place(engine, shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    found = evaluate(f"({', '.join(text for text, _ in FORMS.values())})", engine, x=x)
    for result, (_, expected) in zip(found, FORMS.values()):
        np.testing.assert_array_equal(result, expected(x))


def test_a_sum_in_place_takes_each_term_once():
    source = """
        var y = reshape(arange(67 * 133), 133, 67) * 1.0
        let x = reshape(y, 67, 133) + uniform()
        for _ in range(3) { y += transpose(floor(x)) }
        print y
    """
    y = np.arange(67 * 133).reshape(133, 67)
    [found] = printed(source, "avx2")
    np.testing.assert_array_equal(found, y + 3 * y.reshape(67, 133).T)
