"""A built program has files baked in."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.shipping.shipped import EXAMPLES, build, mgc, same_as_run, start, succeed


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
    program = build(Path("program.mg"), "--embed", "words=data/words")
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


def test_a_default_input_is_not_baked_in_and_a_named_one_yields_to_the_users():
    Path("lines.txt").write_text("the builder's secret")
    source = 'param file = "lines.txt"\nprint size(read_bytes(file), 0)'
    assert b"secret" not in build(source, "--embed").read_bytes()
    program = build(source, "--embed", "file=lines.txt")
    Path("lines.txt").write_text("mine")
    assert [start(program, *x).output for x in ((), ["file=lines.txt"])] == [b"20\n", b"4\n"]


def test_what_is_baked_in_does_not_say_where_it_lay():
    Path("private").mkdir()
    np.save("private/w.npy", [1, 2])
    program = build('const w = ""\nprint load(w)', "--embed", f"w={Path.cwd()}/private/w.npy")
    shutil.rmtree("private")
    assert succeed(start(program, "--format", "json")) == b"[1, 2]\n"
    assert b"private" not in program.read_bytes()


def test_no_output_replaces_an_input():
    np.save("x.npy", [1, 2])
    before = Path("x.npy").read_bytes()
    Path("link.npy").symlink_to("x.npy")
    build('param file = "x.npy"\nparam out = "y.npy"\nsave(out, load(file) * 2)')
    for name in ("x.npy", "./x.npy", "link.npy"):
        status, _, errors = same_as_run(f"out={name}")
        assert status == 3 and "would replace a file that the program reads" in errors
        assert mgc("build", "program.mg", "--embed", "-o", name).status == 2
    assert Path("x.npy").read_bytes() == before
    succeed(same_as_run())


def test_weights_are_not_run_under_another_models_config():
    Path("config.json").write_text('{"scale": 2}')
    np.save("w.npy", 5)
    program = build('print load("w.npy") * load("config.json").scale')
    np.save("w.npy", 6)
    assert start(program).output == b"12\n"
    Path("config.json").write_text('{"scale": 3}')
    status, _, errors = start(program)
    assert status == 3 and "config.json is not as it was" in errors
    Path("config.json").unlink()
    assert start(program).output == b"12\n"


def test_a_param_cannot_choose_other_constants():
    for name, scale in ("a", 2), ("same", 2), ("other", 3), ("marked", 2):
        Path(f"{name}.json").write_text(f'{{"scale": {scale}}}')
    Path("marked.flag").touch()
    program = build('param n = "a"\nprint load("{n}.json").scale + int(found("{n}.flag"))')
    Path("a.json").unlink()
    assert start(program).output == start(program, "n=same").output == b"2\n"
    for name in ("other", "marked", "missing"):
        status, _, errors = start(program, f"n={name}")
        assert status == 3 and f"build it again with n={name}" in errors


def test_a_closed_pipe_is_a_failure_if_a_file_was_to_come():
    program = build('for i in range(1000000000) { print i }\nsave("late.npy", 1)')
    for command in ([program], [sys.executable, "-m", "mountain_goat", "run", "program.mg"]):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.readline()
            process.stdout.close()
            assert process.wait(60) == 3
            assert process.stderr.read().endswith(b"may not have written its files\n")
