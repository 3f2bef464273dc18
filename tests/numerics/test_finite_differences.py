"""First and second derivatives of every operation, against central differences."""

from functools import cache

import numpy as np
import pytest

from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.transforms.derivatives import DERIVATIVES
from tests.engines import ENGINES, printed

# x is 3x4. Its elements lie between 0.2 and 1.7, apart from each other and from every kink.
ELEMENTWISE = {
    "add": "x + x[::-1]",
    "sub": "x - x[::-1] - 1",
    "mul": "x * x[::-1] * x",
    "div": "x / x[::-1] + 1 / x",
    "mod": "(x * 3.3) % x[::-1] + (-x) % 0.77",
    "pow": "x ** x[::-1] + 2 ** x + (x - 1) ** 3 + x ** -0.5 + x ** 2 + x ** 1 + x ** 0",
    "neg": "-x",
    "abs": "abs(x - 1)",
    "maximum": "maximum(x, x[:, ::-1]) + maximum(1, x)",
    "minimum": "minimum(x, x[:, ::-1]) + minimum(x, 1)",
    "relu": "relu(x - 1)",
    **{name: f"{name}(x)" for name in ("sqrt", "exp", "log", "log1p")},
    **{name: f"{name}(2 * x - 2)" for name in ("tanh", "sigmoid", "erf", "sin", "cos")},
    "select": "where(x > 1, x * x, -x[::-1])",
    "convert": "tensor(x) * tensor(int(x * 2))",
    "chain": "grad(sum_of_roots)(x)",
    "flat": "x * (floor(x) + round(x) + x // 0.77 + ge(x, 1 + 0 * x))",
    "masked": "where(x > 1, sqrt(x - 1) + log(x - 1), x)",
}
TENSOR = {
    "broadcast": "x[:, none, :] * x[0] + x[:, :1, none] * x[1, 2]",
    "reshape": "reshape(x, columns, rows) * transpose(x)",
    "permute": "permute(reshape(x, rows, 2, 2), 2, 0, 1)",
    "slices": "x[1:, ::2] * x[:-1, ::-2]",
    "moving slice": "x[:, trips - 2 : trips]",
    "gather": "x[[2, 0, 2, 2]] * x[[1, 1, 0, 2]]",
    "gather columns": "x[:, [[3, 0], [3, 1]]]",
    "gather elements": "x[[0, 2, 0], [1, 3, 1]]",
    "concat": "concat((x, x * x, ones(rows, 1), x[:, :1]), axis = 1)",
    "stack": "stack((x[0], x[1] * x[2], x[0]), axis = -1)",
    **{
        f"{name} over {axis}": f"{name}(x * x, axis = {axis})"
        for name in ("sum", "mean", "max", "min")
        for axis in (0, 1, (0, 1))
    },
    "tied maxima": "max(stack((x, x, x - 1)), axis = 0)",
    "cumsum": "cumsum(x) * cumsum(x, axis = 0) / 9",
    "sort": "sort(x) * sort(x, axis = 0)",
    "full": "full(x[0, 1], rows, 2)",
    "product": "x @ transpose(x * x) / 4",
    "product transposed": "transpose(x) @ exp(-x)",
    "product of vectors": "x @ x[0] + x[:, 1] @ x[:, :rows] + x[1] @ x[2]",
    "batched product": "reshape(x, rows, 2, 2) @ transpose(reshape(x * x, rows, 2, 2))",
    "shared right factor": "reshape(x, rows, 2, 2) @ x[:2]",
    "shared left factor": "x[:, :2] @ reshape(x, rows, 2, 2)",
    "contract": "contract(reshape(x, rows, 2, 2), (0, 2), reshape(x, 2, rows, 2), (1, 0))",
    "softmax": "nn.softmax(x) + nn.log_softmax(x)",
    "layer_norm": "nn.layer_norm(x, x[0], x[1]) + nn.rms_norm(x, x[2])",
    "gelu": "nn.gelu(x - 1) + nn.gelu_exact(x - 1) + nn.softplus(x - 1)",
    "cross_entropy": "nn.cross_entropy(x, [3, 0, 3])",
    "attention": "nn.attention(x, x[::-1], x * x)",
}
COUNTS = {
    "no": "0",
    "constant": "3",
    "param": "trips",
    "data-dependent": "int(sum(x) / 3)",
    "falling": "trips, 0, -2",
}
LOOPS = {
    "state": "for i in range(COUNT) { y = sin(y) * x + i }",
    "rows": "for i in range(COUNT) { y[i % rows] = y[(i + 1) % rows] * x[i % rows] }",
    "overlapping writes": "for i in range(COUNT) {\n y[i % rows, ::2] *= y[0, 1]\n"
    "y[0] = sin(y[0] * y[i % rows, 2])\n y[:, argmax(y[1])] = cos(y[:, 0]) }",
    "swap": "var z = x * x\n for i in range(COUNT) {\n let t = y\n y = z\n z = cos(t) * z }",
    "triangle": "for i in range(COUNT) { for j in range(i) { y = tanh(y * x) + y[j] } }",
    "branching": "for i in range(COUNT) { if y[0, i] > 1 { y = y / x } else { y[1] += y[0] } }",
    "late activity": "y = ones(rows, columns)\n var z = y\n"
    "for i in range(COUNT) {\n y = sin(y + z)\n z = z * x }",
    "draws": "seed(1)\n for i in range(COUNT) { y = sin(y * uniform(rows, columns)) + x }",
}
STATEMENTS = {
    "set row": "y[1] = y[0] * y[1]",
    "set element": "y[1, 2] = y[0, 0] * y[1, 2]\n y[0, 0] = 5",
    "set strided": "y[::-1, ::2] = y[:, 1:3] * x[0, 0]",
    "set stretched": "y[1:] = x[0] * x[1]",
    "add to window": "y[:, 1:] += y[:, :-1] * x[:, 1:]",
    "scatter": "y[[2, 0]] = x[1:] * y[:2]",
    "scatter twice to one place": "y[[2, 0, 2]] = x * y",
    "scatter elements": "y[[0, 1, 0], [3, 2, 3]] = x[:, 0] * y[:, 1]",
    "branch taken": "if sum(x) > 0 { y = y * x } else { y = exp(y) }",
    "branch not taken": "if sum(x) < 0 { y = log(-y) } else if trips == 3 { y[0] = y[1] * y[2] }",
    "early return": "if x[0, 0] < 5 { return sin(x) * y }\n y = y * y",
    "record": "var r = (a = x, b = x[0])\n r.a = r.a * r.b\n r.b[1] = r.a[2, 2]\n y = r.a * r.b",
    "unrolled": "for row in (x[0], x[1]) { y = y * row }",
    "descent": "for i in range(trips) { y = y + 0.1 * grad(sum_of_roots)(y * x) }",
    **{
        f"{name} with {kind} count": loop.replace("COUNT", count)
        for name, loop in LOOPS.items()
        for kind, count in COUNTS.items()
    },
}
BODIES = {
    **{name: f"return {expression}" for name, expression in (ELEMENTWISE | TENSOR).items()},
    **{name: f"var y = x\n{statements}\nreturn y" for name, statements in STATEMENTS.items()},
}

PROGRAM = """
import nn
{keyword} rows = 3
{keyword} columns = 4
param trips = 3
def sum_of_roots(x) = sum(sqrt(x) * x[0])
def body(x) {{
  {body}
}}
def f(x) {{
  let y = reshape(body(x), -1)
  return sum(sin(y / 2) * cos(arange(size(y))))
}}
let order = reshape(arange(rows * columns) * 5 % 12, rows, columns)
let x = 0.21 + 0.13 * order + 0.01 * uniform(rows, columns)
let direction = uniform(rows, columns) - 0.5
def slope(x) = sum(grad(f)(x) * direction)
"""
DIFFERENCES = """
var found = zeros(2, rows, columns)
for i in range(rows) {
  for j in range(columns) {
    for side in range(-1, 2, 2) {
      var moved = x
      moved[i, j] += side * 1e-6
      found[:, i, j] += side * stack((f(moved), slope(moved))) / 2e-6
    }
  }
}
print found
"""


@cache
def differences(name):
    source = PROGRAM.format(keyword="const", body=BODIES[name]) + DIFFERENCES
    return printed(source, "interpreter")[0]


@pytest.mark.parametrize(
    ("engine", "keyword"),
    [  # Every body runs optimised, with one keyword or the other.
        *(pytest.param("optimised", x, marks=pytest.mark.thinned(3)) for x in ("const", "param")),
        *(pytest.param(x, "const", marks=pytest.mark.thinned(7)) for x in ("interpreter", "O0")),
    ],
)
@pytest.mark.parametrize("name", BODIES)
def test_first_and_second_derivatives(name, engine, keyword):
    source = PROGRAM.format(keyword=keyword, body=BODIES[name])
    found = printed(source + "print grad(f)(x)\nprint grad(slope)(x)", engine)
    np.testing.assert_allclose(found, differences(name), rtol=1e-6, atol=1e-7, equal_nan=False)


def test_every_primitive_with_a_slope_has_a_case():
    assert [name for name in PRIMITIVES if DERIVATIVES.get(name) and name not in ELEMENTWISE] == []


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("expression", "first", "second"),
    [
        ("relu(x)", 1, 0),
        ("x * x", 0, 2),
        ("x ** 2", 0, 2),
        ("x ** 3 + x ** 1 + x ** 0", 1, 0),
        ("sin(x) * sin(x)", 0, 2),
        ("(exp(x) - 1) ** 2", 0, 2),
        ("max(stack((x, -3 * x)))", -1, 0),
        ("stop_grad(x + 2) * (x + 1)", 2, 0),
        ("where(x > 0, sqrt(x) + 1 / x + log(x), x)", 1, 0),
    ],
)
def test_derivatives_at_zero(expression, first, second, engine):
    """Where the contract settles a kink, and where a zero upstream gradient still has a slope."""
    source = f"param at = 0.0\ndef f(x) = {expression}\nprint grad(f)(at)\nprint grad(grad(f))(at)"
    assert printed(source, engine) == [first, second]
