"""A program that would swap is refused before it starts."""

import os
import re
from pathlib import Path

import pytest


@pytest.mark.skipif(not os.path.exists("/proc/meminfo"), reason="only Linux says what is free")
def test_more_than_is_free_though_less_than_is_installed(host):
    sizes = re.findall(r"Mem(?:Total|Available): *(\d+)", Path("/proc/meminfo").read_text())
    installed, free = (1024 * int(n) for n in sizes)
    # So little of it is touched that a mistake here would do no harm.
    source = "param n = 1\nlet few = int(uniform() < 2)\nprint sum(cumsum(arange(n)[:few]))"
    done = host(source, f"n={(3 * installed + free) // 4 // 16}")
    assert done.status != 0 and "out of memory: the program needs" in done.errors
