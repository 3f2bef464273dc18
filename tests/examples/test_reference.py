"""The NumPy reference agrees with the book's figures and with finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.reference import book, published

SIX_DIGITS = 5e-6  # The most that printing six significant digits can lose.


@pytest.fixture(scope="module")
def history():
    return book.train()


@pytest.mark.parametrize("tokens", published.FORWARD)
def test_forward_stages(tokens):
    result = book.forward(book.forward_weights(), [tokens], book.FORWARD_BASE)
    stages = [*result.stages, result.probabilities]
    for stage, expected in zip(stages, published.FORWARD[tokens], strict=True):
        assert_allclose(stage[0], expected, rtol=SIX_DIGITS)


def test_the_trained_model_has_the_published_size():
    weights = book.training_weights()
    assert len(weights) == 36
    assert sum(matrix.size for matrix in weights.values()) == 1216


@pytest.mark.parametrize(("blocks", "heads"), [(2, 2), (1, 1), (1, 4)])
@pytest.mark.thinned(3)
def test_every_slope_matches_finite_differences(blocks, heads):
    # A few steps in, the gains are no longer 1 nor the biases 0, which could hide a mistake.
    weights = book.train(3, blocks=blocks, heads=heads)[-1]
    tokens = book.split()[0][:4]
    slopes = book.gradient(weights, tokens)
    assert slopes.keys() == weights.keys()

    def moved_loss(name, index, distance):
        matrix = weights[name].copy()
        matrix[index] += distance
        return book.score(weights | {name: matrix}, tokens)[0]

    for name, slope in slopes.items():
        estimates = [
            (moved_loss(name, index, 1e-6) - moved_loss(name, index, -1e-6)) / 2e-6
            for index in np.ndindex(slope.shape)
        ]
        assert_allclose(slope.ravel(), estimates, rtol=0, atol=2e-9, err_msg=name)


@pytest.mark.parametrize("step", published.CHECKPOINTS)
def test_checkpoint(history, step):
    figures = book.score(history[step], book.split()[0])
    assert figures == pytest.approx(published.CHECKPOINTS[step], rel=1e-5)


@pytest.mark.parametrize("step", published.HELD_OUT)
def test_generalisation(history, step):
    figures = book.score(history[step], book.split()[1])
    assert figures == pytest.approx(published.HELD_OUT[step], rel=1e-5)
    quarters = np.split(book.all_sequences(), 4)
    assert [book.score(history[step], part)[1] for part in quarters] == published.QUARTERS[step]


def test_overall_count(history):
    assert book.score(history[-1], book.all_sequences())[1] == published.OVERALL_CORRECT


@pytest.mark.parametrize(("step", "tolerance"), [(10, SIX_DIGITS), (200, 1e-4)])
def test_attention_patterns(history, step, tolerance):
    patterns = book.forward(history[step], book.split()[0], book.TRAINING_BASE).patterns
    assert_allclose([pattern[0] for pattern in patterns], published.PATTERNS[step], rtol=tolerance)


def test_sensitivity(history):
    runs = (history, book.train(nudge=published.NUDGE))
    for step, expected in published.SENSITIVITY.items():
        losses = [book.score(run[step], tokens)[0] for tokens in book.split() for run in runs]
        assert_allclose(losses, expected, rtol=0, atol=1e-5, err_msg=f"step {step}")


@pytest.mark.parametrize(("training_size", "rate", "seed"), published.STABLE_SWEEP)
@pytest.mark.thinned(5)
def test_stable_sweep_cell(training_size, rate, seed):
    weights = book.train(seed=seed, rate=rate, training_size=training_size)[-1]
    loss, _ = book.score(weights, book.split(training_size)[0])
    figures = (float(f"{loss:.3g}"), book.unseen_correct(weights, training_size))
    assert figures == published.STABLE_SWEEP[training_size, rate, seed]


def test_a_training_sequence_is_continued(history):
    assert book.generate(history[-1], [1, 3, 0]) == [1, 3, 0, 1, 3, 0, 1]


def test_the_tree_holds_heads_as_an_axis():
    weights = book.training_weights(heads=4)
    attention = book.as_tree(weights)["blocks"][1]["attention"]
    assert_allclose(attention["key"][:, 3], weights["blocks.1.heads.3.key"])
    assert_allclose(attention["output"][2], weights["blocks.1.heads.2.output"])
