"""What is read while compiling: JSON, metadata, and files on the hub, from a mock of its cache."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from mountain_goat import files, formats
from tests.shipping.shipped import build, mgc, needs, same_as_run, succeed


@pytest.fixture(autouse=True)
def snapshot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for folder in ("refs", "snapshots/abc", ".no_exist/abc"):
        Path("models--o--n", folder).mkdir(parents=True)
    Path("models--o--n/refs/main").write_text("abc")
    Path("models--o--n/.no_exist/abc/absent.npy").touch()
    return Path("models--o--n/snapshots/abc")


def run(text):
    Path("program.mg").write_text(text)
    return mgc("run", "program.mg", "--format=json")


def printed(text):
    return json.loads(succeed(run(text)))


def test_json_is_constant_and_part_of_the_cache_key():
    text = 'let c = load("c.json")\nprint (zeros(c.n), c.tiny, c["a.b"][1], c.no == none, c.yes)'
    for n in (1, 12):
        config = {"n": n, "tiny": 1e-5, "a.b": [1, "é"], "no": None, "yes": True}
        Path("c.json").write_text(json.dumps(config))
        assert printed(text) == [[0] * n, 1e-5, "é", True, True]
    Path("c.json").write_text("{")
    assert "cannot read 'c.json': the file is damaged" in run(text).errors


def test_saving_json():
    succeed(run('var x = 1\nx += 1\nsave("o.json", (a = (0.1, "b", none), x = x, v = [1, 2]))'))
    assert json.loads(Path("o.json").read_text()) == {"a": [0.1, "b", None], "x": 2, "v": [1, 2]}


def test_metadata_is_nested():
    save_file({"x": np.zeros(1)}, "m.safetensors", {"a.b": "c"})
    assert printed('print metadata("m.safetensors").a.b') == "c"


def test_found_ends_with_and_refuse():
    text = """
def check(n: int) { if not found("x") { refuse("no x for {2} or {0.5}") } }
if ends_with("a.gguf", ".json") { refuse("never") }
check(1)
print 1
"""
    assert run(text).errors.endswith("error: no x for 2 or 0.5\n")
    Path("x").mkdir()
    assert printed(text) == 1


def test_the_hub_cache_is_enough(snapshot):
    np.save(snapshot / "x.npy", [1, 2])
    text = 'print (load("hf://o/n/x.npy"), found("hf://o/n/x.npy"), found("hf://o/n/absent.npy"))'
    assert printed(text) == [[1, 2], True, False]
    assert printed('param m = "o/n"\nprint load("hf://{m}/x.npy")') == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('print load("hf://o/n/absent.npy")', "the model o/n has no such file"),
        ('print load("hf://o/other/x.npy")', "pip install 'mountain-goat[models]'"),
        ('print load("hf://x.npy")', "is written hf://OWNER/NAME/FILE"),
        ('save("hf://o/n/x.npy", 1)', "files on the hub are only read"),
        ('param p = "hf://o/n/x.npy"\nsave(p, 1)', "files on the hub are only read"),
    ],
)
def test_hub_errors(snapshot, text, message):
    np.save(snapshot / "x.npy", [1, 2])
    assert message in run(text).errors


@needs("cc")
def test_embedded_shards_keep_their_width(snapshot):
    weights = formats.narrowed(np.ones((1024, 1024)), formats.BF16)
    files.write(str(snapshot / "1.safetensors"), {"w": weights})
    files.write("m.gguf", {"w": weights})
    (snapshot / "m.safetensors.index.json").write_text('{"weight_map": {"w": "1.safetensors"}}')
    text = 'print sum(load("hf://o/n/m.safetensors.index.json").w + load("m.gguf").w)'
    assert build(text, "--embed").stat().st_size < 1.1 * 2 * weights.nbytes
    succeed(same_as_run())
