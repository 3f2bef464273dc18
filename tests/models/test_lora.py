"""The loss and gradients of packed sequences, against PEFT's."""

import numpy as np
import pytest
from tiny_models import LLAMA

import mountain_goat
from tests.models.adapters import assert_as_peft, loss_and_gradients
from tests.models.families import FAMILIES, saved


@pytest.mark.thinned(len(FAMILIES))
@pytest.mark.parametrize(("number", "name"), list(enumerate(FAMILIES)), ids=FAMILIES)
def test_each_family(number, name, tmp_path):
    # LongRoPE goes by the longest sequence that is read at once.
    short = {"original_max_position_embeddings": 2} if "longrope" in name else {}
    model, tuned = saved(name, tmp_path, **short), tmp_path / "tuned"
    assert_as_peft(loss_and_gradients(tmp_path, tuned, recomputes=number % 2 > 0), model, tuned)


def test_one_sequence_and_only_the_documented_fields(tmp_path):
    module = mountain_goat.compile(f"""
        precision f32
        import llama
        import lora
        let all = llama.open("{LLAMA.write_folder(tmp_path / "llama")}")
        let kept = ("embed", "unembed", "layers", "final_norm", "frequencies", "interleaved", "eps")
        let network = record(kept, (all[x] for x in kept))
        def run(ids) = lora.loss(lora.new(network, 2), network, ids, ids == 5)""")
    scores = LLAMA.scores([3, 4])
    expected = np.logaddexp.reduce(scores) - scores[5]
    assert module.run(np.array([3, 4, 5, 6])) == pytest.approx(expected, 1e-5)
