"""A program's launches for a named chip, for tests that count work or compile it."""

import re
from pathlib import Path

from mountain_goat.codegen.target import host
from mountain_goat.driver import pipeline
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.sizes import bound_of, substitute
from mountain_goat.schedule.gpu.tiles import planned
from mountain_goat.schedule.machines import CHIPS
from mountain_goat.syntax.sources import read_source, source_from_text
from tests.gpu import stand_in

_QUICK_LINES = 400_000


def layout_of(program, chip="h100", settings=None, precision=None):
    is_file = isinstance(program, Path)
    source = read_source(str(program)) if is_file else source_from_text(program, "test.mg")
    with pipeline.compiling():
        function = pipeline.elaborate(source, Interface(settings or {}, device="cuda"), precision)
        return pipeline.generate(function, host(), True, CHIPS[chip])


def launches(layout):
    return [each for graph in layout.graphs for each in graph]


def compiled_for(program, chip, settings=None, precision=None):
    """Each kernel's binary, from Triton itself."""
    layout = layout_of(program, chip, settings, precision)
    return stand_in.real_binaries(layout.jobs, layout.chip)


def is_quick_to_interpret(program):
    params = {name: int(x) for name, x in re.findall(r"^param (\w+) = (\d+)$", program, re.M)}
    lines = (
        planned(substitute(bound_of(x.source.programs), params), 16)
        * len(x.dispatch.members)
        * x.job.text.count("\n")
        for x in launches(layout_of(program))
    )
    return sum(lines) < _QUICK_LINES or not stand_in.installed()
