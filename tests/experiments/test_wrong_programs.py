"""Every wrong program is caught by its numbers: one that does not compile fails the test."""

import pytest

from tests.experiments import book_checks as checks
from tests.experiments.book_checks import Subject
from tests.experiments.mutations import FORWARD, NUMBERED, TRAINING
from tests.experiments.variants import Edit, EditDidNotApply, variant

MUTATIONS = FORWARD | TRAINING


def test_none_of_the_books_is_missing():
    assert (len(FORWARD), len(TRAINING), len(MUTATIONS)) == (15, 21, 36)


@pytest.mark.thinned(5)
@pytest.mark.parametrize("name", MUTATIONS)
def test_it_is_caught(name, tmp_path):
    check, *edits = MUTATIONS[name]
    subject = Subject(tmp_path, "interpreter", edits)
    with pytest.raises(AssertionError):
        check(subject)


def test_numbering_the_blocks_is_no_mistake(tmp_path):
    checks.gradient(Subject(tmp_path, "interpreter", NUMBERED))


def test_ordinary_scores_cannot_show_a_softmax_without_its_maximum(tmp_path):
    _, *edits = TRAINING["softmax keeps its maximum"]
    checks.gradient(Subject(tmp_path, "interpreter", edits))


@pytest.mark.parametrize(("old", "new"), [("absent", "x"), ("def ", "x"), ("relu(", "relu(")])
def test_an_edit_must_apply_in_exactly_one_place(old, new, tmp_path):
    with pytest.raises(EditDidNotApply):
        variant(tmp_path, [Edit("model.mg", old, new)])
