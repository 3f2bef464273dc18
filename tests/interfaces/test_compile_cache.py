"""The cache never gives a stale program, and nothing that goes wrong with it stops a run."""

import json
from pathlib import Path

import numpy as np
import pytest

from mountain_goat.driver import pipeline
from mountain_goat.runtime import cache


@pytest.fixture(autouse=True)
def compilations(monkeypatch, tmp_path):
    """A list that grows by one each time a program is compiled."""
    monkeypatch.setenv("MGC_CACHE_DIR", str(tmp_path / "cache"))
    calls, elaborate = [], pipeline.elaborate
    monkeypatch.setattr(pipeline, "elaborate", lambda *given: calls.append(1) or elaborate(*given))
    return calls


def test_a_const_recompiles_and_a_param_does_not(mgc, compilations):
    assert mgc("run f.mg", "const a = 1\nparam b = 2\nprint a * b").out == "2\n"
    for settings, product, count in [("b=3", 3, 1), ("a=5", 10, 2), ("a=5 b=4", 20, 2), ("", 2, 2)]:
        assert mgc(f"run f.mg {settings}").out == f"{product}\n"
        assert len(compilations) == count
    assert mgc("run f.mg c=1").status == 2


def test_the_source_and_the_flags_are_in_the_key(mgc, compilations):
    assert mgc("run f.mg", "print 1.0").out == "1\n"
    assert mgc("run f.mg", "print 2.0").out == "2\n"
    mgc("run f.mg -O0")
    mgc("run f.mg --precision f32")
    assert len(compilations) == 4


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-9], lambda data: data[:-9] + b"\xaa" * 9],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_entry_is_a_miss_and_is_repaired(mgc, compilations, damage):
    mgc("run f.mg", "print 1.0")
    for entry in Path("cache").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert mgc("run f.mg") == mgc("run f.mg") == (0, "1\n", "")
    assert len(compilations) == 2


def test_an_edited_or_removed_import(mgc):
    Path("near.mg").write_text("import far\nlet x = far.x")
    for value in (1, 2):
        Path("far.mg").write_text(f"let x = {value}.0")
        assert mgc("run f.mg", "import near\nprint near.x").out == f"{value}\n"
    Path("far.mg").unlink()
    assert mgc("run f.mg").status == 1


def test_a_new_neighbour_hides_the_standard_library(mgc):
    assert mgc("run f.mg", "import nn\nprint nn.gelu(0.0)").out == "0\n"
    Path("nn.mg").write_text("def gelu(x) = x + 7")
    assert mgc("run f.mg").out == "7\n"


def test_a_data_file_recompiles_only_when_its_shape_changes(mgc, compilations):
    source = 'param path = "x.npy"\nprint sum(load(path))'
    for data, count in [([1.0], 1), ([2.0], 1), ([2.0, 3.0], 2)]:
        np.save("x.npy", data)
        assert mgc("run f.mg", source).out == f"{sum(data):g}\n"
        assert len(compilations) == count
    np.save("y.npy", np.ones((3, 3)))
    assert mgc("run f.mg path=y.npy").out == "9\n"


def test_alternating_between_files_compiles_once_for_each(mgc, compilations):
    source = 'param name = "a"\nprint sum(load("{name}.npy")) * load("{name}.json").scale'
    for name, size, scale in [("a", 2, 1), ("b", 3, 1), ("c", 3, 10)]:
        np.save(f"{name}.npy", np.ones(size))
        Path(f"{name}.json").write_text(json.dumps({"scale": scale}))
    printed = [mgc(f"run f.mg name={name}", source).out for name in "abcacb"]
    assert (printed, len(compilations)) == (["2\n", "3\n", "30\n", "2\n", "30\n", "3\n"], 3)


def test_the_variant_unused_for_longest_is_evicted(mgc, compilations, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_VARIANTS", 2)
    entries = []
    for size, count in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)]:
        np.save("x.npy", np.ones(size))
        assert mgc("run f.mg", 'print len(load("x.npy"))').out == f"{size}\n"
        assert len(compilations) == count
        entries.append(len(list(Path("cache").iterdir())))
    assert entries[-1] == entries[-2]


def test_a_file_is_saved_as_its_own_suffix_asks_and_not_as_an_earlier_one_did(mgc):
    source = 'param out = "a.npz"\nsave(out, (w = narrow(ones(64, 64), "q8_0")))'
    for name in ("a.npz", "a.gguf", "a.json", "a.npz"):
        assert mgc(f"run f.mg out={name} --precision f32", source) == (0, "", "")
    assert Path("a.gguf").stat().st_size < 2 * 64 * 64
    assert json.loads(Path("a.json").read_text()) == {"w": np.load("a.npz")["w"].tolist()}


def test_files_are_looked_for_at_each_run(mgc):
    assert mgc("run f.mg", 'print exists("x.txt")').out == "false\n"
    Path("x.txt").touch()
    assert mgc("run f.mg").out == "true\n"
    for text in ("ab", "abc"):
        Path("x.txt").write_text(text)
        assert mgc("run f.mg", 'print size(read_bytes("x.txt"), 0)').out == f"{len(text)}\n"


def test_a_folder_that_cannot_be_written(mgc):
    Path("cache").write_text("A file in the way stops even the superuser.")
    assert mgc("run f.mg", "print 1.0") == (0, "1\n", "")


def test_clearing_removes_only_entries(mgc):
    mgc("run f.mg", "print 1.0")
    Path("cache/notes.txt").touch()
    assert mgc("cache clear").status == 0
    assert [path.name for path in Path("cache").iterdir()] == ["notes.txt"]
