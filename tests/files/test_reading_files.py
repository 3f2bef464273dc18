"""Reading what NumPy and safetensors wrote, whole or damaged."""

import json
import os
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from mountain_goat import files
from mountain_goat.files import Entry, FileError, describe, read_into

SUFFIXES = [".npy", ".npz", ".safetensors"]


def saved(folder: Path, suffix: str, tensor: np.ndarray) -> str:
    path = str(folder / f"tensor{suffix}")
    tensors: dict[str, Any] = {"": tensor}
    if suffix == ".npy":
        np.save(path, tensor)
    elif suffix == ".npz":
        np.savez_compressed(path, **tensors)
    else:
        save_file(tensors, path, metadata={"format": "np"})
    return path


def loaded(path: str, dtype: type) -> np.ndarray:
    target: np.ndarray = np.empty(describe(path)[""].shape, dtype)
    read_into(path, {"": target})
    return target


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", ">i4", "u8", "?"])
def test_types_and_ranks(tmp_path: Path, suffix: str, dtype: str) -> None:
    kind = {"f": "real", "i": "int", "u": "int", "b": "bool"}[np.dtype(dtype).kind]
    for shape in [(), (0, 3), (2, 3, 4)]:
        tensor = np.random.default_rng(0).uniform(0, 9, shape).astype(dtype)
        path = saved(tmp_path, suffix, tensor)
        assert (describe(path)[""].kind, describe(path)[""].shape) == (kind, shape)
        for target in [np.float32, {"real": np.float64, "int": np.int64, "bool": np.bool}[kind]]:
            np.testing.assert_array_equal(loaded(path, target), tensor.astype(target))


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu"]
)
def test_narrow_reals(tmp_path: Path, name: str) -> None:
    path = saved(tmp_path, ".safetensors", np.array([0.5, 2, 8], getattr(ml_dtypes, name)))
    assert describe(path) == {"": Entry("real", (3,), "bf16" if name == "bfloat16" else "")}
    assert loaded(path, np.float64).tolist() == [0.5, 2, 8]


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_fortran_order_across_blocks(tmp_path: Path, suffix: str) -> None:
    tensor = np.asfortranarray(np.arange(70_000.0).reshape(7, 100, 100))
    np.testing.assert_array_equal(loaded(saved(tmp_path, suffix, tensor), np.float64), tensor)


def test_any_nonzero_byte_becomes_one(tmp_path: Path) -> None:
    path = saved(tmp_path, ".npy", np.array([0, 2], np.uint8).view(bool))
    assert loaded(path, np.bool).tobytes() == b"\0\1"


def test_names_are_in_numeric_order(tmp_path: Path) -> None:
    save_file({name: np.ones(1) for name in ["h.10", "h.2", "a"]}, tmp_path / "w.safetensors")
    assert list(describe(str(tmp_path / "w.safetensors"))) == ["a", "h.2", "h.10"]


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("wieght", np.zeros((4, 8)), "no tensor 'wieght'; did you mean 'weight'"),
        ("weight", np.zeros((8, 4)), "'weight' has shape 4x8 in the file, but .* expects 8x4"),
        ("weight", np.zeros((4, 8), np.int64), "holds reals in the file, but .* expects ints"),
        ("", np.zeros(1), "holds a tree"),
    ],
)
def test_mismatch_writes_nothing(
    tmp_path: Path, name: str, target: np.ndarray, message: str
) -> None:
    np.savez(tmp_path / "w.npz", bias=np.ones(2), weight=np.ones((4, 8)))
    bias = np.zeros(2)
    with pytest.raises(FileError, match=message):
        read_into(str(tmp_path / "w.npz"), {"bias": bias, name: target})
    assert not bias.any()


def test_unreadable_extras_are_ignored(tmp_path: Path) -> None:
    np.savez(tmp_path / "w.npz", bias=np.ones(2), settings=np.array({}, object))
    bias = np.zeros(2)
    read_into(str(tmp_path / "w.npz"), {"bias": bias})
    assert bias.all()


@pytest.mark.parametrize(
    ("suffix", "tensor", "message"),
    [
        (".npy", np.array([{}], object), "pickled"),
        (".npz", np.array(["a"]), "string"),
        (".safetensors", np.ones(1, np.complex64), "complex64"),
        (".npy", np.array([2**63], np.uint64), "too large for an int"),
    ],
)
def test_refused_values(tmp_path: Path, suffix: str, tensor: np.ndarray, message: str) -> None:
    with pytest.raises(FileError, match=message):
        loaded(saved(tmp_path, suffix, tensor), np.int64)


@pytest.mark.parametrize("shape", [(10**15,), (0, 2**62), (-1, 0), (10**30,), (0,) * 70])
def test_absurd_shapes(tmp_path: Path, shape: tuple[int, ...]) -> None:
    with (tmp_path / "a.npy").open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(FileError):
        describe(str(tmp_path / "a.npy"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damage_raises_only_file_errors(tmp_path: Path, suffix: str) -> None:
    path = Path(saved(tmp_path, suffix, np.ones(3)))
    whole = path.read_bytes()
    for index, byte in enumerate(whole):
        path.write_bytes(whole[:index])
        with pytest.raises(FileError):
            describe(str(path))
        for flip in (1, 255):
            path.write_bytes(whole[:index] + bytes([byte ^ flip]) + whole[index + 1 :])
            with suppress(FileError):
                read_into(str(path), {"": np.empty(3)})


def test_no_room_is_made_for_a_header_that_is_only_claimed(tmp_path: Path) -> None:
    (path := tmp_path / "a.npy").write_bytes(b"\x93NUMPY\2\0\0\0\0\x40{}")
    tracemalloc.start()
    with pytest.raises(FileError, match="damaged"):
        describe(str(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.npy", "no such file"),
        ("folder.safetensors", "it is a folder"),
        ("pipe.csv", "it is not a regular file"),
        ("a\0.npy", "a path cannot hold a NUL"),
        ("model.pt", "a .pt file is a pickle"),
        ("notes.doc", "the suffix '.doc' is unknown"),
    ],
)
def test_unusable_paths(tmp_path: Path, name: str, cause: str) -> None:
    (tmp_path / "folder.safetensors").mkdir()
    os.mkfifo(tmp_path / "pipe.csv")
    path = str(tmp_path / name)
    with pytest.raises(FileError) as caught:
        describe(path)
    assert str(caught.value).startswith(f"cannot read {path!r}: {cause}")


def test_an_npz_with_labels_and_bfloat16(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.array([0.5, 3], ml_dtypes.bfloat16), names=["a", "b"])
    assert describe(str(tmp_path / "d.npz")) == {"x": Entry("real", (2,), "bf16")}
    read_into(str(tmp_path / "d.npz"), {"x": (x := np.empty(2))})
    assert x.tolist() == [0.5, 3]


def test_faults_in_shards_are_named(tmp_path):
    save_file({"a": np.ones(1)}, tmp_path / "1.safetensors")
    index = tmp_path / "m.safetensors.index.json"
    for content, message in [
        ({"weight_map": {"b": "1.safetensors"}}, "places 'b' in .*1.safetensors"),
        ({"weight_map": {"a": "2.safetensors"}}, "the shard .*2.safetensors': no such file"),
        ([], "damaged"),
    ]:
        index.write_text(json.dumps(content))
        with pytest.raises(FileError, match=message):
            describe(str(index))


def test_raw_bytes(tmp_path: Path) -> None:
    path = tmp_path / "text"
    path.write_bytes(b"a\r\n\xff")
    target = np.empty(files.byte_count(str(path)), np.int64)
    files.read_bytes_into(str(path), target)
    assert target.tolist() == [97, 13, 10, 255]
    with pytest.raises(FileError, match="has 4 bytes, but the program expects 3"):
        files.read_bytes_into(str(path), target[:3])


MEASURE = """
import re, sys, numpy, pathlib
from mountain_goat.files import read_into
assert not {"safetensors", "ml_dtypes"} & sys.modules.keys()
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
target = numpy.ones(2**24, sys.argv[2])
before = peak()
read_into(sys.argv[1], {"": target})
print((peak() - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_second_copy_in_memory(tmp_path: Path, dtype: str) -> None:
    path = saved(tmp_path, ".safetensors", np.zeros(2**24, np.float32))
    megabytes = subprocess.check_output([sys.executable, "-c", MEASURE, path, dtype])
    os.remove(path)
    assert int(megabytes) < 16
