"""A split .gguf is NAME-00001-of-00003.gguf and the files beside it that count on from there."""

import re

_FIRST = re.compile(r"(.*-)00001(-of-([0-9]{5})\.gguf)", re.DOTALL)


def later_parts(path: str) -> list[str]:
    """Empty unless the path is named as a first part is."""
    found = _FIRST.fullmatch(path)
    return [f"{found[1]}{n:05}{found[2]}" for n in range(2, int(found[3]) + 1)] if found else []
