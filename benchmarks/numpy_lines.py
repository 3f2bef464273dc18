"""Evaluate a core-language program line by line with NumPy, printing each value as JSON.

This is the baseline that a compiler has to beat. The core's operators have Python's precedence, so
a line becomes Python by renaming alone. Nothing is checked, shared or fused, and the program is
trusted: give it only files that `mgc check` accepts.
"""

import argparse
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

STATEMENT = re.compile(
    r"let\s+(?P<value>\w+)\s*=|def\s+(?P<function>\w+)\s*\((?P<parameters>[^)]*)\)\s*=|print\b"
)
TOKEN = re.compile(
    r"(?P<call>[A-Za-z_]\w*(?=\s*\())|(?P<name>[A-Za-z_]\w*)"
    r"|(?P<matrix>\[\s*\[.*?\]\s*\])|(?P<number>[\d.]+(?:[eE][-+]?\d+)?)"
)


def axes(numbers):
    """Every number is a float here, and `(2)` is a list of one axis."""
    return [int(number) for number in np.atleast_1d(numbers)]


def contract(left, left_axes, right, right_axes):
    result = np.tensordot(left, right, (axes(left_axes), axes(right_axes)))
    return result if result.ndim else result.reshape(1, 1)


# The reductions call the ufuncs directly: on small matrices `np.mean` and its kin cost more in
# their Python wrappers than in arithmetic.
BUILT_INS = {
    "transpose": lambda x: x.T,
    "relu": lambda x: np.maximum(x, 0.0),
    "exp": np.exp,
    "sqrt": np.sqrt,
    "log": np.log,
    "ge": lambda left, right: np.greater_equal(left, right).astype(float),
    "row_sum": lambda x: np.add.reduce(x, 1, keepdims=True),
    "row_max": lambda x: np.maximum.reduce(x, 1, keepdims=True),
    "row_mean": lambda x: np.add.reduce(x, 1, keepdims=True) / x.shape[1],
    "col_sum": lambda x: np.add.reduce(x, 0, keepdims=True),
    "col_max": lambda x: np.maximum.reduce(x, 0, keepdims=True),
    "col_mean": lambda x: np.add.reduce(x, 0, keepdims=True) / x.shape[0],
    "reshape": lambda x, *sizes: x.reshape(axes(sizes)),
    "permute": lambda x, *order: x.transpose(axes(order)),
    "contract": contract,
}


def matrix(text: str) -> np.ndarray:
    rows = re.findall(r"\[([^][]*)\]", text)
    return np.array([[float(number) for number in row.split(",")] for row in rows])


def translate(token: re.Match) -> str:
    """Prefixes keep functions apart from values, and both apart from Python's keywords."""
    match token.lastgroup:
        case "name":
            return "value_" + token[0]
        case "call":
            return "function_" + token[0]
        case "matrix":
            return f"matrix({token[0]!r})"
        case _:
            return token[0] + ".0" if token[0].isdigit() else token[0]


def evaluate(lines: Iterable[str]) -> Iterator[np.ndarray]:
    """Run a program, yielding what it prints."""
    scope = {f"function_{name}": function for name, function in BUILT_INS.items()}
    scope["matrix"] = matrix
    for number, line in enumerate(lines, start=1):
        code = line.partition("#")[0].strip()
        if not code:
            continue
        statement = STATEMENT.match(code)
        if statement is None:
            raise ValueError(f"line {number} is not a let, def or print of the core language")
        expression = TOKEN.sub(translate, code[statement.end() :])
        if statement["value"]:
            scope["value_" + statement["value"]] = eval(expression, scope)
        elif statement["function"]:
            names = re.findall(r"(\w+)\s*:", statement["parameters"])
            header = ", ".join("value_" + name for name in names)
            # The copy makes a def see earlier names as they are now, whatever replaces them.
            function = eval(f"lambda {header}: {expression}", dict(scope))
            scope["function_" + statement["function"]] = function
        else:
            yield np.asarray(eval(expression, scope))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a program in the core language")
    path = parser.parse_args().file
    try:
        with path.open(encoding="utf-8") as lines, np.errstate(all="ignore"):
            for value in evaluate(lines):
                print(json.dumps(value.tolist()))
    except (OSError, ValueError) as error:
        parser.exit(1, f"{path}: {error}\n")


if __name__ == "__main__":
    main()
