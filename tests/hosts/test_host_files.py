"""`load`, `save`, `read_bytes` and `exists`."""

import fcntl
import io
import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

from tests.hosts.expecting import failure, printed
from tests.shipping.shipped import succeed

READ_ONE = 'param path = "x.npy"\nlet x: tensor[2, 128] = load(path)\nprint x'
READ_TREE = (
    'param path = "x.safetensors"\n'
    "let x: (weight: tensor[2], layers: (int[1], int[1])) = load(path)\nprint x"
)
READ_BYTES = (
    'param path = "x"\nprint (exists(path), exists("{path}{text(arange(1))}"))\n'
    "print read_bytes(path)"
)
SAVE = (
    'param to = "out"\nlet x = [[0.1, -2.0, 3.0], [-4.0, 5e-9, 6.0]]\nsave("{to}/deep/x.npy", x)\n'
    'save("{to}/n.npy", 3)\nsave("{to}/t.safetensors", (b = x > 0, a = (x, arange(3))))'
)
SAVED = np.array([[0.1, -2.0, 3.0], [-4.0, 5e-9, 6.0]])
NARROW = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
FORMATS = (
    "the formats are .npy, .csv, .tsv, .txt, .npz, .safetensors, .safetensors.index.json, .gguf, "
    ".wav, .flac, .mp3, .ogg, .png, .jpg, .jpeg"
)


def refusal(text, path, why):
    return (3, b"", failure(text, "load(path)", f"cannot read {path!r}: {why}"))


def test_converts_every_type(host):
    def assert_reads(array, *words):
        with np.errstate(invalid="ignore"):
            expected = array.astype(float).tolist()
        assert repr(printed(host, READ_ONE, *words)) == repr(expected), array.dtype

    grid = np.arange(-128, 128).reshape(2, 128)
    for code in ("?", "i1", "u1", ">i2", "u4", "u8", "f2", ">f4", "f8"):
        for order in "CF":
            np.save("x.npy", grid.astype(code, order=order))
            assert_reads(grid.astype(code))
    for name in ("float16", *NARROW, "float8_e8m0fnu"):
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        every_pattern = (grid * 257).astype(f"u{dtype.itemsize}").view(dtype)
        save_file({"": every_pattern}, "x.safetensors")
        assert_reads(every_pattern, "path=x.safetensors")


def test_refuses_a_tensor(host):
    for array, why in [
        (np.zeros(3), "has shape 3 in the file, but the program expects 2x128"),
        (np.zeros((2, 128), complex), "holds complex128 values, not reals, ints or bools"),
        (np.array(["a"]), "holds string values, not reals, ints or bools"),
        (np.array([{}]), "holds pickled objects, which are never read"),
    ]:
        np.save("x.npy", array)
        assert host(READ_ONE) == refusal(READ_ONE, "x.npy", f"the tensor {why}")


def test_refuses_a_file(host):
    np.save("x.npy", np.zeros((2, 128)))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    Path("folder.npy").mkdir()
    promise = "a header that promises float64 of shape 2x128"
    for path, why in {
        "cut.npy": f"the file is cut short: 2039 bytes follow {promise}",
        "folder.npy": "it is a folder",
        "it's\tgone.npy": "no such file or directory",
        "x.pt": "a .pt file is a pickle, which is never read; use .safetensors",
        "x.doc": f"the suffix '.doc' is unknown; {FORMATS}",
        "x": f"the name has no suffix; {FORMATS}",
        "": f"the name has no suffix; {FORMATS}",
    }.items():
        assert host(READ_ONE, f"path={path}") == refusal(READ_ONE, path, why)


def test_reads_a_tree_or_says_why_not(host):
    one, two = np.ones(1, np.int32), np.ones(2)
    good = {"weight": two, "layers.0": one, "layers.1": one}
    save_file(good | {'é"\n🐐': two}, "x.safetensors", metadata={"a": "}"})
    assert printed(host, READ_TREE) == {"weight": [1.0, 1.0], "layers": [[1], [1]]}

    missing, last = "it has no tensor 'weight';", "tensor 'layers.1' holds"
    listing = "'h.0', 'h.1', 'h.2', 'h.3', 'h.4', 'h.5', ..."
    huge = np.array([2**63], np.uint64)
    for tensors, why in [
        ({"wieght": two}, f"{missing} did you mean 'wieght'?"),
        ({"model.weight": two}, f"{missing} did you mean 'model.weight'?"),
        ({f"h.{i}": two for i in range(12)}, f"{missing} it holds {listing}"),
        (good | {"layers.1": two[:1]}, f"{last} reals in the file, but the program expects ints"),
        (good | {"layers.1": huge}, f"{last} 9223372036854775808, too large for an int"),
    ]:
        save_file(tensors, "x.safetensors")
        assert host(READ_TREE) == refusal(READ_TREE, "x.safetensors", why)

    save_file(good | {"layers.2": one}, "x.safetensors")
    message = "x.safetensors holds 'layers.2', past the end of the tuple it is read into"
    assert host(READ_TREE) == (3, b"", failure(READ_TREE, "load(path)", message))


def test_a_damaged_file_is_an_error_and_no_crash(host):
    np.save("x.npy", np.zeros((2, 128)))
    save_file({"": np.zeros((2, 128))}, "x.safetensors")
    for path in (Path("x.npy"), Path("x.safetensors")):
        whole = path.read_bytes()
        for place in range(80):
            path.write_bytes(whole[:place])
            assert host(READ_ONE, f"path={path}").status == 3
            path.write_bytes(whole[:place] + b"\\" + whole[place + 1 :])
            assert host(READ_ONE, f"path={path}").status in (0, 3)


def test_finds_files_and_reads_their_bytes(host):
    Path("x").write_bytes(b"\0a\xff")
    Path("empty").touch()
    Path("dangling").symlink_to("gone")
    for path, output in {"x": b"[0, 97, 255]\n", "empty": b"[]\n"}.items():
        expected = (0, b"[true, false]\n" + output, "")
        assert host(READ_BYTES, "--format=json", f"path={path}") == expected
    for path, exists, why in [
        (".", "true", "it is a folder"),
        ("", "false", "no such file or directory"),
        ("dangling", "false", "no such file or directory"),
        ("x/", "false", "not a directory"),
    ]:
        errors = failure(READ_BYTES, "read_bytes(path)", f"cannot read {path!r}: {why}")
        expected = (3, f"[{exists}, false]\n".encode(), errors)
        assert host(READ_BYTES, "--format=json", f"path={path}") == expected


def test_saves_the_very_bytes(host):
    assert host(SAVE) == (0, b"", "")
    for name, array in {"deep/x.npy": SAVED, "n.npy": np.int64(3)}.items():
        np.save(expected := io.BytesIO(), array)
        assert Path("out", name).read_bytes() == expected.getvalue()
    save_file({"b": SAVED > 0, "a.0": SAVED, "a.1": np.arange(3)}, "expected")
    assert Path("out/t.safetensors").read_bytes() == Path("expected").read_bytes()


def test_saving_follows_links_and_keeps_permissions(host):
    Path("out").mkdir()
    Path("out/n.npy").symlink_to("linked.npy")
    Path("out/t.safetensors").touch(0o600)
    succeed(host(SAVE))
    assert np.load("out/linked.npy") == 3
    assert load_file("out/t.safetensors").keys() == {"b", "a.0", "a.1"}
    assert Path("out/t.safetensors").stat().st_mode & 0o777 == 0o600
    assert not list(Path("out").glob(".*"))


def test_says_why_it_cannot_save(host):
    message = "cannot write 'program.mg/deep/x.npy': not a directory"
    errors = failure(SAVE, 'save("{to}/deep/x.npy", x)', message)
    assert host(SAVE, "to=program.mg") == (3, b"", errors)


def test_saving_removes_only_abandoned_files(host):
    Path("out").mkdir()
    held, kept = ".partial-00112233445566ff.npy", ".partial-notes"
    for name in (held, kept, ".partial-0123456789abcdef.npy", ".partial-1f-0"):
        Path("out", name).touch()
    with Path("out", held).open("w") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        succeed(host(SAVE))
    assert {path.name for path in Path("out").glob(".*")} == {held, kept}


def test_a_tilde_is_the_home_folder(host, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    succeed(host(SAVE, "to=~"))
    np.save("home/x.npy", np.ones((2, 128)))
    Path("home/x").write_bytes(b"a")
    assert np.load("home/n.npy") == 3
    assert printed(host, READ_ONE, "path=~/x.npy") == [[1] * 128] * 2
    assert host(READ_BYTES, "--format=json", "path=~/x") == (0, b"[true, false]\n[97]\n", "")


def test_reads_any_spelling_of_a_type(host):
    grid = np.arange(256).reshape(2, 128) % 100
    for code in ("f8", "<d", ">f", "=i4", "e", "b", "B", "<q", "float32", "uint16"):
        with open("x.npy", "wb") as stream:
            header = {"descr": code, "fortran_order": False, "shape": grid.shape}
            np.lib.format.write_array_header_1_0(stream, header)
            stream.write(grid.astype(code).tobytes())
        assert printed(host, READ_ONE) == grid.tolist(), code
    np.save("x.npy", grid.astype(ml_dtypes.bfloat16))
    assert printed(host, READ_ONE) == grid.tolist()


def test_allows_extra_fields_but_no_overlap(host):
    def store(second):
        entry = {"dtype": "I8", "shape": [1], "extra": {"a": [1.5, None, "}"], "b": True}}
        header = {
            "weight": entry | {"shape": [2], "data_offsets": [2, 4]},
            "layers.0": entry | {"data_offsets": [0, 1]},
            "layers.1": entry | {"data_offsets": second, "more": [0, 1]},
        }
        text = json.dumps(header).encode()
        Path("x.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + b"\1\2\3\4")

    store([1, 2])
    assert printed(host, READ_TREE) == {"weight": [3, 4], "layers": [[1], [2]]}
    store([0, 1])
    status, _, errors = host(READ_TREE)
    assert status == 3 and "damaged" in errors


def test_odd_keys_print_harmlessly_and_are_saved_unchanged(host):
    tensors = {"a\x1b[2J": np.array(1), "w": np.array(2), "w.absmax": np.array(3)}
    save_file(tensors, "x.safetensors")
    text = 'let x = load("x.safetensors")\nprint x\nprint x.w * x["w.absmax"]\n'
    outcome = host(text + 'save("y.safetensors", x)')
    assert outcome == (0, b"a\\x1b[2J: 1\nw: 2\nw.absmax: 3\n6\n", "")
    assert load_file("y.safetensors") == tensors
