"""Code reaches its constants and subroutines with 32 bits, wherever the system finds it room."""

import json
import sys

import pytest

from tests.shipping.shipped import start, succeed

# Just before code is loaded, the only gaps that are left are small, and gigabytes apart.
SCRIPT = """
import ctypes, mmap, sys
from mountain_goat.cli.main import execute
from mountain_goat.runtime import native

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t

def reserve(size):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, None)

def load(code, real=native._load):
    starts = [reserve(3 << 30) for _ in range(24)]
    for _ in range(1 << 20):
        if reserve(mmap.PAGESIZE) < starts[-1]:
            break
    for n, start in enumerate(starts):
        libc.munmap(ctypes.c_size_t(start), (n + 1) * mmap.PAGESIZE)
    return real(code)

native._load = load
sys.exit(execute(["run", sys.argv[1], "--format", "json", "--threads", "1"]))
"""
PROGRAM = """
var x = ones(96, 96)
let small = sum(ones(40, 96) @ (x + uniform() * 0))
for _ in range(2000) { x = exp(x @ x - 96) }
print (small, sum(x))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux maps memory")
def test_code_that_is_loaded_into_scattered_gaps(tmp_path):
    (tmp_path / "p.mg").write_text(PROGRAM)
    output = succeed(start(sys.executable, "-c", SCRIPT, tmp_path / "p.mg"))
    assert json.loads(output) == [40 * 96 * 96, 96 * 96]
