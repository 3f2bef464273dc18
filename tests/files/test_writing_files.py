"""Written files suit other readers, and a failed write changes nothing."""

import fcntl
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from mountain_goat.files import FileError, check_format, read_into, replacing, write

SUFFIXES = [".npy", ".npz", ".safetensors", ".csv"]


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_other_readers_agree(tmp_path: Path, suffix: str) -> None:
    tensors = {
        "h.0.weight": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "file": np.array(3),
        "mask": np.array([True, False]),
        "empty": np.zeros((0, 2)),
    }
    path = str(tmp_path / f"w{suffix}")
    write(path, tensors)
    found = dict(np.load(path)) if suffix == ".npz" else load_file(path)
    assert found.keys() == tensors.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(found[name], tensor, strict=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_lone_tensor_round_trips(tmp_path: Path, suffix: str, shape: tuple[int, ...]) -> None:
    path = str(tmp_path / "new" / "folder" / f"x{suffix}")
    tensor, target = np.random.default_rng(0).normal(size=shape), np.empty(shape)
    write(path, {"": tensor})
    read_into(path, {"": target})
    np.testing.assert_array_equal(target, tensor)
    if suffix == ".npy":
        np.testing.assert_array_equal(np.load(path), tensor, strict=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_running_out_of_room_keeps_the_old_file(tmp_path: Path, suffix: str) -> None:
    path = tmp_path / f"x{suffix}"
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        for destination in (path, tmp_path / "new" / path.name):
            with pytest.raises(FileError, match=r"^cannot write .*: file too large$"):
                write(str(destination), {"": np.ones(5000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_permissions_and_links(tmp_path: Path, suffix: str) -> None:
    real, link = tmp_path / "real", tmp_path / f"link{suffix}"
    link.symlink_to(real.name)
    umask = os.umask(0o027)
    try:
        write(str(link), {"": np.ones(2)})
    finally:
        os.umask(umask)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    real.chmod(0o600)
    write(str(link), {"": np.ones(2)})
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_not_replaced(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe.npy")
    with pytest.raises(FileError, match="not a regular file"):
        write(str(tmp_path / "pipe.npy"), {"": np.ones(2)})


def test_an_interrupt_leaves_nothing(tmp_path: Path) -> None:
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "x") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_writer_holds_its_temporary_file(tmp_path):
    with (
        replacing(tmp_path / "x") as temporary,
        temporary.open() as other,
        pytest.raises(BlockingIOError),
    ):
        fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_reserved_name(tmp_path: Path) -> None:
    with pytest.raises(FileError, match="reserves"):
        write(str(tmp_path / "w.safetensors"), {"__metadata__": np.ones(2)})


def test_check_format() -> None:
    check_format("w.NPZ", named=True)
    check_format("x.csv", named=False)
    with pytest.raises(FileError, match=r"for a tree use \.safetensors"):
        check_format("w.npy", named=True)
    with pytest.raises(FileError, match="no suffix"):
        check_format("weights", named=False)
