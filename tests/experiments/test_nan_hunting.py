"""`mgc run --check-nan`."""

from pathlib import Path

import pytest

from tests.experiments.variants import BOOK

HUNT = "run --check-nan f.mg"


def test_it_stops_at_the_first_nan_going_forwards(mgc):
    source = """var x = [3.0, 2.0]
        for step in range(5) {
          x = x - 1
          let root = sqrt(x)
          report(step = step, total = sum(log(root - 5 * (step // 2))))
        }"""
    status, out, err = mgc(HUNT, source)
    assert (status, len(out.splitlines())) == (3, 2)
    assert err.startswith(
        "f.mg:4: error: sqrt made a NaN in the forward pass, at [1] of [2], from -1\n"
    )
    assert "f.mg:2: note: in iteration 2 of this loop" in err
    assert mgc("run f.mg").status == 0


def test_a_nan_in_a_derivative(mgc):
    source = """def f(x) = sum(sqrt(x * x))
        var x = [3.0, 2.0]
        while x[0] > 0 {
          x = x - 1
          print grad(f)(x)
        }"""
    status, _, err = mgc(HUNT, source)
    assert status == 3
    assert err.startswith("f.mg:1: error: ")
    assert "in the derivative of this expression, at [1] of [2], from inf and 0" in err
    assert "f.mg:3: note: in iteration 1 of" in err


def test_a_loop_run_backwards_for_its_derivative_counts_as_written(mgc):
    source = """def f(x) {
          var total = tensor(0)
          for i in range(5) { total = total + sum(sqrt((x - i) * (x - i))) }
          return total
        }
        print grad(f)([1.0])"""
    err = mgc(HUNT, source).err
    assert "in the derivative" in err and "f.mg:3: note: in iteration 1 of" in err


def test_nested_loops_each_give_their_iteration(mgc):
    source = """for i in range(4) {
          for j in range(4) {
            report(x = tensor(i - 2) / ((i - 2) * (i - 2) + j - 1 + 9 * (i != 2)))
          }
        }"""
    err = mgc(HUNT, source).err
    assert "div made a NaN in the forward pass, from 0 and 0" in err
    assert "f.mg:1: note: in iteration 2 of" in err and "f.mg:2: note: in iteration 1 of" in err


def test_a_wholly_masked_row_is_traced_to_the_users_line(mgc):
    err = mgc(HUNT, "import nn\nparam low = 0.0\nprint nn.softmax(log(ones(2) * low))").err
    assert err.startswith("f.mg:3: error: sub made a NaN")
    assert "from -inf and -inf" in err and "in the standard library" in err


def test_a_nan_made_of_constants(mgc):
    status, _, err = mgc(HUNT, "print sqrt([1.0, -1.0])")
    assert status == 3
    assert err.startswith("f.mg:1: error: ") and "at [1] of [2]" in err


@pytest.mark.parametrize(
    "masked",
    [
        "nn.softmax(where(seen, x, -inf))",
        "nn.softmax(x + where(seen, 0.0, -inf))",
        "nn.softmax((x + where(seen, 0.0, -inf)) * exp(x[0, 0]))",
        "nn.softmax((x + where(seen, 0.0, -inf)) / exp(x[0, 0]))",
        "exp(nn.log_softmax(where(seen, x, -inf)))",
        "nn.cross_entropy(where(seen, x, -inf), arange(3))",
        "nn.attention(x, x, x)",
    ],
)
def test_a_mask_of_minus_infinity_trips_nothing_either_way(mgc, masked):
    source = f"""import nn
        let seen = arange(3)[:, none] >= arange(3)[none, :]
        def f(x) = sum({masked} * x)
        print value_and_grad(f)(normal(3, 3))"""
    status, out, err = mgc(HUNT, source)
    assert (status, err) == (0, "")
    assert "nan" not in out


def test_the_books_training_runs_clean(mgc):
    status, out, err = mgc(f"run --check-nan {BOOK / 'train.mg'} steps=2")
    assert (status, err) == (0, "")
    assert out.startswith("step=0  loss=1.59625  correct=10\nstep=1  loss=1.35291")


@pytest.mark.parametrize(
    ("words", "status"), [("--metrics data.csv", 2), ("out=data.csv", 3)], ids=["flag", "save"]
)
def test_it_does_not_replace_the_programs_input(mgc, words, status):
    Path("data.csv").write_text("1,2\n3,4\n")
    source = """param out = "sums.csv"
        let x = load("data.csv")
        report(total = sum(x))
        save(out, row_sum(x))"""
    found, _, err = mgc(f"{HUNT} {words}", source)
    assert (found, "would replace" in err) == (status, True)
    assert Path("data.csv").read_text() == "1,2\n3,4\n"
