"""A library's weights: baked in, and shared between its contexts."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.shipping.shipped import HERE, mgc, succeed
from tests.shipping.test_libraries import PORTABLE, compile_and_run

WEIGHTS = 'let w = load("w.csv")\ndef total() = sum(w)'
CALLER = """
#include "m.h"
int main(void) {
    mg_m_context *context = mg_m_create();
    double total = 0;
    return mg_m_total(context, &total, NULL, 0) != MG_OK || total != 10;
}
"""


def test_embedded_files_need_not_be_there():
    Path("m.mg").write_text(WEIGHTS)
    Path("w.csv").write_text("1,2\n3,4\n")
    assert "--embed" in mgc("lib", "m.mg").errors
    succeed(mgc("lib", "m.mg", "--embed"))
    os.remove("w.csv")
    Path("use.c").write_text(CALLER)
    compile_and_run("cc", "c99", Path("use.c"), ".", "m.o")


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs /proc")
def test_contexts_share_what_they_would_compute_alike():
    Path("m.mg").write_text("""
        param scale = 1.0
        param count = 5000000
        param path = "data.bin"
        let first = read_bytes(path)[0] + (100 if exists("bonus") else 0)
        let table = cumsum(full(scale, count)) + first
        def at(i: int) = table[i]
    """)
    np.uint8([1]).tofile("data.bin")
    succeed(mgc("lib", "m.mg", *PORTABLE))
    Path("use.c").write_text((HERE / "sharing.c").read_text())
    compile_and_run("cc", "c99", Path("use.c"), ".", "m.o")
