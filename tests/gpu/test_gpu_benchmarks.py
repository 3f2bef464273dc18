"""The benchmarks for a GPU compile, so that no time on hardware is lost to a mistake in one."""

import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from mountain_goat.codegen.target import host
from mountain_goat.driver import pipeline
from mountain_goat.environment.interface import Interface
from mountain_goat.schedule.machines import CHIPS
from mountain_goat.syntax.sources import read_source
from tests import engines

ROOT = Path(__file__).parents[2]

with mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
    from parts.gpu import races

# At a rehearsal's sizes, races of the same program are all alike.
RACES = {race.program.name: race for race in races(True, ROOT / "README.md").values()}


@pytest.mark.parametrize("name", RACES)
def test_compiles_to_a_plan(name, tmp_path, monkeypatch):
    race = RACES[name]
    monkeypatch.chdir(tmp_path)
    for path in (race.program, *race.modules):
        shutil.copy(path, tmp_path)
    if race.inputs:
        program, sizes = race.inputs
        engines.run(Path(shutil.copy(program, tmp_path)), "interpreter", sizes)
    settings = race.settings | race.brief
    interface = Interface({n: str(x) for n, x in settings.items()}, device="cuda")
    with pipeline.compiling():
        function = pipeline.elaborate(read_source(name), interface, race.precision)
        assert pipeline.generate(function, host(), True, CHIPS["h100"]).jobs
    interface.check_settings()
