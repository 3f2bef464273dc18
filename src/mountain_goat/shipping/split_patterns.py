"""A pre-tokenizer's regular expression, as steps for the matcher in `runtime/c/tokenizer.c`.

Only single characters repeat, so the matcher's depth is bounded by the pattern and not the text.
Which characters an atom such as `[^\\s\\p{L}]` stands for is left to the library.
"""

import re
from collections.abc import Callable

from mountain_goat.diagnostics import UsageError

Step = tuple[int, int, int, int]
"""An action, its operand (a set of characters, or a distance in steps), and two counts."""

SPLIT, MATCHED, FORK, JUMP, AVOID, REPEAT = range(6)
UNBOUNDED = 2**31 - 1
_ATOM = r"\[(?:\\.|[^]\[\\])+\]|\\[pP]\{\w+\}|\\[sSdDwWrnt\W]|[^\\()\[|?*+{^$]"
_COUNT = r"[?*+]|\{\d{1,4}(?:,\d{1,4})?\}"
_COUNTS = {None: (1, 1), "?": (0, 1), "*": (0, UNBOUNDED), "+": (1, UNBOUNDED)}


def compiled(pattern: str, set_of: Callable[[str], int], keeps_gaps: bool) -> list[Step]:
    """`set_of` numbers the set of characters that an atom matches."""
    refusal = UsageError(f"a built program cannot run a tokenizer that splits at {pattern}")
    rest = pattern

    def take(syntax: str) -> re.Match[str] | None:
        nonlocal rest
        found = re.match(syntax, rest)
        rest = rest[found.end() :] if found else rest
        return found

    def choice(flags: str) -> tuple[list[Step], bool]:
        """The steps up to the end of a group, and whether they always take a character."""
        steps: list[Step] = []
        advances = False
        while rest[:1] not in ("", "|", ")"):
            if found := take(rf"({_ATOM})({_COUNT})?"):
                counts = _COUNTS.get(found[2]) or [int(x) for x in found[2][1:-1].split(",")]
                steps.append((REPEAT, set_of(f"(?{flags}:{found[1]})"), counts[0], counts[-1]))
                advances |= counts[0] > 0
            elif found := take(rf"\(\?!({_ATOM})\)"):
                steps.append((AVOID, set_of(f"(?{flags}:{found[1]})"), 0, 0))
            elif found := take(r"\(\?(i?):"):
                inner, takes = choice(found[1] or flags)
                is_optional = take(r"\)\?") is not None or not take(r"\)")
                steps += [(FORK, len(inner) + 1, 0, 0)] * is_optional + inner
                advances |= takes and not is_optional
            else:
                raise refusal
        if not take(r"\|"):
            return steps, advances
        others, take_too = choice(flags)
        fork, jump = (FORK, len(steps) + 2, 0, 0), (JUMP, len(others) + 1, 0, 0)
        return [fork, *steps, jump, *others], advances and take_too

    steps, advances = choice("")
    if rest or not advances:
        raise refusal
    return [(SPLIT, len(steps) + 2, keeps_gaps, 0), *steps, (MATCHED, 0, 0, 0)]
