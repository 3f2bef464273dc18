import pytest

from mountain_goat import CompileError
from tests.properties.mutants import compile_fully, edit, mutant


@pytest.mark.parametrize("first", range(0, 400, 100))
@pytest.mark.thinned(4)
def test_a_damaged_source_compiles_or_is_refused(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcomes = [compile_fully(mutant(seed), optimise=True) for seed in range(first, first + 100)]
    assert {type(outcome) for outcome in outcomes} == {CompileError, type(None)}


def test_an_editor_gets_answers_about_a_damaged_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(400, 450):
        edit(mutant(seed))
