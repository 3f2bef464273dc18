"""What loops cost, read from their plans."""

import math

import pytest

from mountain_goat.schedule.printing import listing
from mountain_goat.schedule.steps import Loop, walk
from tests.programs.plans import launches, plan_of

TRAINING = """
const steps = 1
def loss(w) = sum(tanh(w @ w))
var w = normal(8, 8)
for step in range(steps) {
  w = w - 0.1 * grad(loss)(w)
  if step % 7 == 0 { report(step = step, loss = loss(w)) }
}
"""
RECURRENCE = """
def f(x) {
  var y = zeros(100_000)
  for i in range(1, 100_000) { y[i] = tanh(y[i - 1]) + x[i] }
  return sum(y)
}
print grad(f)(normal(100_000))
"""
CACHE = """
def put(c, i) {
  var d = c
  d[i] = uniform(16)
  return d
}
var c = zeros(1000, 16)
var r = (keys = zeros(1000, 16), n = 0)
for i in range(1000) {
  BODY
}
print (c, r)
"""


def test_the_plan_and_its_memory_do_not_depend_on_the_count():
    short, long = (plan_of(TRAINING, {"steps": steps}) for steps in (10, 1_000_000))
    assert listing(short) == listing(long)
    assert short.arena.static_bytes == long.arena.static_bytes
    assert not long.arena.cells


def test_the_gradient_of_a_recurrence_keeps_only_what_each_trip_overwrites():
    plan = plan_of(RECURRENCE)
    assert plan.arena.static_bytes < 10 * 8 * 100_000
    for loop in (step for step in walk(plan.steps) if isinstance(step, Loop)):
        assert max(math.prod(each.kernel.shape) for each in launches(loop.body)) == 1


@pytest.mark.parametrize(
    "body",
    [
        "c[i] = uniform(16)",
        "c[i] += c[999 - i] + 1",
        "c = put(c, i)",
        "c = put(put(c, i), 999 - i)",
        "r.keys = put(r.keys, i)",
        "if i % 2 == 0 { c[i] = 1 }",
        "if i % 2 == 0 { c = put(c, i) } else { c[0] = i }",
        "for j in range(16) { c[i, j] = j }",
        "c[random_int(1000, 2)] = 1",
        "c[i] = 1\nif sum(c[i]) > uniform() { break }",
        "let old = c[i]\nc[i] = 1\nr.keys[i] = old",
    ],
)
def test_writing_a_row_costs_a_row(body):
    plan = plan_of(CACHE.replace("BODY", body))
    loop = next(step for step in walk(plan.steps) if isinstance(step, Loop))
    assert max(math.prod(each.kernel.shape) for each in launches(loop.body)) <= 32, listing(plan)


@pytest.mark.parametrize(
    "body",
    [
        "if x[t, 0] > 0 { y[t] = tanh(y[t - 1]) + x[t] }",
        "if t % 2 == 0 { y[t] = y[t - 1] * x[t] } else { y[t - 1] = sin(y[t]) }",
        "for j in range(16) { if j > 3 { y[t, j] = tanh(y[t - 1, j]) + x[t, j] } }",
    ],
)
def test_the_gradient_of_writes_in_branches_and_inner_loops_keeps_only_rows(body):
    plan = plan_of(f"""
        def f(x) {{
          var y = x
          for t in range(1, 20_000) {{ {body} }}
          return sum(y)
        }}
        print grad(f)(normal(20_000, 16))
    """)
    assert plan.arena.static_bytes < 16 * 8 * 20_000 * 16
    for loop in (step for step in walk(plan.steps) if isinstance(step, Loop)):
        assert max(math.prod(each.kernel.shape) for each in launches(loop.body)) <= 256, listing(
            plan
        )
