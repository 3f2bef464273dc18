"""Damaged sources must give a result or a clear error, never a traceback or a hang.

python -m tests.properties.mutants SECONDS
"""

import os
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from mountain_goat import MountainGoatError
from mountain_goat.codegen import machine
from mountain_goat.codegen.target import host
from mountain_goat.driver import pipeline
from mountain_goat.editor.analysis import Analysis
from mountain_goat.editor.formatting import formatted
from mountain_goat.elaborate.builtins import BUILTINS
from mountain_goat.elaborate.prelude import prelude_names
from mountain_goat.environment.interface import Interface
from mountain_goat.syntax.parser import KEYWORDS
from mountain_goat.syntax.sources import source_from_text

ROOT = Path(__file__).parents[2]
_PIECE = re.compile(r'"[^"\n]*"|\w+(?:\.\d+)?|[ \t]+|\*\*|//|\.\.\.|=>|[=<>!+-]=|.', re.DOTALL)
_VALUES = (
    "0", "1", "-1", "2", "0.5", "1e308", "9223372036854775807", "99999999999", "none", "true",
    "inf", '"a"', '""', "()", "[]", "[[]]", "[1, 2]", "(1, 2)", "(a = 1)", "zeros(0)", "ones(2, 2)",
    "arange(3)", "range(3)", "exp", "[true]", "ones(1)", "(arange(2) > 0)", "int(uniform())",
)  # fmt: skip
_WORDS = (*KEYWORDS, *'=,:.?()[]{}"\n', "...", "=>", "not", "else", "in")
_OPERATORS = ("+", "-", "*", "/", "//", "%", "**", "@", "==", "<", "and")
_FUNCTIONS = [*BUILTINS, *prelude_names()]
_SECONDS_FOR_ONE = 30


def _originals() -> list[list[str]]:
    paths = sorted((ROOT / "tests" / "programs").rglob("*.mg"))
    texts = (re.sub("#.*", "", path.read_text(encoding="utf-8")) for path in paths)
    return [pieces for text in texts if (pieces := _PIECE.findall(text))]


ORIGINALS = _originals()


def _is_operand(pieces: list[str], at: int) -> bool:
    declared = at > 1 and pieces[at - 2] in ("let", "var", "const", "param", "def", "for", "import")
    word = pieces[at][0].isalnum() or pieces[at][0] == '"'
    return word and not declared and pieces[at] not in (*KEYWORDS, "in", "else")


def mutant(seed: int) -> str:
    chance = random.Random(seed)
    pieces = chance.choice(ORIGINALS)
    lines = "".join(pieces).splitlines(keepends=True)
    pieces = _PIECE.findall("".join(lines[: chance.randint(1, len(lines) + 3)]))
    for _ in range(chance.choice((1, 1, 2, 3))):
        # Most changes keep the syntax, so as to reach the stages behind the parser.
        gentle = chance.random() < 0.9
        places = [
            i
            for i, piece in enumerate(pieces)
            if not gentle or _is_operand(pieces, i) or piece in _OPERATORS
        ]
        if not places:
            break
        at, other = chance.choice(places), pieces[chance.choice(places)]
        if pieces[at] in _FUNCTIONS:
            choices = _FUNCTIONS
        elif gentle and pieces[at] in _OPERATORS:
            choices = list(_OPERATORS)
        elif gentle:
            choices = [*_VALUES, *[other] * 10, *[f"{pieces[at]}[{chance.choice(_VALUES)}]"] * 3]
        else:
            choices = [*_WORDS, "", f"{pieces[at]} {chance.choice(_VALUES)},"]
        pieces[at] = chance.choice(choices) or " "
    return "".join(pieces)


def compile_fully(text: str, optimise: bool) -> MountainGoatError | None:
    """Through every stage, and both verifiers. Gives the refusal, if there is one."""
    try:
        with pipeline.compiling():
            function = pipeline.elaborate(source_from_text(text, "mutant.mg"), Interface(), None)
            function.verify()
            generator = pipeline.generate(function, host(), optimise)
    except MountainGoatError as error:
        return error
    generator.artifact([])
    machine.llvm.parse_assembly(str(generator.module)).verify()
    return None


def edit(text: str) -> None:
    """As an editor would. It must hear of an error just if the compiler has one."""
    source = source_from_text(text, "mutant.mg")
    analysis = Analysis(source, {})
    for offset in range(0, len(text), 37):
        for ask in (analysis.hover, analysis.definition, analysis.completions, analysis.call_at):
            ask(offset)
    found = [x for x in analysis.examination.diagnostics if x.severity == "error"]
    try:
        with pipeline.compiling():
            pipeline.elaborate(source, Interface(), None)
            once = formatted(source)
    except MountainGoatError as error:
        assert found[0] == error.diagnostic
    else:
        assert not found
        assert formatted(source_from_text(once, "")) == once


def main(seconds: float) -> int:
    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    os.chdir(tempfile.mkdtemp())
    first = seed = time.time_ns() % 10**9
    deadline, faults = time.monotonic() + seconds, set()
    while time.monotonic() < deadline:
        seed += 1
        signal.alarm(_SECONDS_FOR_ONE)
        try:
            compile_fully(mutant(seed), optimise=seed % 4 > 0)
            edit(mutant(seed))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [
                f"{Path(f.filename).name}:{f.lineno}"
                for f in frames
                if "mountain_goat" in f.filename
            ]
            if (fault := (type(error), *ours[-1:])) not in faults:
                faults.add(fault)
                print(
                    f"seed {seed}: {repr(error)[:200]} at {ours[-3:]}\n{mutant(seed)[-300:]}\n",
                    flush=True,
                )
    print(f"{seed - first} mutants, {len(faults)} kinds of fault")
    return len(faults)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))
