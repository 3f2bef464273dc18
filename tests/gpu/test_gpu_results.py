"""Programs give the interpreter's results on the grid."""

import json
from pathlib import Path

import numpy as np
import pytest

from mountain_goat import RunError
from tests import engines
from tests.properties.agreement import check_against_interpreter, source_of
from tests.properties.generator import program
from tests.reference import published

EXAMPLES = Path(__file__).parents[2] / "examples"

KERNELS = {
    "long rows": "let x = normal(5, 3000)\nprint x / row_sum(exp(x - row_max(x)))",
    "rows for a warp": "import nn\nprint nn.layer_norm(normal(9, 70), normal(70), 0)",
    "long columns": "let x = normal(300, 21)\nprint col_sum(x * x)\nprint col_max(x)",
    "columns of bools": "print int(any(normal(300, 21) > 2.7, axis = 0))",
    "tiles": "print relu(normal(45, 37) @ normal(37, 70) + normal(70))",
    "transposed tiles": "print transpose(normal(2, 33, 40)) @ transpose(normal(2, 35, 33))",
    "a deep product": "print normal(17, 1100) @ normal(1100, 17)",
    "large tiles": "print sum(normal(256, 17, 17) @ normal(256, 17, 17), axis = 0)",
    "run-time sizes": "param n = 19\nlet x = normal(n, n + 1)\nprint row_sum(x @ transpose(x))",
    "scatter": "def f(t) = sum(t[random_int(7, 90)] ** 2)\nprint grad(f)(normal(7, 5))",
    "the last write wins": "var x = zeros(3)\nx[random_int(3, 40)] = uniform(40)\nprint x",
    "sorts": "let x = floor(uniform(3, 150) * 9)\nprint argsort(x)\nprint cumsum(sort(x))",
}  # fmt: skip


@pytest.mark.parametrize("precision", ["f32", "f64"])
@pytest.mark.parametrize("name", KERNELS)
def test_each_kind_of_kernel(name, precision, gpu):
    check_against_interpreter(f"precision {precision}\n{KERNELS[name]}", gpu)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thinned(3)
def test_random_programs(seed, gpu):
    check_against_interpreter(source_of(program(seed)), gpu)


@pytest.mark.parametrize("expression", ["sin(x)", "cos(x)", "abs(y) ** (y * 3)", "x % y", "x // y"])
def test_functions_that_the_c_library_gives_the_cpu(expression, gpu):
    source = f"""
        let x = concat((normal(2000) * 10 ** (uniform(2000) * 9 - 1), [0, -0, inf, -inf, 0 / 0]))
        let y = uniform(2005) * 6 - 3
        print x
        print y
        print {expression}"""
    x, y, found = engines.printed(source, gpu)
    with np.errstate(all="ignore"):
        expected = eval(expression, vars(np) | {"x": x, "y": y})
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(float).eps)


def test_powers_of_special_values(gpu):
    source = """
        param one = 1.0
        let values = [0, -0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, inf, -inf, 0 / 0] * one
        print values
        print values[:, none] ** values[none, :]"""
    values, found = engines.printed(source, gpu)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, values[:, None] ** values, rtol=1e-15)


@pytest.mark.parametrize("name", ["forward.mg", "forward_core.mg"])
def test_the_forward_pass(name, gpu):
    found = engines.printed(EXAMPLES / "book" / name, gpu)[-1]
    np.testing.assert_allclose(found, published.PROBABILITIES, rtol=1e-5)


def test_training(gpu):
    lines = engines.run(EXAMPLES / "book" / "train.mg", gpu).splitlines()
    assert json.loads(lines[-2])["loss"] == pytest.approx(0.00314496, rel=1e-5)
    assert json.loads(lines[-2])["overall_correct"] == published.OVERALL_CORRECT


def test_gpt_steps(gpu, tmp_path):
    (tmp_path / "text").write_bytes(bytes(range(200)) * 5)

    def losses(engine, name):
        sizes = {"layers": 1, "heads": 2, "width": 36, "context": 18, "batch": 2, "dropout": 0.1}
        paths = {
            "data": str(tmp_path / "text"),
            "checkpoint": str(tmp_path / f"{name}.safetensors"),
        }
        run = {"steps": 3, "warmup": 1, "report_every": 1, "validation_batches": 1}
        output = engines.run(EXAMPLES / "gpt" / "train.mg", engine, sizes | paths | run)
        return [json.loads(line)["loss"] for line in output.splitlines()]

    np.testing.assert_allclose(losses(gpu, "gpu"), losses("optimised", "cpu"), rtol=1e-5)


def test_an_index_error_is_the_cpus(gpu):
    source = "var x = zeros(3)\nprint 1\nfor i in range(9) { x[i] = i }\nprint x"
    errors = []
    for engine in (gpu, "optimised"):
        with pytest.raises(RunError, match="index 3 is out of range") as caught:
            engines.run(source, engine)
        errors.append((str(caught.value), caught.value.output))
    assert errors[0] == errors[1]


def test_results_repeat(gpu):
    source = "precision f32\n" + "\n".join(KERNELS[name] for name in ("scatter", "long columns"))
    assert engines.run(source, gpu) == engines.run(source, gpu)
