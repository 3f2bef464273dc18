"""The wrong programs of IR Forge, chapters 30 and 36, as edits to our examples and to nn.mg.

Each gives the check that must catch it, and then its edits. Blocks and heads count from 1.
"""

from functools import partial

from tests.experiments import book_checks as checks
from tests.experiments.book_checks import UNMASKED
from tests.experiments.variants import Edit

nn, model, by_hand = (partial(Edit, f"{name}.mg") for name in ("nn", "model", "by_hand"))

_NAIVE = "def naive(x) = exp(x) / sum(exp(x), axis = -1, keep = true)\n"
_WIDE_EPSILON = nn("d], gain, shift, eps = 1e-5", "d], gain, shift, eps = 0.1")

FORWARD = {
    "no mask": (checks.causality, UNMASKED),
    "scores are not scaled": (checks.stages, nn("size(q, -1) ** -0.5", "1.0")),
    "epsilon is 0.1": (checks.layer_norm_rows, _WIDE_EPSILON),
    "norm has no gain or shift": (checks.stages, nn("gain, eps) + shift", "1, eps)")),
    "norm divides by the variance": (checks.layer_norm_rows, nn("1 / sqrt(mean(", "1 / (mean(")),
    "norm keeps the mean in its numerator": (
        checks.layer_norm_rows,
        nn(
            "rms_norm(x - mean(x, axis = -1, keep = true), gain, eps)",
            "x / sqrt(row_mean((x - row_mean(x)) ** 2) + eps) * gain",
        ),
    ),
    "attention has no residual": (checks.stages, model("x + attend(", "attend(")),
    "feed has no residual": (checks.stages, model("middle + feed(", "feed(")),
    "no relu": (checks.stages, model("relu(", "(")),
    "values come from the keys": (checks.stages, model("(x, w.value)", "(x, w.key)")),
    "heads share an output matrix": (
        checks.stages,
        model("w.output,", "w.output[0 * arange(heads)],"),
    ),
    "keys are the queries": (checks.stages, model("(x, w.key)", "(x, w.query)")),
    "bias comes after the relu": (
        checks.stages,
        model("relu(x @ w.up + w.up_bias)", "(relu(x @ w.up) + w.up_bias)"),
    ),
    "attention's softmax keeps its maximum": (
        checks.large_scores,
        nn("exp(scores - shift)", "exp(scores)"),
    ),
    "the last softmax keeps its maximum": (
        checks.large_scores,
        Edit("forward.mg", "print nn.softmax(", _NAIVE + "print naive("),
    ),
}

# by_hand.mg has one backward pass for all blocks and heads. These edits tell it which block it is
# in, and give it `only(block, head)`, so that a mistake can be confined. They change no result.
NUMBERED = (
    by_hand("def feed_back(d_out, x, w)", "def feed_back(d_out, x, w, block)"),
    by_hand(
        "def attend_back(d_out, x, w) {",
        "def attend_back(d_out, x, w, block) {\n"
        "  def only(b, h) = 10 * block + arange(1, 3)[none, :, none, none] == 10 * b + h",
    ),
    by_hand("def block_back(d_out, x, w)", "def block_back(d_out, x, w, block)"),
    by_hand("w.feed_norm), w.feed)", "w.feed_norm), w.feed, block)"),
    by_hand("(d_middle, seen, w.attention)", "(d_middle, seen, w.attention, block)"),
    by_hand("w.blocks[-1 - i])", "w.blocks[-1 - i], blocks - i)"),
)


def _within(condition: str, context: str, wrong: str) -> tuple[Edit, ...]:
    """Where `condition` holds, `wrong` replaces the part of `context` that is between braces."""
    before, right, after = context.replace("}", "{").split("{")
    changed = f"{before}where({condition}, {wrong}, {right}){after}"
    return (*NUMBERED, by_hand(before + right + after, changed))


NO_ROW_SUM = _within("only(2, 2)", "{sum(pattern * d_pattern, axis = -1, keep = true)}", "0")
_RELU_BACK = "{where(wide >= 0, d_out @ transpose(w.down), 0)}"

_WRONG_GRADIENTS = {
    "norm's slope keeps its mean": [by_hand(" - average(d_unit) ", " ")],
    "norm's slope keeps its projection": [by_hand(" - unit * average(d_unit * unit)", "")],
    "norm's slope is not divided": [by_hand("unit)) / spread", "unit))")],
    "no row sum in block 2, head 2": NO_ROW_SUM,
    "d_query is not scaled in block 1, head 1": _within(
        "only(1, 1)", "{d_scores @ key}", "d_scores @ key / scale"
    ),
    "d_key is not transposed in block 1, head 2": _within(
        "only(1, 2)", "{transpose(d_scores)} @ query", "d_scores"
    ),
    "unscored rows have slopes": [
        by_hand(
            "[:, 2:-1] = (chances[:, 2:-1] - one_hot(tokens[:, 3:]",
            "[:, :-1] = (chances[:, :-1] - one_hot(tokens[:, 1:]",
        )
    ],
    "the mean is over 32": [by_hand("(4 * batch)", "(2 * batch)")],
    "no relu mask in block 1": _within("block == 1", _RELU_BACK, "d_out @ transpose(w.down)"),
    "relu mask reversed in block 2": _within(
        "block == 2", _RELU_BACK, "where(wide < 0, d_out @ transpose(w.down), 0)"
    ),
    "no residual around feed in block 2": _within("block == 2", "{d_out} + d_through_feed", "0"),
    "no residual around attention in block 1": _within(
        "block == 1", "{d_middle} + d_through_attention", "0"
    ),
    "no value route in block 2, head 2": _within("only(2, 2)", "to_input({d_value},", "0"),
    "no route at all in block 1, head 2": _within("only(1, 2)", "contract({d_part}, (1, 3)", "0"),
    "head 2 uses head 1's output matrix in block 1": _within(
        "block == 1", "permute({w.output},", "stack((w.output[0], w.output[0]))"
    ),
    "block 2 uses block 1's down matrix": [
        by_hand("w.blocks[-1 - i])", "used)"),
        by_hand(
            "let d_input,",
            "var used = w.blocks[-1 - i]\nused.feed.down = w.blocks[0].feed.down\nlet d_input,",
        ),
    ],
    "no positions": [by_hand("] + positions", "]"), model("] + positions", "]")],
    "epsilon is 0.1 both ways": [_WIDE_EPSILON, by_hand("+ 1e-5", "+ 0.1")],
}

TRAINING = {
    **{name: (checks.gradient, *edits) for name, edits in _WRONG_GRADIENTS.items()},
    "no mask going forwards": (checks.attention_rows, UNMASKED),
    "softmax keeps its maximum": (
        checks.large_training_scores,
        nn("exp(scores - shift)", "exp(scores)"),
    ),
    "the embedding's first step is halved": (
        checks.training,
        by_hand(
            "w = w - rate * gradient(w, training)",
            "var slope = gradient(w, training)\n"
            "if step == 0 { slope.embed = slope.embed / 2 }\n"
            "w = w - rate * slope",
        ),
    ),
}
