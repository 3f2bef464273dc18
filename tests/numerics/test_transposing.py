"""Copies that turn a matrix, against NumPy."""

import numpy as np
import pytest

from tests.engines import WIDE_ENGINE
from tests.numerics.evaluation import evaluate

FORMS = {
    "whole": ("transpose(x)", lambda x: x.transpose(0, 2, 1)),
    "first axis last": ("permute(x, 2, 1, 0)", lambda x: x.transpose(2, 1, 0)),
    "a part": ("transpose(x[1, 1:, 1:])", lambda x: x[1, 1:, 1:].T),
    "ints": ("transpose(int(x))", lambda x: x.astype(int).transpose(0, 2, 1)),
}


@pytest.mark.parametrize("engine", ["avx2", "sse", WIDE_ENGINE])
@pytest.mark.parametrize("shape", [(2, 5, 1203), (5, 901, 7), (70, 67, 131)], ids=str)
@pytest.mark.thinned(2)
def test_every_element_finds_its_place(engine, shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    found = evaluate(f"({', '.join(text for text, _ in FORMS.values())})", engine, x=x)
    for result, (_, expected) in zip(found, FORMS.values()):
        np.testing.assert_array_equal(result, expected(x))
