""".gguf files in both hosts, with the `gguf` package as the oracle."""

import os
import random
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest

from mountain_goat import files, formats
from mountain_goat.files import reading
from mountain_goat.files.errors import FileError
from tests.hosts.expecting import printed
from tests.shipping.shipped import build, mgc, needs, start, succeed

WORDS = [f"wörd{number}" for number in range(2000)]
X = np.arange(6, dtype=np.float32).reshape(2, 3)
READ = 'let w: (a: tensor[2, 3], n: int[2]) = load("m.gguf")\nprint w'


def write(tensors, alignment=32, words=WORDS, path="m.gguf", **splitting):
    writer = gguf.GGUFWriter(path, "llama", **splitting)
    writer.add_custom_alignment(alignment)
    writer.add_head_count(9)
    writer.add_token_list(words)
    writer.add_array("nested", [[1, 2], [3]])
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_small(**how):
    write({"a": (X.astype(np.float16), None), "n": (np.array([-1, 2], np.int32), None)}, **how)


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", formats.FORMATS)
def test_each_format_is_kept_or_widened(name):
    kind, narrow = gguf.GGMLQuantizationType[name.upper()], formats.FORMATS[name]
    data = np.random.default_rng(0).integers(0, 256, (3, 512 // narrow.block * narrow.bytes), "u1")
    write({"w": (data, kind)})
    assert files.describe("m.gguf") == {"w": files.Entry("real", (3, 512), name)}
    kept, wide = (
        np.empty((3, 512 // narrow.block), formats.dtype_of(name)),
        np.empty((3, 512), "f4"),
    )
    files.read_into("m.gguf", {"w": kept})
    files.read_into("m.gguf", {"w": wide})
    assert kept.tobytes() == data.tobytes()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, gguf.dequantize(data, kind))
    other = "bf16" if name == "f16" else "f16"
    with pytest.raises(files.FileError, match=f"'w' is not {other} in the file"):
        files.read_into("m.gguf", {"w": np.empty((3, 512), formats.dtype_of(other))})


@pytest.mark.parametrize("narrow", formats.WRITABLE, ids=lambda each: each.name)
@pytest.mark.parametrize("path", ["m.gguf", "m.safetensors", "m.npz"])
def test_saving_keeps_a_format_or_widens_it(narrow, path):
    stored, back = (
        formats.narrowed(np.linspace(-1, 2, 128).reshape(2, 64), narrow),
        np.empty((2, 64)),
    )
    files.write(path, {"w": stored})
    files.read_into(path, {"w": back})
    assert (back == formats.widened(stored)).all()
    assert bool(files.describe(path)["w"].format) == files.can_hold(path, narrow.name)
    if path == "m.gguf":
        assert gguf.GGUFReader(path).tensors[0].data.tobytes() == stored.tobytes()


def test_metadata():
    write_small()
    whole, short = files.gguf_metadata("m.gguf"), files.metadata("m.gguf")
    assert whole.pop("tokenizer.ggml.tokens") == WORDS
    assert whole == short and short["nested"] == [[1, 2], [3]]


@pytest.mark.parametrize("alignment", [8, 32, 4096])
def test_loading(host, alignment):
    write_small(alignment=alignment)
    assert printed(host, READ) == {"a": X.tolist(), "n": [-1, 2]}


def test_a_long_list_of_any_strings_is_skipped():
    chance = random.Random(0)
    odd = ["\0", "a" + "\0" * 9, "x" * 256, "y" * 70_000, "\1" + "\0" * 7 + "z"]
    write_small(words=[chance.choice(odd) if chance.random() < 0.002 else x for x in WORDS * 20])
    assert files.metadata("m.gguf")["nested"] == [[1, 2], [3]]
    assert list(files.describe("m.gguf")) == ["a", "n"]


FIRST, SECOND, THIRD = (f"m-0000{n}-of-00003.gguf" for n in (1, 2, 3))
READ_NAMED = f'param path = "{FIRST}"\n' + READ.replace('"m.gguf"', "path")


def test_a_key_that_is_given_twice_is_refused():
    write({})
    old, new = (struct.pack("<Q", len(key)) + key for key in (b"nested", b"general.alignment"))
    Path("m.gguf").write_bytes(Path("m.gguf").read_bytes().replace(old, new))
    with pytest.raises(FileError, match=r"has 'general\.alignment' twice"):
        files.metadata("m.gguf")


def write_split():
    write_small(split_max_tensors=1, small_first_shard=True)


def test_a_split_file(host):
    write_split()
    assert printed(host, READ_NAMED) == {"a": X.tolist(), "n": [-1, 2]}
    assert files.metadata(FIRST)["llama.attention.head_count"] == 9


@pytest.mark.parametrize(
    ("damage", "named", "cause"),
    [
        (lambda: os.remove(THIRD), FIRST, f"{THIRD}': no such file"),
        (lambda: os.truncate(THIRD, os.path.getsize(THIRD) - 30), FIRST, "cut short"),
        (lambda: os.rename(THIRD, SECOND), FIRST, "it is not part 2 of the same split"),
        (lambda: os.rename(FIRST, "m.gguf"), "m.gguf", "must end in -00001-of-00003.gguf"),
        (lambda: None, SECOND, "a later part of a split file; name the first"),
    ],
)
def test_a_split_file_that_is_not_whole(host, damage, named, cause):
    write_split()
    damage()
    assert cause in host(READ_NAMED, f"path={named}").errors


@needs("cc")
@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.thinned(2)
def test_a_split_file_is_embedded_whole(is_absolute):
    write_split()
    path = os.path.abspath(FIRST) if is_absolute else FIRST
    program = build(f'print load("{path}").n[1]', "--embed")
    for name in FIRST, SECOND, THIRD:
        os.remove(name)
    assert int(succeed(start(program))) == 2


def test_the_cache_notices_a_change_in_a_later_part():
    Path("program.mg").write_text(f'print len(load("{FIRST}").n)')
    for count in 2, 5:
        write(
            {"a": (X, None), "n": (np.arange(count), None)},
            split_max_tensors=1,
            small_first_shard=True,
        )
        assert int(succeed(mgc("run", "program.mg"))) == count


def test_both_hosts_save_the_same_bytes(host):
    succeed(host('save("m.gguf", (b = [[1.5, 2, 3]], z = arange(5), a = 2.5))'))
    files.write("like.gguf", {"a": np.array(2.5), "b": np.array([[1.5, 2, 3]]), "z": np.arange(5)})
    assert Path("m.gguf").read_bytes() == Path("like.gguf").read_bytes()
    assert gguf.GGUFReader("m.gguf").tensors[2].data.tolist() == [[1.5, 2, 3]]


def test_what_gguf_cannot_hold(host):
    assert "tensor 'a' does not fit a .gguf" in host('save("m.gguf", (a = true, b = 1))').errors
    assert not Path("m.gguf").exists()


def test_an_unsupported_block_format(host):
    write({"a": (np.zeros((2, 66), "u1"), gguf.GGMLQuantizationType.IQ2_XXS)})
    assert "unsupported GGUF type" in host(READ).errors


def read_in_python():
    try:
        files.gguf_metadata("m.gguf")
        files.read_into("m.gguf", {"a": np.empty((2, 3)), "n": np.empty(2, np.int64)})
    except files.FileError as error:
        return 1, b"", str(error)
    return 0, b"", ""


def test_damaged_files_give_errors(host):
    write_small(words=WORDS[:3])
    good, chance = Path("m.gguf").read_bytes(), random.Random(0)
    for _ in range(100):
        data, at = bytearray(good), chance.randrange(len(good) - 32)
        lie = struct.pack("<Q", chance.choice([0, 9, 2**22, 2**31, 2**62, 2**63, 2**64 - 1]))
        patch = chance.choice([lie, lie[:4], chance.randbytes(1), b""])
        data[at : at + len(patch) if patch else None] = patch
        Path("m.gguf").write_bytes(data)
        status, _, errors = host(READ) if host.name == "c" else read_in_python()
        assert (status == 0 and patch) or (status > 0 and "cannot read 'm.gguf': " in errors), (
            errors
        )


def test_a_file_that_changes_while_it_is_read(monkeypatch):
    write_small()
    os.utime("m.gguf", (0, 0))
    monkeypatch.setattr(reading, "fill", lambda *_: write_small())
    with pytest.raises(files.FileError, match="it changed while it was being read"):
        files.read_into("m.gguf", {"a": np.empty((2, 3))})
