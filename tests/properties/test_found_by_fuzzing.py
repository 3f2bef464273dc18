"""Shrunk programs that once failed. Seeds would not keep them, as the generator changes."""

import pytest

from tests.engines import NARROW_ENGINES
from tests.properties.agreement import check, check_pairs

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


def test_a_product_goes_into_a_window_of_at_most_one_element():
    source = """
def f(x) {
  seed(1)
  var v = tensor(random_int(7, 1) - 3)
  for i in range(random_int(4)) {
    if v @ v > 0 {
    } else {
      let n = (i * 5 + random_int(3)) % 2
      v[:n] = (v[:n] - tensor(random_int(7, 1) - 3)[:n]) % 7 - 3
    }
  }
  return sum(x * x) + sum(v * 3)
}
let x = tensor(random_int(7, 1) - 3)
print (jvp(grad(f), x, x * 2)[1], grad(y => sum(grad(f)(y) * x * 2))(x))
"""
    check_pairs(source, "threaded")
