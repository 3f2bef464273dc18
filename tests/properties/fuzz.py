"""Tries fresh random programs, and shrinks any that fails.

python -m tests.properties.fuzz SECONDS [FIRST_SEED] [--sides SIDE...]
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from random import Random

from mountain_goat.schedule.machines import CHIPS
from tests.engines import NARROW_ENGINES, TILED_ENGINE
from tests.gpu.plans import compiled_for, is_quick_to_interpret
from tests.properties.agreement import (
    check,
    check_against_interpreter,
    check_built,
    check_pairs,
    source_of,
)
from tests.properties.generator import Line, program, transformed

_SECONDS_A_PROGRAM = 300
_SIDES = (*NARROW_ENGINES * 3, *["gpu"] * 5, "a100", "h100", "rtx5090")
"""Every engine of the CPU, with that narrow one; running on a GPU; or compiling for a chip."""


def failure(lines: list[Line], side: str) -> str:
    """`KIND: details`, or nothing. It runs in a child, since bad machine code may crash."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_attempt, args=(source_of(lines), side, sender))
    child.start()
    child.join()
    return receiver.recv() if receiver.poll() else f"crash: exit status {child.exitcode}"


def _attempt(source: str, side: str, sender: Connection) -> None:
    signal.alarm(_SECONDS_A_PROGRAM)
    try:
        is_paired = "print (" in source and "seed(1)" in source
        if side == "gpu":
            if is_quick_to_interpret(source):
                (check_pairs if is_paired else check_against_interpreter)(source, "cuda")
        elif side in CHIPS:
            compiled_for(source, side)
        else:
            if is_paired:
                for engine in ("interpreter", "O0", "threaded", TILED_ENGINE):
                    check_pairs(source, engine)
            else:
                check(source, side)
            check_built(source)
        sender.send("")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {place.name}"
        details = "".join(traceback.format_exception(error, limit=-4))[-3000:]
        sender.send(
            str(error) if place.filename == check.__code__.co_filename else f"{kind}: {details}"
        )


def shrink(lines: list[Line], side: str, found: str) -> tuple[list[Line], str]:
    """The least program found that fails in the same way, and its failure."""
    kind, before = found.partition(":")[0], None
    while lines != before:
        before = lines
        for position in reversed(range(len(lines))):
            for smaller in _edits(lines, position):
                if (result := failure(smaller, side)).partition(":")[0] == kind:
                    lines, found = smaller, result
                    break
    return lines, found


def _edits(lines: list[Line], position: int) -> Iterator[list[Line]]:
    before, (line, *after) = lines[:position], lines[position:]
    if line.text.endswith("{") and "}" not in line.text:
        closing = line.text[: -len(line.text.lstrip())] + "}"
        yield before + after[[each.text for each in after].index(closing) + 1 :]
    elif "}" not in line.text:
        yield before + after
    if line.simpler and line.simpler != line.text:
        yield [*before, Line(line.simpler), *after]


def fuzz(seconds: float, first_seed: int, sides: Sequence[str]) -> int:
    deadline, seed = time.monotonic() + seconds, first_seed
    while time.monotonic() < deadline:
        lines, side = (program if seed % 3 else transformed)(seed), Random(seed).choice(sides)
        if found := failure(lines, side):
            print(f"seed {seed} fails on {side}: {found}\nshrinking...", flush=True)
            lines, found = shrink(lines, side, found)
            print(source_of(lines) + found)
            return 1
        seed += 1
    print(f"seeds {first_seed} to {seed - 1} pass")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("first_seed", type=int, nargs="?", default=Random().randrange(10**9))
    parser.add_argument("--sides", nargs="+", default=_SIDES)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MGC_CACHE_DIR"] = cache
        return fuzz(arguments.seconds, arguments.first_seed, arguments.sides)


if __name__ == "__main__":
    sys.exit(main())
