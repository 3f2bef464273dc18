"""Shrunk programs that once failed. Seeds would not keep them, as the generator changes."""

import pytest

from tests.engines import NARROW_ENGINES
from tests.properties.agreement import check

PROGRAMS = {
    "an empty window of a column": """
var v = tensor(random_int(7, 5, 1, 1))
v[:, :-1] = tensor(random_int(7, 5, 0, 1))
print v
""",
}


@pytest.mark.parametrize("narrow", NARROW_ENGINES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_engines_agree(name, narrow):
    check(PROGRAMS[name], narrow)
