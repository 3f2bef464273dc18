"""Products against NumPy. Small whole numbers make every order of summing give the same."""

import numpy as np
import pytest

from tests.engines import WIDE_ENGINE, printed
from tests.numerics.evaluation import REALS, evaluate

COMPILED = ("O0", "threaded", "avx2", "sse", WIDE_ENGINE)
SIZES = [
    (1, 1, 1), (1, 65, 1), (1, 7, 130), (1, 1030, 257), (130, 17, 1), (2, 400, 9), (7, 1, 9),
    (1, 768, 391), (13, 17, 65), (65, 385, 33), (9, 1025, 17), (5, 4100, 70), (257, 130, 515),
    (0, 5, 3), (5, 0, 3), (5, 3, 0), (17, 300, 530),
]  # fmt: skip
FORMS = {
    "plain": ({"a": "m, k", "b": "k, n"}, "a @ b"),
    "left transposed": ({"a": "k, m", "b": "k, n"}, "transpose(a) @ b"),
    "right transposed": ({"a": "m, k", "b": "n, k"}, "a @ transpose(b)"),
    "all transposed": ({"a": "k, m", "b": "n, k"}, "transpose(transpose(a) @ transpose(b))"),
    "vectors": ({"a": "m, k", "b": "k, n", "v": "k"}, "(a @ v, v @ b, v @ v)"),
    "batched": ({"a": "3, m, k", "b": "3, n, k"}, "a @ transpose(b)"),
    "stretched batches": ({"a": "2, 1, m, k", "b": "1, 2, k, n"}, "a @ b"),
    "shared factor": ({"a": "2, m, k", "b": "k, n"}, "(a @ b, transpose(b) @ transpose(a))"),
    "strided": ({"a": "m, 2 * k", "b": "k, n + 1"}, "a[::-1, ::2] @ b[::-1, 1:]"),
    "epilogue": ({"a": "m, k", "b": "k, n", "c": "n", "d": "m, n"}, "maximum(a @ b + c, 0) - d"),
    "reduced": ({"a": "m, k", "b": "k, n"}, "sum((a * 2) @ (b - 1), axis = -1)"),
    "with itself": ({"a": "m, k"}, "a @ transpose(a)"),
}


def check(form, keyword, sizes, real, engine):
    shapes, expression = FORMS[form]
    lines = [
        "precision f32" if real is np.float32 else "",
        *(f"{keyword} {name} = 1" for name in "mkn"),
        *(f"let {name} = tensor(random_int(7, {shape}) - 3)" for name, shape in shapes.items()),
        f"print ({', '.join(shapes)},)",
        f"print {expression}",
    ]
    inputs, found = printed("\n".join(lines), engine, dict(zip("mkn", sizes)))
    names = vars(np) | dict(zip(shapes, inputs)) | {"transpose": np.matrix_transpose}
    expected = eval(expression, names)
    for x, y in zip(found, expected) if isinstance(found, list) else [(found, expected)]:
        np.testing.assert_array_equal(x, y, strict=True, err_msg=f"m, k, n = {sizes}")


@pytest.mark.thinned(5)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_constant_sizes(form, sizes):
    """Each size is compiled afresh, so the engines and precisions take turns."""
    row, column = list(FORMS).index(form), SIZES.index(sizes)
    # Thinning keeps whole diagonals, so the engine must change along each, and between them.
    engine = COMPILED[((row + column) // 5 + column) % len(COMPILED)]
    check(form, "const", sizes, REALS[(row + column) % 2], engine)


@pytest.mark.parametrize(
    ("form", "sizes"),
    [
        *((form, (37, 700, 3)) for form in ("plain", "right transposed", "epilogue", "strided")),
        ("left transposed", (37, 700, 3)),
        *(("all transposed", sizes) for sizes in [(37, 1, 70), (37, 5, 70), (2, 64, 70)]),
    ],
    ids=str,
)
def test_products_that_are_computed_transposed(form, sizes):
    check(form, "const", sizes, np.float32, "threaded")


@pytest.mark.thinned(8)
@pytest.mark.parametrize(
    ("engine", "real"),
    [(engine, real) for engine in (*COMPILED[1:], "O0") for real in REALS],
    ids=lambda x: getattr(x, "__name__", x),
)
@pytest.mark.parametrize("form", FORMS)
def test_run_time_sizes(form, real, engine):
    """There are eight optimised ways to run, so thinning leaves each form one of them."""
    for sizes in SIZES:
        check(form, "param", sizes, real, engine)


@pytest.mark.parametrize("engine", COMPILED)
def test_an_infinity_reaches_only_its_own_row_and_column(engine):
    a, b = np.ones((9, 17)), np.ones((17, 19))
    a[8, 16], b[0, 18] = np.inf, np.inf
    expected = np.full((9, 19), 17.0)
    expected[8, :] = expected[:, 18] = np.inf
    for found in evaluate("(a @ b, a @ transpose(t))", engine, a=a, b=b, t=b.T.copy()):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("engine", ["threaded", "sse", WIDE_ENGINE])
def test_a_row_has_the_same_bits_among_any_others(engine):
    source = """
        precision f32
        let x, w = normal(100, 778), normal(48, 778)
        def first(n) = x[:n] @ transpose(w)
        var all, faults = zeros(100, 48), 0
        for n in range(100, 0, -1) {
          let y = first(n)
          if n == 100 { all[:n] = y }
          faults += sum(y != all[:n])
        }
        print (x, w, all, faults)
    """
    [(x, w, found, faults)] = printed(source, engine)
    np.testing.assert_allclose(found, x.astype(float) @ w.T, rtol=0, atol=1e-4)
    assert faults == 0


@pytest.mark.parametrize(
    ("form", "sizes"),
    [
        ("epilogue", (37, 300, 49)),
        ("right transposed", (25, 1500, 34)),
        ("plain", (800, 390, 500)),
        ("left transposed", (530, 300, 1100)),
    ],
    ids=str,
)
def test_last_columns_and_shares_of_rows(form, sizes):
    check(form, "const", sizes, np.float32, "threaded")
