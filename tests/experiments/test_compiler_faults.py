"""The six faults that IR Forge, chapter 30, puts into its compiler are noticed in ours too."""

from pathlib import Path

import pytest

from mountain_goat.cli import opt
from mountain_goat.codegen import accumulators, scalars
from mountain_goat.elaborate import builtins
from mountain_goat.ir.dialect import MG
from mountain_goat.ir.tensor_ops import identity
from tests.experiments import book_checks as checks
from tests.experiments.book_checks import Subject

FAULTS = {
    "sqrt is elaborated as relu": (builtins.BUILTINS, "sqrt", builtins.BUILTINS["relu"]),
    "sqrt copies": (scalars.RULES, "sqrt", lambda x: x),
    "sqrt is exp": (scalars.RULES, "sqrt", scalars.RULES["exp"]),
    "sqrt squares": (scalars.RULES, "sqrt", lambda x: x * x),
    "a sum starts from 1": (vars(accumulators), "identity", lambda *what: identity(*what) or 1),
}

MISSHAPEN = """
"mg.function"() <{sym_name = "f"}> ({
^entry(%x: tensor<3xf64>):
  %y = "mg.sqrt"(%x) : (tensor<3xf64>) -> tensor<2xf64>
  "mg.yield"() : () -> ()
}) : () -> ()
"""


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_changes_the_numbers(name, tmp_path, monkeypatch):
    # The cache knows the compiler by its files, so it must neither serve nor keep this one's code.
    monkeypatch.setenv("MGC_CACHE_DIR", str(tmp_path / "cache"))
    table, key, wrong = FAULTS[name]
    assert key in table
    monkeypatch.setitem(table, key, wrong)
    subject = Subject(tmp_path, "optimised")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        checks.stages(subject)


def test_a_verifier_that_accepts_anything(monkeypatch, capsys):
    def check():
        assert opt.main(["misshapen.mlir"]) == 1
        assert "the result should be" in capsys.readouterr().err

    Path("misshapen.mlir").write_text(MISSHAPEN)
    check()
    [sqrt] = (operation for operation in MG.operations if operation.name == "mg.sqrt")
    monkeypatch.setattr(sqrt, "verify_", lambda self: None)
    with pytest.raises(AssertionError):
        check()
