"""Random programs mean the same on every engine. `fuzz.py` tries more seeds, and shrinks."""

import pytest

from tests.engines import NARROW_ENGINES
from tests.properties.agreement import check, source_of
from tests.properties.generator import program


@pytest.mark.parametrize("seed", range(60))
def test_engines_agree(seed):
    source = source_of(program(seed))
    print(source)
    check(source, NARROW_ENGINES[seed % 2])
