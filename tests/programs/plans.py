"""A program's optimised plan before tiling, for tests that count work rather than time it."""

from pathlib import Path
from unittest import mock

from mountain_goat.driver import pipeline
from mountain_goat.environment.interface import Interface
from mountain_goat.schedule import planning
from mountain_goat.schedule.machines import Cpu
from mountain_goat.schedule.steps import Launch, walk
from mountain_goat.syntax.sources import read_source, source_from_text
from mountain_goat.transforms.passes import optimise


def plan_of(program, settings=None):
    is_file = isinstance(program, Path)
    source = read_source(str(program)) if is_file else source_from_text(program, "test.mg")
    with pipeline.compiling():
        function = optimise(pipeline.elaborate(source, Interface(settings or {}), None))
        with mock.patch.object(planning, "tile", lambda steps, _: steps):
            return planning.plan(function, Cpu(512 << 10), True)


def launches(steps):
    return [step for step in walk(steps) if isinstance(step, Launch)]
