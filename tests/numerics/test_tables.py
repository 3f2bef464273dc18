"""`tabulate`, on both devices, against the loops that it stands for."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from mountain_goat import RunError
from mountain_goat.schedule.steps import Loop, Parallel, walk
from tests import engines
from tests.gpu.plans import layout_of
from tests.programs.plans import plan_of

_BODIES = {
    "a window": "return x[i : i + 3] * x[i]",
    "a length of its own": "return sum(exp(x[:i])) + max(x[i:], axis = 0)",
    "a reshape": "return transpose(reshape(x[i : i + 2] + 1, 4, 3))[::-1, 1:]",
    "writes": "var y = x * i\n y[i, ::2] = -1\n y[::-3, 1] = y[:3, 0]\n return y",
    "a concat": "return concat((x[i] * 2, [tensor(i)], x[0, :2]))",
    "products": "let y = x * i\n return y @ transpose(x) @ wide @ transpose(wide) @ y[:, 0]",
    "a batch of products": "let y = reshape(wide[:6] * i, 2, 3, 20)\n return y @ transpose(y)",
    "gathers": "let y = x + i\n return x[ids] + y[ids, ::-1] * y[0, ids[i] % 6]",
    "scatters": "var y = add_at(x * i, ids, x[:5])\n y[ids % 3, 0] = x[:5, i]\n return y",
    "a sort": "let y = floor(x * i)\n return cumsum(sort(y)) + argsort(y, axis = 0)",
    "a loop": "var y, z = x[0], x[1]\n for j in range(i) { y, z = z, y + x[j] }\n return y * z",
    "branches": "var y = x[i]\n if y[0] > 0 { y *= 2 } else if i == 1 { y = -y }\n return y",
    "a while": "var n = i * 3 + 1\n while n < 50 and n % 7 != 0 { n = n * 2 + 1 }\n return n",
    "a table": "return tabulate(j => x[i, j] * j, 4)",
    "a gradient": "return grad(y => sum(tanh(y[:i] @ transpose(x)) ** 2))(x)",
    "bools": "return (any(x > i, axis = 0), all(x[i] < 1))",
}
_OPENING = "let x, wide, ids = normal(8, 6), normal(8, 20), random_int(8, 5)\n"
TABLES = {
    f"a table with {name}": f"{_OPENING}def f(i) {{\n {body}\n}}\nprint tabulate(f, 4)"
    for name, body in _BODIES.items()
}


@pytest.mark.parametrize(
    "engine", ["threaded", *(pytest.param(x, marks=pytest.mark.thinned(3)) for x in ("cuda", "O0"))]
)
@pytest.mark.parametrize("name", TABLES)
def test_it_means_what_the_calls_do(name, engine):
    written_out = TABLES[name].replace("tabulate(f, 4)", "stack((f(i) for i in range(4)))")
    [found], [expected] = (
        engines.printed(TABLES[name], engine),
        engines.printed(written_out, "interpreter"),
    )
    for pair in zip(*(x if isinstance(x, list) else [x] for x in (found, expected)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("name", TABLES)
def test_it_is_one_kernel(name):
    for steps in (plan_of(TABLES[name]).steps, layout_of(TABLES[name]).plan.steps):
        assert not any(isinstance(step, Loop) and step.why_unfused for step in steps)
    assert sum(isinstance(step, Parallel) for step in walk(plan_of(TABLES[name]).steps)) == 1


HEAVY = """
param n = 40
param bad = 99
let x = normal(n, n)
def f(i, j) {
  assert i * 8 + j < bad, "entry {i}, {j}"
  var y = x
  for _ in range(j) { y = tanh(y @ x) * i }
  return sum(y * normal(n), axis = 0)
}
print tabulate(f, 7, 8)
"""


def test_any_number_of_threads_gives_the_same_bits():
    alone, *shared = (engines.printed(HEAVY, "optimised", threads=n)[0] for n in (1, 2, 5))
    np.testing.assert_allclose(alone, engines.printed(HEAVY, "interpreter")[0], atol=1e-4)
    assert all(np.array_equal(alone, each) for each in shared)


def test_threads_report_the_first_index_that_fails():
    with pytest.raises(RunError, match="entry 2, 5"):
        engines.printed(HEAVY, "optimised", {"bad": 21}, threads=5)


@pytest.mark.parametrize("endless", [0, 7])
def test_ctrl_c_is_heard_whichever_thread_never_ends(endless, tmp_path):
    (path := tmp_path / "f.mg").write_text(f"""
        def f(i) {{
          var y = ones(64, 64)
          while i == {endless} and y[0, 0] < 2 {{ y = tanh(y @ y) }}
          return sum(y)
        }}
        print 1
        print tabulate(f, 8)""")
    with subprocess.Popen(
        [sys.executable, "-m", "mountain_goat", "run", "--threads", "2", path],
        stdout=subprocess.PIPE,
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
