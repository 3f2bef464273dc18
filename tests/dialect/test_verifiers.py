"""Every operation has a verifier that refuses something."""

import re

import pytest

from mountain_goat.cli import opt
from mountain_goat.ir.dialect import MG
from mountain_goat.ir.elementwise import PRIMITIVES

VALUES = {
    "real": "tensor<f64>",
    "int": "tensor<i64>",
    "bool": "tensor<i1>",
    "vector": "tensor<3xf64>",
    "ids": "tensor<2xi64>",
    "matrix": "tensor<2x3xf64>",
}
EMPTY = '{"mg.yield"() : () -> ()}'

# The operation, its operands, its properties or regions, its results, and the complaint.
REFUSED = [
    ("constant", "", "<{value = dense<1> : tensor<i64>}>", "real", "not of the result's type"),
    ("size", "", '<{value = #mg.size<"n">}>', "real", "the result should be"),
    ("bind_size", "int", '<{value = #mg.size<"n">}>', "int", "a size that varies"),
    (
        "for_each",
        "",
        f'<{{order = array<i64: 1>, carries = #mg.size<"0">}}> ({EMPTY})',
        "",
        "a trip",
    ),
    ("iota", "", "", "vector", "a vector of ints"),
    ("add", "vector matrix", "", "matrix", "do not match"),
    ("add", "real real", "", "vector", "the result should be"),
    ("exp", "int", "", "int", "does not apply"),
    ("select", "real real real", "", "real", "do not match"),
    ("broadcast", "matrix", "", "vector", "only a size of 1"),
    ("reshape", "matrix", "", "vector", "number of elements"),
    ("transpose", "matrix", "<{permutation = array<i64: 0, 0>}>", "matrix", "not a permutation"),
    ("transpose", "matrix", "<{permutation = array<i64: 1, 0>}>", "matrix", "the result should"),
    ("slice", "vector int", "<{steps = array<i64: 0>}>", "vector", "non-zero step"),
    ("windows", "vector", "<{spacing = array<i64: 1, 1, 1>}>", "matrix", "no such axis"),
    ("update", "vector matrix int", "<{steps = array<i64: 1>}>", "vector", "the rank changes"),
    ("gather", "matrix real", "", "vector", "indices"),
    ("scatter", "matrix vector ids", '<{kind = "add"}>', "matrix", "updates and indices"),
    ("concat", "vector vector", "<{along = array<i64: 0>}>", "vector", "the result should be"),
    ("reduce", "vector", '<{kind = "sum", over = array<i64: 1>}>', "vector", "axes must exist"),
    ("matmul", "matrix matrix", "", "matrix", "inner dimensions differ"),
    ("narrow", "vector", '<{format = "q3"}>', "vector", "unknown format"),
    ("cumsum", "real", "", "real", "rank 1 or more"),
    ("argsort", "vector", "", "vector", "the result should be"),
    ("for", "real", f"({EMPTY})", "", "trip count"),
    ("while", "", f"({EMPTY})", "", "yielded values"),
    ("if", "int", f"({EMPTY}, {EMPTY})", "", "rank-0 bool"),
    ("if", "bool", f"({EMPTY}, {EMPTY})", "real", "yielded values"),
    ("grad", "real", f"({EMPTY})", "real", "must give a loss"),
    ("jvp", "real", f"({EMPTY})", "", "a direction for each"),
    ("vmap", "vector real", f"({EMPTY})", "", "one first axis"),
    ("checkpoint", "real", f"({EMPTY})", "", "takes no inputs"),
    ("custom_grad", "real", f"({EMPTY}, {EMPTY})", "", "region's arguments"),
    ("exact_grad", "real", f"({EMPTY}, {EMPTY})", "", "region's arguments"),
    ("tabulate", "int", f"({EMPTY})", "", "must be sizes"),
    ("function", "", f'<{{sym_name = "g"}}> ({EMPTY})', "real", "no results"),
    ("yield", "", "", "", "must be the last"),
    ("check", "int", '<{details = "{}"}>', "", "rank-0 bool"),
    *((name, "", '<{details = "[]"}>', "", "JSON object") for name in ("print", "save", "read")),
    *((name, "real real real real", "", "real", "takes") for name in PRIMITIVES),
]


def function_of(name, operands, extras, results):
    def types(names):
        return ", ".join(VALUES[each] for each in names.split())

    arguments = ", ".join(f"%{each}: {type}" for each, type in VALUES.items())
    uses = ", ".join(f"%{each}" for each in operands.split())
    return f"""
        "mg.function"() <{{sym_name = "f"}}> ({{
        ^bb0({arguments}):
          {"%0 = " if results else ""}"mg.{name}"({uses}) {extras}
              : ({types(operands)}) -> ({types(results)})
          "mg.yield"() : () -> ()
        }}) : () -> ()
    """


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[0])
def test_a_malformed_operation_is_refused(case, tmp_path, capsys):
    (tmp_path / "f.mlir").write_text(function_of(*case[:-1]))
    assert opt.main([str(tmp_path / "f.mlir")]) == 1
    assert re.search(rf"mg\.{case[0]}\b.*{case[-1]}", capsys.readouterr().err)


def test_the_same_frame_holds_a_sound_operation(tmp_path):
    (tmp_path / "f.mlir").write_text(function_of("add", "real real", "", "real"))
    assert opt.main([str(tmp_path / "f.mlir")]) == 0


def test_every_operation_has_a_case():
    assert {f"mg.{case[0]}" for case in REFUSED} == {op.name for op in MG.operations}
