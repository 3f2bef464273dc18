"""The transformers of IR Forge, chapters 30 and 36, in NumPy.

This shares no code with the examples, and differs from them on purpose: each head runs alone, the
heads are really concatenated before one output matrix, and the mask is minus infinity.

Weights are a flat dict of the book's matrices, named as `blocks.0.heads.1.query`. `as_tree` gives
the nested form that examples/book/model.mg takes. Tokens are int arrays, [batch, time].
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Weights = dict[str, np.ndarray]

FORWARD_BASE = 10000
TRAINING_BASE = 10
ROLES = ("query", "key", "value")


# Inputs


def stream(seed: int) -> Iterator[float]:
    state = seed
    while True:
        state = (1103515245 * state + 12345) & 0x7FFFFFFF
        yield state / 2**31


def positions(length: int, width: int, base: float) -> np.ndarray:
    def entry(row: int, column: int) -> float:
        wave = math.cos if column % 2 else math.sin
        return round(wave(row / base ** (column // 2 * 2 / width)), 4)

    return np.array([[entry(row, column) for column in range(width)] for row in range(length)])


def all_sequences() -> np.ndarray:
    return np.array([(triple * 3)[:7] for triple in itertools.product(range(4), repeat=3)])


def split(training_size: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """The training sequences and the 16 held-out ones."""
    keys = list(itertools.islice(stream(5), 64))
    shuffled = all_sequences()[sorted(range(64), key=keys.__getitem__)]
    return shuffled[:training_size], shuffled[training_size : training_size + 16]


class _Drawer:
    """Fills a dict of weights from the stream, in the order of the calls."""

    def __init__(self, seed: int) -> None:
        self.numbers = stream(seed)
        self.weights: Weights = {}

    def draw(self, name: str, shape: tuple[int, ...], span: float, centre: float = 0.0) -> None:
        numbers = itertools.islice(self.numbers, math.prod(shape))
        entries = [round(centre + (number - 0.5) * 2 * span, 2) for number in numbers]
        self.weights[name] = np.reshape(entries, shape)

    def draw_norm(self, name: str, width: int) -> None:
        self.draw(f"{name}.gain", (width,), 0.1, centre=1.0)
        self.draw(f"{name}.shift", (width,), 0.1)

    def plain_norm(self, name: str, width: int) -> None:
        self.weights |= {f"{name}.gain": np.ones(width), f"{name}.shift": np.zeros(width)}

    def draw_heads(self, block: str, heads: int, width: int, span: float) -> None:
        if width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}")
        for head in range(heads):
            for role in ROLES:
                self.draw(f"{block}.heads.{head}.{role}", (width, width // heads), span)
            self.draw(f"{block}.heads.{head}.output", (width // heads, width), span)


def forward_weights(blocks: int = 2, heads: int = 2, seed: int = 1) -> Weights:
    """Chapter 30's weights."""
    drawer = _Drawer(seed)
    drawer.draw("embed", (5, 4), 1.0)
    drawer.draw("unembed", (4, 5), 0.8)
    drawer.draw_norm("final_norm", 4)
    for block in (f"blocks.{index}" for index in range(blocks)):
        drawer.draw_norm(f"{block}.attention_norm", 4)
        drawer.draw_heads(block, heads, 4, 0.8)
        drawer.draw_norm(f"{block}.feed_norm", 4)
        drawer.draw(f"{block}.feed.up", (4, 8), 0.8)
        drawer.draw(f"{block}.feed.up_bias", (8,), 0.1)
        drawer.draw(f"{block}.feed.down", (8, 4), 0.8)
        drawer.draw(f"{block}.feed.down_bias", (4,), 0.1)
    return drawer.weights


def training_weights(blocks: int = 2, heads: int = 2, seed: int = 1) -> Weights:
    """The weights that chapter 36 starts from."""
    drawer = _Drawer(seed)
    drawer.draw("embed", (4, 8), 1.0)
    for block in (f"blocks.{index}" for index in range(blocks)):
        drawer.plain_norm(f"{block}.attention_norm", 8)
        drawer.draw_heads(block, heads, 8, 0.3)
        drawer.plain_norm(f"{block}.feed_norm", 8)
        drawer.draw(f"{block}.feed.up", (8, 16), 0.3)
        drawer.draw(f"{block}.feed.down", (16, 8), 0.3)
        drawer.weights[f"{block}.feed.up_bias"] = np.zeros(16)
        drawer.weights[f"{block}.feed.down_bias"] = np.zeros(8)
    drawer.plain_norm("final_norm", 8)
    drawer.draw("unembed", (8, 4), 0.3)
    return drawer.weights


def _members(weights: Weights, prefix: str) -> list[str]:
    """`prefix.0`, `prefix.1` and so on, for as many as there are."""
    count = len({name[len(prefix) :].split(".")[1] for name in weights if name.startswith(prefix)})
    return [f"{prefix}.{index}" for index in range(count)]


def as_tree(weights: Weights) -> dict:
    """Weights or their gradient as examples/book/model.mg holds them, with heads as an axis."""

    def record(prefix: str) -> dict:
        names = [name for name in weights if name.startswith(f"{prefix}.")]
        return {name.rpartition(".")[2]: weights[name] for name in names}

    def block_tree(block: str) -> dict:
        heads = [record(head) for head in _members(weights, f"{block}.heads")]
        attention = {role: np.stack([head[role] for head in heads], axis=1) for role in ROLES}
        attention["output"] = np.stack([head["output"] for head in heads])
        parts = ("attention_norm", "feed_norm", "feed")
        return {"attention": attention} | {part: record(f"{block}.{part}") for part in parts}

    return {
        "embed": weights["embed"],
        "blocks": [block_tree(block) for block in _members(weights, "blocks")],
        "final_norm": record("final_norm"),
        "unembed": weights["unembed"],
    }


# Layers. Each gives its result and a function that takes the slope of the loss at that result,
# stores the slopes of the layer's weights, and returns the slope at the layer's input.


def _softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def _outer(inputs: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The slope of `matrix` in `inputs @ matrix`."""
    return inputs.reshape(-1, inputs.shape[-1]).T @ slope.reshape(-1, slope.shape[-1])


def _norm(weights: Weights, name: str, x: np.ndarray):
    deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    unit = (x - x.mean(-1, keepdims=True)) / deviation

    def back(slope, slopes):
        slopes[f"{name}.gain"] = (slope * unit).sum((0, 1))
        slopes[f"{name}.shift"] = slope.sum((0, 1))
        slope = slope * weights[f"{name}.gain"]
        along = (slope * unit).mean(-1, keepdims=True)
        return (slope - slope.mean(-1, keepdims=True) - unit * along) / deviation

    return unit * weights[f"{name}.gain"] + weights[f"{name}.shift"], back


def _head(weights: Weights, name: str, x: np.ndarray, patterns: list[np.ndarray]):
    query, key, value = (x @ weights[f"{name}.{role}"] for role in ROLES)
    scale = query.shape[-1] ** -0.5
    visible = np.tri(x.shape[1], dtype=bool)
    pattern = _softmax(np.where(visible, query @ key.swapaxes(1, 2) * scale, -np.inf))
    patterns.append(pattern)

    def back(slope, slopes):
        at_pattern = slope @ value.swapaxes(1, 2)
        at_scores = pattern * (at_pattern - (pattern * at_pattern).sum(-1, keepdims=True)) * scale
        routes = {
            f"{name}.query": at_scores @ key,
            f"{name}.key": at_scores.swapaxes(1, 2) @ query,
            f"{name}.value": pattern.swapaxes(1, 2) @ slope,
        }
        slopes.update({matrix: _outer(x, route) for matrix, route in routes.items()})
        return sum(route @ weights[matrix].T for matrix, route in routes.items())

    return pattern @ value, back


def _attention(weights: Weights, block: str, x: np.ndarray, patterns: list[np.ndarray]):
    heads = _members(weights, f"{block}.heads")
    results, backs = zip(*(_head(weights, head, x, patterns) for head in heads), strict=True)
    joined = np.concatenate(results, axis=-1)
    outputs = [f"{head}.output" for head in heads]
    output = np.concatenate([weights[name] for name in outputs])

    def back(slope, slopes):
        slopes.update(zip(outputs, np.split(_outer(joined, slope), len(heads)), strict=True))
        parts = np.split(slope @ output.T, len(heads), axis=-1)
        return sum(head_back(part, slopes) for head_back, part in zip(backs, parts, strict=True))

    return joined @ output, back


def _feed(weights: Weights, name: str, x: np.ndarray):
    wide = x @ weights[f"{name}.up"] + weights[f"{name}.up_bias"]
    active = np.maximum(wide, 0)

    def back(slope, slopes):
        at_wide = np.where(wide >= 0, slope @ weights[f"{name}.down"].T, 0)
        slopes[f"{name}.down"] = _outer(active, slope)
        slopes[f"{name}.down_bias"] = slope.sum((0, 1))
        slopes[f"{name}.up"] = _outer(x, at_wide)
        slopes[f"{name}.up_bias"] = at_wide.sum((0, 1))
        return at_wide @ weights[f"{name}.up"].T

    return active @ weights[f"{name}.down"] + weights[f"{name}.down_bias"], back


# The whole model


@dataclass(frozen=True)
class Forward:
    stages: list[np.ndarray]  # The embedded input, then each block's output: [batch, time, width].
    patterns: list[np.ndarray]  # Block by block, head by head: [batch, time, time].
    logits: np.ndarray
    probabilities: np.ndarray


def _run(weights: Weights, tokens: np.ndarray, base: float):
    x = weights["embed"][tokens] + positions(tokens.shape[1], weights["embed"].shape[1], base)
    stages, patterns, branches = [x], [], []
    for block in _members(weights, "blocks"):
        seen, norm_back = _norm(weights, f"{block}.attention_norm", x)
        change, layer_back = _attention(weights, block, seen, patterns)
        branches.append((norm_back, layer_back))
        x = x + change
        seen, norm_back = _norm(weights, f"{block}.feed_norm", x)
        change, layer_back = _feed(weights, f"{block}.feed", seen)
        branches.append((norm_back, layer_back))
        x = x + change
        stages.append(x)
    final, final_back = _norm(weights, "final_norm", x)
    logits = final @ weights["unembed"]

    def back(at_logits: np.ndarray) -> Weights:
        slopes = {"unembed": _outer(final, at_logits), "embed": np.zeros_like(weights["embed"])}
        slope = final_back(at_logits @ weights["unembed"].T, slopes)
        for norm_back, layer_back in reversed(branches):
            slope = slope + norm_back(layer_back(slope, slopes), slopes)
        np.add.at(slopes["embed"], tokens, slope)
        return slopes

    return Forward(stages, patterns, logits, _softmax(logits)), back


def forward(weights: Weights, tokens, base: float) -> Forward:
    return _run(weights, np.asarray(tokens), base)[0]


# Chapter 36's task: positions 2 to 5 predict the tokens at 3 to 6.


def score(weights: Weights, tokens: np.ndarray) -> tuple[float, int]:
    """The mean cross-entropy, and the number of right predictions."""
    chances = forward(weights, tokens, TRAINING_BASE).probabilities[:, 2:6]
    answers = tokens[:, 3:]
    loss = -np.log(np.take_along_axis(chances, answers[..., None], axis=-1)).mean()
    return float(loss), int((chances.argmax(-1) == answers).sum())


def gradient(weights: Weights, tokens: np.ndarray) -> Weights:
    """The slope of `score`'s loss with respect to every weight."""
    result, back = _run(weights, tokens, TRAINING_BASE)
    answers = tokens[:, 3:]
    at_logits = np.zeros_like(result.logits)
    at_logits[:, 2:6] = (result.probabilities[:, 2:6] - np.eye(4)[answers]) / answers.size
    return back(at_logits)


def train(
    steps: int = 200,
    *,
    blocks: int = 2,
    heads: int = 2,
    seed: int = 1,
    rate: float = 0.5,
    training_size: int = 16,
    nudge: float = 0.0,
) -> list[Weights]:
    """The weights after 0, 1, ... `steps` steps. `nudge` moves the very first query weight."""
    weights = training_weights(blocks, heads, seed)
    weights["blocks.0.heads.0.query"][0, 0] += nudge
    tokens, _ = split(training_size)
    history = [weights]
    for _ in range(steps):
        slopes = gradient(weights, tokens)
        weights = {name: matrix - rate * slopes[name] for name, matrix in weights.items()}
        history.append(weights)
    return history


def unseen_correct(weights: Weights, training_size: int = 16) -> int:
    """Right predictions on all the sequences that training never saw."""
    return score(weights, all_sequences())[1] - score(weights, split(training_size)[0])[1]


def generate(weights: Weights, prompt: list[int], length: int = 7) -> list[int]:
    """Continue `prompt` with the likeliest token each time."""
    tokens = list(prompt)
    while len(tokens) < length:
        tokens.append(int(forward(weights, [tokens], TRAINING_BASE).logits[0, -1].argmax()))
    return tokens
