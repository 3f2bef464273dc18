"""Print the training run of IR Forge, chapter 36, as a program in the core language.

The core has no loops, batches or derivatives. So the 16 sequences are stacked as 112 rows that a
mask keeps apart, the backward pass is written out, and every step is a fresh copy of the text:
about 29,500 lines for 200 steps. train.mg is the same experiment in the full language.

The program prints the loss and the number of right predictions at each checkpoint and on the
held-out sequences, the number right in each quarter of all 64 sequences, and each head's
attention over the first training sequence.
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
import recipe

RATE = 0.5
CHECKPOINTS = (0, 1, 10, 25, 50, 100, 150, 200)
BATCH, LENGTH, WIDTH, VOCABULARY = 16, 7, 8, 4
SCORED = slice(2, 6)  # The positions whose next token follows from what came before.
BLOCKS = ("block1", "block2")
HEADS = ("head1", "head2")
ROLES = ("query", "key", "value")
QUARTERS = ("quarter_a", "quarter_b", "quarter_c", "quarter_d")

DEFINITIONS = """\
def centre(x: tensor[112x8]) = x - row_mean(x)
def spread(x: tensor[112x8]) = sqrt(row_mean(centre(x) * centre(x)) + 1e-5)
def standard(x: tensor[112x8]) = centre(x) / spread(x)
def standard_back(slope: tensor[112x8], x: tensor[112x8]) = \
(centre(slope) - standard(x) * row_mean(slope * standard(x))) / spread(x)
def odds(scores: tensor[112x112]) = exp(scores - row_max(scores))
def softmax(scores: tensor[112x112]) = odds(scores) / row_sum(odds(scores))
def lowered(logits: tensor[112x4]) = logits - row_max(logits)
def log_chance(logits: tensor[112x4]) = lowered(logits) - log(row_sum(exp(lowered(logits))))
def total(x: tensor[112x4]) = row_sum(col_sum(x))
def loss(logits: tensor[112x4], answers: tensor[112x4]) = -total(log_chance(logits) * answers) / 64
def correct(logits: tensor[112x4], answers: tensor[112x4]) = \
total(ge(logits, row_max(logits)) * answers)"""

# In the templates below, `name$` is a value of one pass over the data and `name&` is a weight.
# `tagged` turns the marks into suffixes, so no name is bound twice. `d_name` is the slope of the
# loss with respect to `name`, and `g_name` its slope with respect to the weight `name`.

NORM = "let {norm}$ = standard({source}$) * {norm}_gain& + {norm}_shift&"

NORM_BACK = """\
let g_{norm}_gain$ = col_sum(standard({source}$) * d_{norm}$)
let g_{norm}_shift$ = col_sum(d_{norm}$)
let d_{source}$ = standard_back(d_{norm}$ * {norm}_gain&, {source}$){residual}"""

HEAD = """\
let {head}_query$ = {block}_attend$ @ {head}_query&
let {head}_key$ = {block}_attend$ @ {head}_key&
let {head}_value$ = {block}_attend$ @ {head}_value&
let {head}_pattern$ = softmax(mask + 0.5 * ({head}_query$ @ transpose({head}_key$)))
let {head}_mix$ = {head}_pattern$ @ {head}_value$"""

HEAD_BACK = """\
let d_{head}_mix$ = d_{block}_middle$ @ transpose({head}_output&)
let d_{head}_pattern$ = d_{head}_mix$ @ transpose({head}_value$)
let d_{head}_scores$ = (d_{head}_pattern$ - row_sum(d_{head}_pattern$ * {head}_pattern$)) \
* {head}_pattern$
let d_{head}_query$ = 0.5 * (d_{head}_scores$ @ {head}_key$)
let d_{head}_key$ = 0.5 * (transpose(d_{head}_scores$) @ {head}_query$)
let d_{head}_value$ = transpose({head}_pattern$) @ d_{head}_mix$
let g_{head}_query$ = transpose({block}_attend$) @ d_{head}_query$
let g_{head}_key$ = transpose({block}_attend$) @ d_{head}_key$
let g_{head}_value$ = transpose({block}_attend$) @ d_{head}_value$
let g_{head}_output$ = transpose({head}_mix$) @ d_{block}_middle$"""

FEED = """\
let {block}_wide$ = {block}_feed$ @ {block}_up& + {block}_up_bias&
let {block}_active$ = relu({block}_wide$)
let {block}$ = {block}_active$ @ {block}_down& + {block}_down_bias& + {block}_middle$"""

FEED_BACK = """\
let d_{block}_wide$ = ge({block}_wide$, [[0]]) * (d_{block}$ @ transpose({block}_down&))
let d_{block}_feed$ = d_{block}_wide$ @ transpose({block}_up&)
let g_{block}_up$ = transpose({block}_feed$) @ d_{block}_wide$
let g_{block}_up_bias$ = col_sum(d_{block}_wide$)
let g_{block}_down$ = transpose({block}_active$) @ d_{block}$
let g_{block}_down_bias$ = col_sum(d_{block}$)"""


def blocks_and_inputs() -> list[tuple[str, str]]:
    return list(zip(BLOCKS, ("embedded", *BLOCKS[:-1]), strict=True))


def heads_of(block: str) -> list[str]:
    return [f"{block}_{head}" for head in HEADS]


def forward(data: str) -> Iterator[str]:
    yield f"let embedded$ = {data}_tokens @ embed& + positions"
    for block, source in blocks_and_inputs():
        yield NORM.format(norm=f"{block}_attend", source=source)
        for head in heads_of(block):
            yield HEAD.format(block=block, head=head)
        mixes = " + ".join(f"{head}_mix$ @ {head}_output&" for head in heads_of(block))
        yield f"let {block}_middle$ = {mixes} + {source}$"
        yield NORM.format(norm=f"{block}_feed", source=f"{block}_middle")
        yield FEED.format(block=block)
    yield NORM.format(norm="final", source=BLOCKS[-1])
    yield "let logits$ = final$ @ unembed&"


def backward() -> Iterator[str]:
    yield "let d_logits$ = (scored * exp(log_chance(logits$)) - training_answers) / 64"
    yield "let d_final$ = d_logits$ @ transpose(unembed&)"
    yield "let g_unembed$ = transpose(final$) @ d_logits$"
    yield NORM_BACK.format(norm="final", source=BLOCKS[-1], residual="")
    for block, source in reversed(blocks_and_inputs()):
        middle = f"{block}_middle"
        yield FEED_BACK.format(block=block)
        yield NORM_BACK.format(norm=f"{block}_feed", source=middle, residual=f" + d_{block}$")
        for head in heads_of(block):
            yield HEAD_BACK.format(block=block, head=head)
        readers = [f"{head}_{role}" for head in heads_of(block) for role in ROLES]
        routes = " + ".join(f"d_{reader}$ @ transpose({reader}&)" for reader in readers)
        yield f"let d_{block}_attend$ = {routes}"
        yield NORM_BACK.format(norm=f"{block}_attend", source=source, residual=f" + d_{middle}$")
    yield "let g_embed$ = transpose(training_tokens) @ d_embedded$"


def tagged(lines: list[str], label: str, step: int) -> str:
    """One pass over the data, named `label`, with the weights as they are after `step` steps."""
    return "\n".join(lines).replace("$", f"_{label}").replace("&", f"_{step}")


def training_step(step: int, names: list[str]) -> str:
    updates = [f"let {name}_{step + 1} = {name}& - {RATE} * g_{name}$" for name in names]
    lines = [f"# Step {step + 1}", *forward("training"), *backward(), *updates]
    return tagged(lines, f"step{step + 1}", step)


def evaluation(data: str, step: int, figures: tuple[str, ...]) -> str:
    prints = [f"print {figure}(logits$, {data}_answers)" for figure in figures]
    return tagged([*forward(data), *prints], f"{data}{step}", step)


def attention_patterns(step: int) -> str:
    heads = [head for block in BLOCKS for head in heads_of(block)]
    prints = [f"print first_rows @ {head}_pattern$ @ transpose(first_rows)" for head in heads]
    return tagged(prints, f"training{step}", step)


def literal(name: str, matrix: np.ndarray) -> str:
    rows = (", ".join(f"{number:g}" for number in row) for row in matrix)
    return f"let {name} = [[{'], ['.join(rows)}]]"


def inputs() -> Iterator[str]:
    sequence, position = np.divmod(np.arange(BATCH * LENGTH), LENGTH)
    visible = (sequence[:, None] == sequence) & (position[:, None] >= position)
    scored = np.zeros((LENGTH, 1))
    scored[SCORED] = 1
    yield literal("mask", np.where(visible, 0, -1e9))
    yield literal("positions", recipe.positions(LENGTH, WIDTH, base=10)[position])
    yield literal("scored", scored[position])
    yield literal("first_rows", np.eye(LENGTH, BATCH * LENGTH))

    shuffled = recipe.shuffled_sequences()
    batches = {"training": shuffled[:BATCH], "held_out": shuffled[BATCH : 2 * BATCH]}
    batches |= zip(QUARTERS, np.split(recipe.sequences(), len(QUARTERS)), strict=True)
    for name, batch in batches.items():
        tokens = np.eye(VOCABULARY)[batch]
        answers = np.roll(tokens, -1, axis=1) * scored
        yield literal(f"{name}_tokens", tokens.reshape(-1, VOCABULARY))
        yield literal(f"{name}_answers", answers.reshape(-1, VOCABULARY))


def program(steps: int) -> str:
    """The source of a core-language program that trains for `steps` steps."""
    weights = recipe.training_weights()
    parts = [f"# IR Forge, chapter 36: {steps} steps. Written by unrolled.py.", DEFINITIONS]
    parts += inputs()
    parts += (literal(f"{name}_0", matrix) for name, matrix in weights.items())
    for step in range(steps):
        if step in CHECKPOINTS:
            parts.append(evaluation("training", step, ("loss", "correct")))
        parts.append(training_step(step, list(weights)))
    parts += (evaluation(data, steps, ("loss", "correct")) for data in ("training", "held_out"))
    parts += (evaluation(quarter, steps, ("correct",)) for quarter in QUARTERS)
    parts.append(attention_patterns(steps))
    return "\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="training steps (default 200)")
    steps = parser.parse_args().steps
    if steps < 0:
        parser.error("--steps cannot be negative")
    sys.stdout.write(program(steps))


if __name__ == "__main__":
    main()
