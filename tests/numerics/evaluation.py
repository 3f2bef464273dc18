"""Expressions on given arrays, which reach the program through a file so that nothing folds."""

import tempfile
from pathlib import Path

import numpy as np

from tests import engines

REALS = (np.float32, np.float64)


def evaluate(expressions: str, engine: str, real: type = np.float64, **arrays: np.ndarray):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "inputs.npz"))
        np.savez(path, **arrays)
        lines = [
            "precision f32" if real is np.float32 else "",
            'param path = ""',
            "let given = load(path)",
            *(f"let {name} = given.{name}" for name in arrays),
            f"print {expressions}",
        ]
        [result] = engines.printed("\n".join(lines), engine, {"path": path})
    return result


def assert_identical(found: np.ndarray, expected: np.ndarray, *inputs: np.ndarray) -> None:
    """Equal, with zeros of the same sign. Any NaN matches any other."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    same = (found == expected) & (np.signbit(found) == np.signbit(expected))
    wrong = ~(same | (np.isnan(found) & np.isnan(expected)))
    cases = zip(*(np.asarray(x)[wrong][:8].tolist() for x in (*inputs, found, expected)))
    assert not wrong.any(), f"(inputs..., found, expected): {list(cases)}"


def awkward_reals(real: type) -> np.ndarray:
    info = np.finfo(real)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, info.eps, 0.1, 0.5, 1, 1.5, 2]
    sizes += [2.5, 3, 7, 1e9, 2 / info.eps, info.max, np.inf]
    return np.array([*sizes, *(-real(size) for size in sizes), np.nan], real)


def all_pairs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(values, len(values)), np.tile(values, len(values))
