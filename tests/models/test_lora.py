"""The loss and gradients of packed sequences, against PEFT's."""

import pytest

from tests.models.adapters import assert_as_peft, loss_and_gradients
from tests.models.families import FAMILIES, saved


@pytest.mark.thinned(len(FAMILIES))
@pytest.mark.parametrize(("number", "name"), enumerate(FAMILIES), ids=FAMILIES)
def test_each_family(number, name, tmp_path):
    # LongRoPE goes by the longest sequence that is read at once.
    short = {"original_max_position_embeddings": 2} if "longrope" in name else {}
    model, tuned = saved(name, tmp_path, **short), tmp_path / "tuned"
    assert_as_peft(loss_and_gradients(tmp_path, tuned, recomputes=number % 2 > 0), model, tuned)
