"""An unrolled program becomes a loop, unless anything could tell the difference."""

import numpy as np
import pytest

from mountain_goat import CompileError, RunError
from mountain_goat.driver import pipeline
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.control_ops import For
from mountain_goat.ir.operation import walk
from mountain_goat.syntax.sources import source_from_text
from tests.engines import printed, run

STEPS = 80
START = "let m = [[0.5, 0.25], [0.125, 0.5]]\nlet x0 = [[1.0, 2.0]]\nlet y0 = [[3.0, 5.0]]\n"


def unrolled(step, end="print x80\nprint y80", start=START):
    return start + "".join(step(i + 1, i) + "\n" for i in range(STEPS)) + end


def plain(now, before):
    return f"let x{now} = y{before} @ m + 1\nlet y{now} = x{before} - x{now} * 0.5"


def states():
    m, x, y = np.array([[0.5, 0.25], [0.125, 0.5]]), np.array([[1.0, 2]]), np.array([[3.0, 5]])
    for _ in range(STEPS + 1):
        yield x, y
        x, y = y @ m + 1, x - (y @ m + 1) * 0.5


def loops(source):
    function = pipeline.elaborate(source_from_text(source, "test.mg"), Interface(), None)
    return sum(isinstance(op, For) for op in walk(function.body.block))


@pytest.mark.parametrize("engine", ["interpreter", "optimised"])
def test_repeated_lines_become_one_loop(engine):
    assert loops(unrolled(plain)) == 1
    np.testing.assert_allclose(printed(unrolled(plain), engine), list(states())[-1], rtol=1e-12)


@pytest.mark.parametrize("step", [1, 2, 30, 77, 78, 79])
@pytest.mark.parametrize(
    "reader", ["print x{0}", "def f() = x{0}\nprint f()", "if true {{\nprint x{0}\n}}"]
)
def test_a_value_from_the_middle_can_still_be_read(step, reader):
    [found] = printed(unrolled(plain, reader.format(step)), "interpreter")
    np.testing.assert_allclose(found, list(states())[step][0], rtol=1e-12)


def test_names_may_be_reused():
    source = unrolled(lambda *_: "let x0 = x0 + 1\nlet y0 = y0 + x0", "print y0")
    assert loops(source) == 1
    np.testing.assert_array_equal(printed(source, "interpreter"), [[[3323, 3405]]])


def test_one_different_number_is_kept():
    def step(now, before):
        return f"let x{now} = x{before} + {100 if now == 60 else 1}\nlet y{now} = y{before} + 1"

    np.testing.assert_array_equal(
        printed(unrolled(step), "interpreter"), [[[180, 181]], [[83, 85]]]
    )


def test_random_draws_stay_distinct():
    def step(now, before):
        return f"let x{now} = x{before} + uniform(1, 2)\nlet y{now} = y{before} + 1"

    [draws] = printed("print uniform(80, 2)", "interpreter")
    np.testing.assert_allclose(
        printed(unrolled(step), "interpreter")[0], draws.sum(0) + np.array([[1, 2]])
    )


def test_an_error_keeps_its_own_line():
    def step(now, before):
        return f"let x{now} = small(x{before} + 1)\nlet y{now} = y{before} + 1"

    start = START + "def small(x) {\nassert max(x) < 52\nreturn x\n}\n"
    with pytest.raises(RunError, match=r"test.mg:106: note: in this call of small"):
        run(unrolled(step, start=start), "interpreter")


def test_a_shape_that_changes_is_checked_on_every_line():
    def step(now, before):
        return f"let x{now} = shorter(x{before})\nlet y{now} = y{before} + 1"

    start = "def shorter(x) = x[1:] + x[0]\nlet x0 = uniform(50)\nlet y0 = [[1.5]]\n"
    with pytest.raises(CompileError, match=r"test.mg:104: note: in this call of shorter"):
        run(unrolled(step, start=start), "interpreter")
