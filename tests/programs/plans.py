"""A program's optimised plan, for tests that count work rather than time it."""

from pathlib import Path

from mountain_goat.driver import pipeline
from mountain_goat.interface import Interface
from mountain_goat.schedule.planning import plan
from mountain_goat.schedule.steps import Launch, walk
from mountain_goat.syntax.sources import read_source, source_from_text
from mountain_goat.transforms.passes import optimise


def plan_of(program, settings=None):
    is_file = isinstance(program, Path)
    source = read_source(str(program)) if is_file else source_from_text(program, "test.mg")
    with pipeline.compiling():
        return plan(optimise(pipeline.elaborate(source, Interface(settings or {}), None)), True)


def launches(steps):
    return [step for step in walk(steps) if isinstance(step, Launch)]
