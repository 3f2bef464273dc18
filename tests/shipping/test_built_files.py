"""A built program reads and writes files as `mgc run` does, or has them baked in."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from tests.shipping.shipped import EXAMPLES, build, mgc, same_as_run, start, succeed

READ_ONE = 'param path = "x.npy"\nlet x: tensor[2, 128] = load(path)\nprint x'
READ_TREE = (
    'param path = "x.safetensors"\n'
    "let x: (weight: tensor[2], layers: (int[1], int[1])) = load(path)\nprint x"
)
NARROW = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")


def test_converts_every_type():
    build(READ_ONE)
    grid = np.arange(-128, 128).reshape(2, 128)
    for code in ("?", "i1", "u1", ">i2", "u4", "u8", "f2", ">f4", "f8"):
        for order in "CF":
            np.save("x.npy", grid.astype(code, order=order))
            assert same_as_run("--format=json").status == 0
    for name in ("float16", *NARROW, "float8_e8m0fnu"):
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        every_pattern = (grid * 257).astype(f"u{dtype.itemsize}").view(dtype)
        save_file({"": every_pattern}, "x.safetensors")
        assert same_as_run("--format=json", "path=x.safetensors").status == 0


def test_refuses_a_tensor_in_the_same_words():
    build(READ_ONE)
    for array in (np.zeros(3), np.zeros((2, 128), complex), np.array(["a"]), np.array([{}])):
        np.save("x.npy", array)
        assert same_as_run().status == 3
    np.save("x.npy", np.zeros((2, 128)))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    Path("folder.npy").mkdir()
    for path in ("cut.npy", "folder.npy", "it's\tgone.npy", "x.pt", "x.txt", "x", ""):
        assert same_as_run(f"path={path}").status == 3


def test_refuses_a_tree_in_the_same_words():
    build(READ_TREE)
    one, two = np.ones(1, np.int32), np.ones(2)
    good = {"weight": two, "layers.0": one, "layers.1": one}
    save_file(good | {'é"\n🐐': two}, "x.safetensors", metadata={"a": "}"})
    assert same_as_run().status == 0
    for tensors in (
        {"wieght": two},
        {"model.weight": two},
        {f"h.{i}": two for i in range(12)},
        good | {"layers.2": one},
        good | {"layers.1": two[:1]},
        good | {"layers.1": np.array([2**63], np.uint64)},
    ):
        save_file(tensors, "x.safetensors")
        assert same_as_run().status == 3


def test_a_damaged_file_is_an_error_and_no_crash():
    np.save("x.npy", np.zeros((2, 128)))
    save_file({"": np.zeros((2, 128))}, "x.safetensors")
    program = build(READ_ONE)
    for path in (Path("x.npy"), Path("x.safetensors")):
        whole = path.read_bytes()
        for place in range(80):
            path.write_bytes(whole[:place])
            assert start(program, f"path={path}").status == 3
            path.write_bytes(whole[:place] + b"\\" + whole[place + 1 :])
            assert start(program, f"path={path}").status in (0, 3)


def test_saves_the_same_bytes():
    program = build(
        'param to = "built"\nlet x = normal(2, 3)\nsave("{to}/deep/x.npy", x)\n'
        'save("{to}/n.npy", 3)\nsave("{to}/t.safetensors", (b = x > 0, a = (x, arange(3))))'
    )
    succeed(start(program))
    succeed(mgc("run", "program.mg", "to=run"))
    for name in ("deep/x.npy", "n.npy", "t.safetensors"):
        assert Path("built", name).read_bytes() == Path("run", name).read_bytes()

    Path("built/n.npy").unlink()
    Path("built/n.npy").symlink_to("linked.npy")
    Path("built/t.safetensors").chmod(0o600)
    succeed(start(program))
    assert np.load("built/linked.npy") == 3
    assert Path("built/t.safetensors").stat().st_mode & 0o777 == 0o600
    assert not list(Path("built").glob(".*"))
    assert same_as_run("to=program.mg").status == 3


def test_embeds_every_format_or_says_why_not():
    Path("data").mkdir()
    Path("data/t.csv").write_text("x\n1\n2.5\n")
    Path("data/words").write_text("hé", encoding="utf-8")
    np.savez("data/z.npz", a=np.int8([1, 2]), b=np.array([True]))
    Path("program.mg").write_text(
        'param words = "data/words"\nlet column: tensor[2] = load("data/t.csv")\n'
        'print (column, load("data/z.npz"), read_bytes(words), exists(words))'
    )
    status, _, errors = mgc("build", "program.mg")
    assert (status, errors.startswith("program.mg:2: error:"), "--embed" in errors) == (
        1,
        True,
        True,
    )
    expected = mgc("run", "program.mg")
    program = build(Path("program.mg"), "--embed")
    shutil.rmtree("data")
    assert start(program) == expected
    assert "cannot read 'other'" in start(program, "words=other").errors

    Path("program.mg").write_text('save("x.csv", ones(2, 2))')
    assert "cannot write .csv" in mgc("build", "program.mg", "--embed").errors


def test_a_file_that_the_program_saves_is_not_embedded():
    np.save("n.npy", 1)
    program = build('let n = load("n.npy")\nsave("n.npy", n + 1)\nprint n', "--embed")
    assert [start(program).output for _ in range(2)] == [b"1\n", b"2\n"]


def test_the_gpt_sampler_needs_no_files_and_no_environment():
    Path("input.txt").write_text("to be or not to be " * 200)
    tiny = ("layers=1", "width=16", "context=8", "batch=2", "validation_batches=1", "steps=2")
    succeed(start(build(EXAMPLES / "gpt" / "train.mg", *tiny)))
    sampler = EXAMPLES / "gpt" / "sample.mg"
    program = build(sampler, "--embed")
    Path("empty").mkdir()
    words = ("prompt=to", "length=20")
    text = succeed(start(program, *words, cwd="empty", env={}))
    assert (len(text), text) == (23, mgc("run", sampler, *words).output)
