"""Formats that Python reads as it runs, and that a built program has converted by `--embed`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.shipping.shipped import mgc, start

PROGRAM = """
let narrow: tensor[2] = load("~/t.csv")
let wide: tensor[2, 2] = load("~/t.csv")
print (narrow, wide, load("~/t.csv"), load("t.txt"), load("m.safetensors.index.json"))
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_tables_and_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("program.mg").write_text(PROGRAM)
    Path("t.csv").write_text(",a\n0,7\n1,8\n")
    np.savetxt("t.txt", [[1, 2]])
    shards = {"a": "1.safetensors", "b": "2.safetensors"}
    for number, (name, shard) in enumerate(shards.items()):
        save_file({name: np.array(number)}, shard)
    Path("m.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))

    expected = [[7, 8], [[0, 7], [1, 8]], [[7], [8]], [[1, 2]], {"a": 0, "b": 1}]
    _, output, notes = mgc("run", "program.mg", "--format=json")
    assert json.loads(output) == expected
    assert notes.startswith("mgc: note: in '~/t.csv', a first column") and notes.count("\n") == 1
    assert notes in mgc("build", "program.mg", "--embed", "-o", "built")[2]
    assert json.loads(start(tmp_path / "built", "--format=json")[1]) == expected
