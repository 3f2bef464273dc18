"""The inputs that a Mountain Goat program saved, as a tree of the peer's own arrays."""

from collections.abc import Callable
from typing import Any

from safetensors.numpy import load_file


def load_inputs(convert: Callable) -> dict[str, Any]:
    """Numbered parts, such as layers, become lists."""
    return _nested({name: convert(x) for name, x in load_file("inputs.safetensors").items()})


def _nested(flat: dict[str, Any]) -> Any:
    if "" in flat:
        return flat[""]
    groups: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        first, _, rest = name.partition(".")
        groups.setdefault(first, {})[rest] = value
    if "0" in groups:
        return [_nested(groups[str(index)]) for index in range(len(groups))]
    return {name: _nested(group) for name, group in groups.items()}
