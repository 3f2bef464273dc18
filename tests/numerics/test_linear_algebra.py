"""`linalg` against NumPy, and its gradients against differences."""

import numpy as np
import pytest

import mountain_goat

random = np.random.default_rng(0).standard_normal
SOURCE = """
import linalg
def cholesky(a: tensor[n?, n?]) = linalg.cholesky(a)
def solve(a: tensor[n?, n?], b: tensor[n?, ?]) = linalg.solve(a, b)
def slogdet(a: tensor[n?, n?]) = linalg.slogdet(a)
def qr(a: tensor[?, ?]) = linalg.qr(a)
def eigh(a: tensor[n?, n?]) = linalg.eigh(a)
def svd(a: tensor[?, ?]) = linalg.svd(a)
def batched(a, b) = (
  linalg.solve(a, b), linalg.solve_triangular(a, b[0, :, 0], false), linalg.qr(a))
"""
HILBERT = 1 / np.add.outer(np.arange(11), np.arange(1, 12))


@pytest.fixture(scope="module")
def ours():
    return mountain_goat.compile(SOURCE)


def close(found, expected, tolerance=1e-12):
    scale = np.max(abs(expected), initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, strict=True)


@pytest.mark.parametrize("n", [0, 1, 5, 70])
def test_factors_and_systems(ours, n):
    a, b = random((n, n)), random((n, 3))
    close(ours.cholesky(a @ a.T + np.eye(n)), np.linalg.cholesky(a @ a.T + np.eye(n)))
    close(ours.solve(a, b), np.linalg.solve(a, b), 1e-10)
    close(np.array(ours.slogdet(a)), np.array(np.linalg.slogdet(a)))


def test_hard_systems(ours):
    x = ours.solve(HILBERT, np.ones((11, 1)))
    assert abs(HILBERT @ x - 1).max() < 1e-15 * abs(x).max()
    close(ours.solve(np.diag([1e-200, 1e200]), np.ones((2, 1))), np.array([[1e200], [1e-200]]))
    assert ours.slogdet(np.ones((3, 3))) == (0, -np.inf)
    for singular in (np.zeros((3, 3)), np.arange(1.0, 10).reshape(3, 3)):
        with pytest.raises(
            mountain_goat.RunError, match="<source>:4: error: the matrix is singular"
        ):
            ours.solve(singular, np.ones((3, 1)))
    with pytest.raises(mountain_goat.RunError, match="not positive definite"):
        ours.cholesky(np.diag([1, np.nan]))


MATRICES = {
    "square": random((70, 70)), "tall": random((45, 7)), "wide": random((3, 40)), "one": -np.eye(1),
    "hilbert": HILBERT, "zero": np.zeros((4, 4)), "identity": np.eye(5), "huge": 1e200 * HILBERT,
    "low rank": random((40, 3)) @ random((3, 40)), "tiny": 1e-200 * random((6, 6)),
    "pairs of close values": np.diag(abs(np.arange(41) - 20.0)) + np.eye(41, k=1),
    "pivots of zero": np.eye(33, k=1), "graded": random((50, 50)) * 0.5 ** np.arange(50),
}  # fmt: skip


@pytest.mark.parametrize("a", MATRICES.values(), ids=MATRICES)
def test_decompositions(ours, a):
    identity = np.eye(min(a.shape))
    q, r = ours.qr(a)
    close(q @ np.triu(r), a)
    u, s, right = ours.svd(a)
    close(s, np.linalg.svd(a)[1], 1e-14)
    close(u * s @ right, a)
    symmetric = a[: len(identity), : len(identity)] + a[: len(identity), : len(identity)].T
    values, vectors = ours.eigh(symmetric)
    close(values, np.linalg.eigvalsh(symmetric), 1e-14)
    close(vectors * values @ vectors.T, symmetric)
    for columns in (q, u, right.T, vectors):
        close(columns.T @ columns, identity)


def test_batches_broadcast(ours):
    a, b = random((2, 3, 4, 4)), random((3, 4, 2))
    solved, triangular, (_, r) = ours.batched(a, b)
    close(solved, np.linalg.solve(a, b), 1e-10)
    close(triangular, np.linalg.solve(np.triu(a), b[0, :, 0]), 1e-10)
    close(r, np.linalg.qr(a)[1])


@pytest.mark.thinned(2)
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("linalg.cholesky(a + 9 * eye(3))", (2, 3, 3)),
        ("linalg.solve(a, a[0] ** 2), linalg.solve_triangular(a, a[1]), linalg.slogdet(a)", (3, 3)),
        ("grad(b => sum(sin(linalg.cholesky(b + 9 * eye(3)))))(a)", (3, 3)),
        ("linalg.qr(a), linalg.eigh(a[:, :3])", (3, 5)),
        ("linalg.svd(a)", (4, 3)),
    ],
)
@pytest.mark.thinned(2)
def test_gradients(text, shape):
    module = mountain_goat.compile(
        "import linalg\ndef total(x) = sum(cos(x) * reshape(arange(size(x)) + 1, shape(x)))\n"
        f"def f(a) = sum(stack(leaves(map(total, ({text})))))\nlet slope = grad(f)",
        check_nan=True,
    )
    assert mountain_goat.gradcheck(module.f, module.slope, random(shape))


def test_repeated_eigenvalues_have_a_gradient():
    text = "import linalg\nlet slope = grad(a => sum(linalg.eigh(a)[0] ** 2))"
    close(mountain_goat.compile(text, check_nan=True).slope(np.eye(3)), 2 * np.eye(3))


@pytest.mark.parametrize(
    "root",
    ["let w, v = linalg.eigh(a)\nreturn v * log(w) @ transpose(v)",
     "let u, s, right = linalg.svd(a)\nreturn u * log(s) @ right"],
)  # fmt: skip
def test_the_vectors_of_repeated_values_have_none(root):
    text = f"import linalg\ndef root(a) {{ {root} }}\nlet slope = grad(a => root(a)[0, 1])"
    slope = mountain_goat.compile(text).slope
    with pytest.raises(mountain_goat.RunError, match="repeated value"):
        slope(np.eye(2))
    near = slope(np.diag([1, 1 + 1e-6]))
    assert near[0, 1] + near[1, 0] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("vector", ["eigh(a, largest = 1)[1]", "svd(a, largest = 1)[0]"])
@pytest.mark.thinned(2)
def test_repeats_among_the_values_left_out_do_not_matter(vector):
    text = f"import linalg\ndef f(a) = sum(linalg.{vector}) ** 2\nlet slope = grad(f)"
    module = mountain_goat.compile(text)
    assert mountain_goat.gradcheck(module.f, module.slope, np.diag([1.0, 1, 3]))
