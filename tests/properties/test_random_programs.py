"""Random programs mean the same on every engine. `fuzz.py` tries more seeds, and shrinks."""

import pytest

from tests.engines import NARROW_ENGINES
from tests.properties.agreement import check, check_pairs, source_of
from tests.properties.generator import program, transformed


@pytest.mark.thinned(10)
@pytest.mark.parametrize("seed", range(60))
def test_engines_agree(seed):
    source = source_of(program(seed))
    print(source)
    check(source, NARROW_ENGINES[seed % 2])


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.thinned(5)
def test_transformations_agree_with_loops_and_with_each_other(seed):
    source = source_of(transformed(seed))
    print(source)
    check_pairs(source, "interpreter" if seed % 2 else "threaded")
