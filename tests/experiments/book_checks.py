"""The checks of IR Forge, chapters 30 and 36. The examples must pass them, and wrong ones fail."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.engines import printed
from tests.experiments.variants import Edit, variant
from tests.reference import book

TOKENS = (1, 3, 0, 2)
ORDERS = ([1, 0, 2, 3], [3, 2, 1, 0], [2, 3, 0, 1])
LARGE = 40.0
"""Weights this many times their size give scores whose exponentials overflow."""

UNMASKED = Edit("nn.mg", "causal = true", "causal = false")

# What the checks vary becomes a param, so that native code is compiled once for them all.
_ADJUSTABLE = [
    Edit(
        "forward.mg",
        "param seed = 1",
        "param seed = 1\nparam digits = 0\nparam magnify = 1.0\nparam placed = 1.0",
    ),
    Edit("forward.mg", "(seed, blocks, heads)", "(seed, blocks, heads) * magnify"),
    Edit("forward.mg", 'bytes(tokens) - bytes("0")', "digits // int([1000, 100, 10, 1]) % 10"),
    Edit("forward.mg", "base = 10000)", "base = 10000) * placed"),
]

_PATTERNS = """
var x = w.embed[training] + positions
for layer in w.blocks {
  let seen = model.norm(x, layer.attention_norm)
  let query = model.project(seen, layer.attention.query)
  let key = model.project(seen, layer.attention.key)
  print nn.attention(query, key, one_hot(arange(7), 7)[none, none, :, :])
  x = model.block(x, layer)
}
"""


class Subject:
    """The examples, with some edits, on one engine."""

    def __init__(self, folder: Path, engine: str, edits: Sequence[Edit] = ()) -> None:
        self.folder, self.engine = variant(folder, [*edits, *_ADJUSTABLE]), engine

    def forward(self, tokens=TOKENS, **settings) -> list[np.ndarray]:
        """The embedded input, each block's output, and the probabilities."""
        settings |= {"digits": int("".join(map(str, tokens))), "stages": True}
        return printed(self.folder / "forward.mg", self.engine, settings)

    def probe(self, source: str, **settings) -> list:
        path = self.folder / "probe.mg"
        path.write_text(source)
        return printed(path, self.engine, settings)

    def before_training(self, statements: str, **settings) -> list:
        """Run `statements` in place of by_hand.mg's training loop."""
        start, _ = (self.folder / "by_hand.mg").read_text().split("for step in range(steps)")
        return self.probe(start + statements, **settings)


def _close(found, expected, name=""):
    assert np.isfinite(found).all(), name
    assert_allclose(found, expected, rtol=1e-9, atol=1e-12, err_msg=name, strict=True)


def _same_stages(found, expected: book.Forward):
    for stage, wanted in zip(found, [*expected.stages, expected.probabilities], strict=True):
        _close(stage, wanted[0])


def _same_tree(found, expected, name="w"):
    if isinstance(expected, np.ndarray):
        return _close(found, expected, name)
    assert len(found) == len(expected)
    for key in expected if isinstance(expected, dict) else range(len(expected)):
        _same_tree(found[key], expected[key], f"{name}.{key}")


def _magnified(weights: book.Weights) -> book.Weights:
    return {name: LARGE * matrix for name, matrix in weights.items()}


def stages(subject: Subject):
    for seed, tokens in {1: TOKENS, 2: (4, 4, 4, 4), 3: (0, 1, 2, 3), 7: (2, 0, 4, 1)}.items():
        found = subject.forward(tokens, seed=seed)
        weights = book.forward_weights(seed=seed)
        _same_stages(found, book.forward(weights, [tokens], book.FORWARD_BASE))
        assert (found[-1] > 0).all()
        _close(found[-1].sum(-1), np.ones(4))


def large_scores(subject: Subject):
    expected = book.forward(_magnified(book.forward_weights()), [TOKENS], book.FORWARD_BASE)
    _same_stages(subject.forward(magnify=LARGE), expected)


def causality(subject: Subject):
    before = subject.forward()
    for place in (3, 2, 1):
        after = subject.forward((*TOKENS[:place], 4, *TOKENS[place + 1 :]))
        for old, new in zip(before, after, strict=True):
            assert old[:place].tobytes() == new[:place].tobytes()
            # The control: a model that ignored its input would pass the line above.
            assert np.abs(old[place] - new[place]).max() > 1e-3


def layer_norm_rows(subject: Subject):
    rows = np.random.default_rng(0).normal(3, 5, (12, 4))
    np.save(subject.folder / "rows.npy", [*rows, [10.0] * 4])
    [found] = subject.probe(
        "import model\n"
        f'let rows = load("{subject.folder / "rows.npy"}")\n'
        "print model.norm(rows, (gain = ones(4), shift = zeros(4)))"
    )
    _close(found[:-1].mean(-1), np.zeros(12))
    _close(found[:-1].var(-1), rows.var(-1) / (rows.var(-1) + 1e-5))
    assert_array_equal(found[-1], 0)


def attention_rows(subject: Subject):
    patterns = np.concatenate(subject.before_training(_PATTERNS), axis=1)
    assert_array_equal(np.triu(patterns, 1), 0)
    _close(patterns.sum(-1), np.ones((16, 4, 7)))
    expected = book.forward(book.training_weights(), book.split()[0], book.TRAINING_BASE)
    _close(patterns, np.stack(expected.patterns, axis=1))


def gradient(subject: Subject):
    [found] = subject.before_training("print gradient(w, training)")
    _same_tree(found, book.as_tree(book.gradient(book.training_weights(), book.split()[0])))


def large_training_scores(subject: Subject):
    [found] = subject.before_training(f"print predict(w * {LARGE}, training)")
    weights = _magnified(book.training_weights())
    _close(found, book.forward(weights, book.split()[0], book.TRAINING_BASE).logits[:, 2:6])


def training(subject: Subject):
    last = printed(subject.folder / "by_hand.mg", subject.engine, {"steps": 10})[-1]
    loss, correct = book.score(book.train(10)[-1], book.split()[0])
    _close(last["loss"], np.array(loss))
    assert last["correct"] == correct


FORWARD_CHECKS = (stages, large_scores, causality, layer_norm_rows)
TRAINING_CHECKS = (attention_rows, gradient, large_training_scores, training)
