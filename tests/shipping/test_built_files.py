"""A built program has files baked in."""

import shutil
from pathlib import Path

import numpy as np

from tests.shipping.shipped import EXAMPLES, build, mgc, start, succeed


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
