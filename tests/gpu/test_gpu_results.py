"""Programs give the reference's results on a GPU."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from mountain_goat import RunError
from tests import engines
from tests.gpu import stand_in
from tests.gpu.plans import is_quick_to_interpret, launches, layout_of
from tests.properties.agreement import check_against_interpreter, source_of
from tests.properties.generator import program
from tests.reference import published

EXAMPLES = Path(__file__).parents[2] / "examples"

KERNELS = {
    "long rows": "let x = normal(3, 9000)\nprint x / row_sum(exp(x - row_max(x)))",
    "short rows": "import nn\nprint nn.layer_norm(normal(9, 70), normal(70), 0)",
    "a total in parts": "let x = normal(40_000)\nprint (sum(x * x), max(x))",
    "long columns": "let x = normal(1900, 21)\nprint col_sum(x * x)\nprint col_max(x)",
    "columns of bools": "print int(any(normal(300, 21) > 2.7, axis = 0))",
    "turning": "print transpose(normal(45, 70)) + normal(70, 45)",
    "tiles": "print relu(normal(45, 37) @ normal(37, 70) + normal(70))",
    "transposed tiles": "print transpose(normal(2, 33, 40)) @ transpose(normal(2, 35, 33))",
    "a product in parts": "print tanh(normal(17, 1100) @ normal(1100, 17) / 30)",
    "bands of tiles": "print normal(330, 5) @ normal(5, 70)",
    "vectors": "let x = normal(40, 50)\nprint normal(40) @ x\nprint x @ normal(50)",
    "run-time sizes": "param n = 19\nlet x = normal(n, n + 1)\nprint row_sum(x @ transpose(x))",
    "scatter": "def f(t) = sum(t[random_int(7, 90)] ** 2)\nprint grad(f)(normal(7, 5))",
    "a sparse scatter": "print add_at(normal(90, 70), random_int(90, 99), normal(99, 70))",
    "the last write wins": "var x = zeros(3)\nx[random_int(3, 40)] = uniform(40)\nprint x",
    "sorts": "let x = floor(uniform(2, 300) * 9)\nprint argsort(x)\nprint cumsum(sort(x))",
    "a running sum in parts": "print cumsum(normal(2, 33_000))",
    "blocks": "let x = normal(3, 64)\nprint (narrow(x, \"q8_0\") * 1, narrow(x, \"q4_0\")[1])",
    "a predicated branch": """
        var x = normal(5)
        for i in range(4) {
          if x[i] > 0 { x = x - 1\n if x[0] < 0 { x[4] = i } } else { x = x * 2 + i }
        }
        print x""",
    "a size from the device": """
        var x = normal(9)
        for i in range(3) { let n = argmax(x)\n print x[:n] * i\n x[n] = -9 }""",
    "many numbers from the host": """
        var x = normal(3)
        for i in range(2) { x += sum(stack((x * (i + n) for n in range(70))), axis = 0) / 99 }
        print x""",
}  # fmt: skip


@pytest.mark.parametrize("precision", ["f32", pytest.param("f64", marks=pytest.mark.thinned(6))])
@pytest.mark.parametrize("name", KERNELS)
def test_each_kind_of_kernel(name, precision):
    check_against_interpreter(f"precision {precision}\n{KERNELS[name]}", "cuda")


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.thinned(5)
def test_each_kind_of_kernel_unfused(name):
    check_against_interpreter(KERNELS[name], "cuda-O0")


def test_where_triton_has_rules_of_its_own():
    source = """
        precision f32
        let one = random_int(1, 1) + 1
        let nan, zero = (one - 1) / (one - 1), tensor(one - 1)
        print max(abs(eye(64) @ full(2049.0, 64, 64) - 2049))
        print (int([-7, 7]) * one // 2, int([-7, 7]) * one % 2, int([-7, 7]) // (-2 * one))
        print (maximum(nan, 1), minimum(1, nan), max(concat((zero, nan, zero))), 1 / -zero)
        print (int(nan), int(1 / zero), int(-1e30 * one), 1 / sum(-zero * ones(3)))
        let big = (1 + 2.0 ** -12) * one
        print big * big - (1 + 2.0 ** -11)"""
    assert engines.run(source, "cuda") == engines.run(source, "interpreter")


def test_offsets_past_32_bits():
    """Hardware fills the tensor. Without it, the kernel's arithmetic is all that can be checked."""
    source = """
        let x = arange(2 ** 31 + 8) % 3 == 0
        print x[argmax(normal(1)) + 2 ** 31 + 4]
        print all(x)"""
    fill = launches(layout_of(source))
    assert any("tl.int64" in each.job.text and "2147483656" in each.job.text for each in fill)
    if stand_in.installed() is None:
        assert engines.run(source, "cuda").split() == ["true", "false"]


def test_mixed_products_round_their_factors_and_sum_in_f32():
    source = "precision mixed\nlet a, b = normal(40, 70), normal(70, 50)\nprint (a, b, a @ b + 1)"
    [(a, b, found)] = engines.printed(source, "cuda")
    a, b = (x.astype(ml_dtypes.bfloat16).astype(float) for x in (a, b))
    np.testing.assert_allclose(found, a @ b + 1, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thinned(3)
def test_random_programs(seed):
    if not is_quick_to_interpret(source := source_of(program(seed))):
        pytest.skip("it is too large for Triton's interpreter to be quick")
    check_against_interpreter(source, "cuda")


@pytest.mark.parametrize("expression", ["sin(x)", "cos(x)", "abs(y) ** (y * 3)", "x % y", "x // y"])
def test_functions_that_the_c_library_gives_the_cpu(expression):
    source = f"""
        let x = concat((normal(2000) * 10 ** (uniform(2000) * 9 - 1), [0, -0, inf, -inf, 0 / 0]))
        let y = uniform(2005) * 6 - 3
        print x
        print y
        print {expression}"""
    x, y, found = engines.printed(source, "cuda")
    with np.errstate(all="ignore"):
        expected = eval(expression, vars(np) | {"x": x, "y": y})
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(float).eps)


def test_powers_of_special_values():
    source = """
        param one = 1.0
        let values = [0, -0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, inf, -inf, 0 / 0] * one
        print values
        print values[:, none] ** values[none, :]"""
    values, found = engines.printed(source, "cuda")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, values[:, None] ** values, rtol=1e-15)


@pytest.mark.parametrize("name", ["forward.mg", "forward_core.mg"])
def test_the_forward_pass(name):
    found = engines.printed(EXAMPLES / "book" / name, "cuda")[-1]
    np.testing.assert_allclose(found, published.PROBABILITIES, rtol=1e-5)


def test_training(request):
    if stand_in.installed() and not request.config.getoption("all"):
        pytest.skip("its 200 steps take minutes in Triton's interpreter")
    lines = engines.run(EXAMPLES / "book" / "train.mg", "cuda").splitlines()
    assert json.loads(lines[-2])["loss"] == pytest.approx(0.00314496, rel=1e-5)
    assert json.loads(lines[-2])["overall_correct"] == published.OVERALL_CORRECT


@pytest.mark.parametrize(("precision", "tolerance"), [("mixed", 1e-3), ("f32", 1e-5)])
@pytest.mark.thinned(2)
def test_gpt_steps(tmp_path, precision, tolerance):
    (tmp_path / "text").write_bytes(bytes(range(200)) * 5)

    for name in ("model.mg", "train.mg"):
        text = (EXAMPLES / "gpt" / name).read_text()
        (tmp_path / name).write_text(text.replace("precision f32", f"precision {precision}"))

    def losses(engine, name):
        sizes = {"layers": 1, "heads": 2, "width": 36, "context": 18, "batch": 2, "dropout": 0.1}
        paths = {
            "data": str(tmp_path / "text"),
            "checkpoint": str(tmp_path / f"{name}.safetensors"),
        }
        run = {"steps": 3, "warmup": 1, "report_every": 1, "validation_batches": 1}
        output = engines.run(tmp_path / "train.mg", engine, sizes | paths | run)
        return [json.loads(line)["loss"] for line in output.splitlines()]

    np.testing.assert_allclose(losses("cuda", "gpu"), losses("interpreter", "cpu"), rtol=tolerance)


@pytest.mark.parametrize(
    "source",
    [
        "var x = zeros(3)\nprint 1\nfor i in range(9) { x[i] = i }\nprint x",
        "let x = zeros(3)\nprint 1\nfor i in range(9) { print sum(x[arange(2) + i]) }",
        # The host has run on, and its own check fails too, by the time that the device is asked.
        'var x = 0.0\nfor i in range(9) {\n x += sum(ones(3) * i)\n assert x < 5, "{x} at {i}"\n'
        ' assert i < 2 or i > 2, "late" }',
        'let x = normal(4)\nif sum(x * x) > 0 { assert x[0] > 9, "it is {x}" }\nprint x',
        'assert sum(normal(3)) > 99, "early"\nvar n = 1\nwhile n != 0 { n = n * 3 % 7 }\nprint n',
        "let x = arange(5)\nprint tabulate(i => x[i * 2] + x[9 - i * 5], 4)",
        'let x = arange(5) / 2\ndef f(i) { assert x[i] < 1, "{x[i]} {i > 0}"\n return i }\n'
        "print tabulate(f, 5)",
    ],
)
def test_a_failed_check_is_reported_as_on_the_cpu(source):
    errors = []
    for engine in ("cuda", "optimised"):
        with pytest.raises(RunError) as caught:
            engines.run(source, engine)
        errors.append((str(caught.value), caught.value.output))
    assert errors[0] == errors[1]


def test_a_failure_ends_a_loop_that_never_waits(monkeypatch):
    if stand_in.installed():  # The host paces itself by how long it expects a launch to take.
        monkeypatch.setattr("mountain_goat.codegen.gpu.layout.LAUNCH_SECONDS", 0.01)
    with pytest.raises(RunError, match="too large"):
        engines.run(
            'var x = ones(2000)\nwhile true { x += 1\n assert x[0] < 3, "too large" }', "cuda"
        )


def test_results_repeat():
    source = "precision f32\n" + "\n".join(KERNELS[name] for name in ("scatter", "long columns"))
    assert engines.run(source, "cuda") == engines.run(source, "cuda")
