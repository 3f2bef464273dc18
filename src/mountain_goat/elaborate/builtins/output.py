"""`print`, `write` and `report`."""

from collections.abc import Callable, Mapping, Sequence

from mountain_goat.abi.requests import Print, Printed, Shown
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Figure, Meaning, Text, named_leaves
from mountain_goat.ir.types import Value, shape_of


def show(context: Context, style: str, meaning: Meaning) -> None:
    operands: list[Value] = []

    def encode(part: Meaning) -> Printed:
        if isinstance(part, dict):
            return {name: encode(item) for name, item in part.items()}
        if isinstance(part, tuple):
            return tuple(map(encode, part))
        if isinstance(part, Text):
            return checks.encode(part, operands)
        operands.append(coerce.as_written(context, part, style))
        return Shown(len(operands) - 1)

    if style == "write" and not isinstance(meaning, Text):
        meaning = Text((Figure(coerce.as_written(context, meaning, style)),))
    request = Print(style, encode(meaning))
    if not context.is_replaying:
        context.builder.host(request, operands)


def report(context: Context, unnamed: Sequence[Meaning], named: Mapping[str, Meaning]) -> None:
    if unnamed or not named:
        raise context.error("report takes named figures", "write report(step = step, loss = loss)")
    figures: dict[str, Meaning] = {}
    for name, meaning in named_leaves(dict(named)):
        if not isinstance(meaning, Text):
            value = coerce.as_written(context, meaning, "report")
            if any(size != 1 for size in shape_of(value)):
                message = f"report needs one number for {name}, not {describe(value)}"
                raise context.error(message, "reduce it, or show it with print")
            meaning = context.builder.reshape(value, ())
        figures[name] = meaning
    show(context, "report", figures)


FUNCTIONS: dict[str, Callable[..., Meaning]] = {"report": report}
