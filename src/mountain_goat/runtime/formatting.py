"""Values as text: the default ("book") format, JSON, and string interpolation."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mountain_goat.abi.requests import Decoded, Param, Printed, Shown, Template
from mountain_goat.abi.settings import Scalar
from mountain_goat.text.tokenizing import Tokenizer

Array = np.ndarray[Any, np.dtype[Any]]
Sources = tuple[Mapping[str, Scalar], Mapping[str, Tokenizer]]
"""A program's params and its tokenizers."""


def number(value: Scalar, spec: str = "") -> str:
    """A scalar as a program prints it. A string is left as it is."""
    if isinstance(value, bool):
        return "true" if value else "false"
    is_plain_real = isinstance(value, float) and not spec.endswith(("e", "f", "g", "%"))
    return format(value, spec + "g" * is_plain_real)


def _nested(values: Any, spec: str, gap: str, depth: int = 0) -> str:
    """With a `gap`, the book's layout; otherwise all on one line."""
    if not isinstance(values, list):
        return number(values, spec)
    has_rows = bool(values) and isinstance(values[0], list)
    joint = ", \n" + " " * (depth + 1) if gap and has_rows else "," + (gap or " ")
    return f"[{joint.join(_nested(item, spec, gap, depth + 1) for item in values)}]"


def tensor(array: Array) -> str:
    if not array.shape:
        return number(array.item())
    strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    return (
        f"Unranked Memref base@ = 0x0 rank = {array.ndim} offset = 0 sizes = {list(array.shape)} "
        f"strides = {strides} data = \n{_nested(array.tolist(), '', ' ' * (array.ndim + 1))}"
    )


def encoded(text: str) -> bytes:
    """Surrogates become again the bytes that were not UTF-8."""
    return text.encode(errors="surrogateescape")


def text(template: Template, operands: Sequence[Array], sources: Sources) -> str:
    """Bytes that are not UTF-8 come through as surrogates, to be written as they were."""
    pieces, (params, tokenizers) = [], sources
    for part in template.parts:
        match part:
            case str():
                pieces.append(part)
            case Param(name):
                pieces.append(str(params[name]))
            case Decoded(operand, tokenizer=name):
                ids = operands[operand]
                raw = tokenizers[name].decode(ids.ravel().tolist(), continues=not ids.ndim)
                pieces.append(raw.decode(errors="surrogateescape"))
            case Shown(operand, "bytes"):
                raw = operands[operand].astype(np.uint8).tobytes()
                pieces.append(raw.decode(errors="surrogateescape"))
            case Shown(operand, spec):
                pieces.append(_nested(operands[operand].tolist(), spec, ""))
    # Encode and decode again, to join any character whose bytes are split between pieces.
    return encoded("".join(pieces)).decode(errors="surrogateescape")


def assemble(value: Printed, operands: Sequence[Array], sources: Sources) -> Any:
    """What a print request describes, as dicts, lists, strings and arrays."""
    if isinstance(value, dict):
        return {name: assemble(item, operands, sources) for name, item in value.items()}
    if isinstance(value, tuple):
        return [assemble(item, operands, sources) for item in value]
    return operands[value.operand] if isinstance(value, Shown) else text(value, operands, sources)


def as_json(value: Any) -> str:
    return json.dumps(value, default=np.ndarray.tolist)


def as_lines(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from as_lines(item, f"{name}.{key}" if name else str(key))
        return
    shown = value if isinstance(value, str) else tensor(value)
    separator = ":\n" if not isinstance(value, str) and value.shape else ": "
    yield name + separator + shown if name else shown


def as_report(figures: Mapping[str, Scalar]) -> str:
    return "  ".join(f"{name}={number(x)}" for name, x in figures.items())


def amount(size: float) -> str:
    """A number of bytes in readable units, such as `1.5 MB`."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            break
        size /= 1000 if unit != "TB" else 1
    return f"{size:.3g} {unit}" if size < 999.5 else f"{size:,.0f} {unit}"
