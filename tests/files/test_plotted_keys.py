"""A file's key can become the name of a figure."""

import pytest

from mountain_goat.cli.plots import draw_reports


def test_a_control_character_stays_out_of_an_svg(tmp_path):
    pytest.importorskip("matplotlib")
    draw_reports([("", [{"a\x1bb": 1.0}])], str(tmp_path / "plot.svg"), None)
    drawing = (tmp_path / "plot.svg").read_text()
    assert "\x1b" not in drawing and r"a\x1bb" in drawing
