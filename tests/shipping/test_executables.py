"""A built program prints, reports and fails as `mgc run` does."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from mountain_goat.codegen.target import host
from tests.shipping.shipped import EXAMPLES, HERE, build, mgc, needs, same_as_run, start, succeed

PRINTING = HERE / "printing.mg"
FORWARD = EXAMPLES / "book" / "forward.mg"
ENDLESS = 'var x = 0\nwhile x >= 0 {\n x += 1\n if x == 1 or chatty { print "started" }\n}'
MLIR_OPT = next(filter(shutil.which, (f"mlir-opt-{n}" for n in range(16, 30))), "mlir-opt")
on_x86 = pytest.mark.skipif(not host().is_x86, reason="needs an x86-64 machine")


@pytest.mark.parametrize("flags", [(), ("--precision", "f32"), ("-O0",)])
def test_prints_as_run_does(flags):
    build(PRINTING, *flags)
    for style in ("book", "json"):
        words = ("--format", style, "rate=0.25")
        assert start("./program", *words) == mgc("run", PRINTING, *words, *flags)


def test_settings_fix_consts_and_become_defaults():
    program = build("# Adds.\nconst a = 1\nparam b = 2\nprint a + b", "a=10", "b=20")
    assert succeed(start(program)) == b"30\n"
    assert "is a const" in start(program, "a=2").errors
    assert re.search(rb"Adds\.\n\nparams:\n  b +int, default 20\n", start(program, "--help").output)


def test_runs_out_of_memory_as_run_does():
    build("param n = 1\nlet x = normal(n, n)\nprint sum(x @ x)")
    for size in (400_000, 1_000_000):
        assert "out of memory" in same_as_run(f"n={size}").errors


def test_the_forward_pass_is_small_and_needs_only_the_c_library():
    program = build(FORWARD)
    assert same_as_run(program=FORWARD).status == 0
    assert program.stat().st_size < 300_000
    libraries = set(re.findall(rb"\0lib(\w+)\.so", program.read_bytes()))
    assert libraries <= {b"c", b"m", b"pthread"}


@pytest.mark.parametrize("precision", ["f64", "mixed"])
def test_threads_give_the_same_bits(precision):
    build(f"precision {precision}\nlet x = normal(300, 300)\nprint sum(tanh(x @ x))")
    assert len({same_as_run("--format=json", f"--threads={n}") for n in (1, 3)}) == 1


def test_stops_for_an_interrupt_a_closed_pipe_and_a_full_disk():
    program = build(f"param chatty = false\n{ENDLESS}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    with subprocess.Popen([program], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, b"mgc: interrupted\n")
    with subprocess.Popen([program, "chatty=true"], **pipes) as process:
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (0, b"")
    with open("/dev/full", "wb") as full:
        done = subprocess.run([program], stdout=full, stderr=subprocess.PIPE, timeout=30)
    assert (done.returncode, b"cannot write the output" in done.stderr) == (3, True)


def test_says_what_it_cannot_build_with(monkeypatch):
    Path("program.mg").write_text("print 1")
    assert "--cpu for" in mgc("build", "program.mg", "--cpu", "z80").errors
    assert "the targets are" in mgc("build", "program.mg", "--target", "wasm32").errors
    assert "the program itself" in mgc("build", "program.mg", "-o", "program.mg").errors
    monkeypatch.setenv("CC", "no-such-compiler")
    status, _, errors = mgc("build", "program.mg")
    assert (status, "needs a C compiler" in errors, "apt install" in errors) == (2, True, True)


@on_x86
@needs("qemu-x86_64")
def test_an_older_cpu_is_told_what_it_lacks():
    older = ("qemu-x86_64", "-cpu", "Nehalem")
    status, _, errors = start(*older, build("print sum(normal(9))", "--cpu", "x86-64-v3"))
    assert (status, "lacks: avx, fma" in errors) == (3, True)
    succeed(start(*older, build("print sum(normal(9))", "--cpu", "x86-64-v2")))


@on_x86
@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_arm_code_gives_the_same_figures(monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc -Wall -Wextra -Werror -static")
    text = (
        "import nn\nlet x = normal(203, 203)\n"
        "def loss(w) = sum(nn.softmax(tanh(x @ w)) ** 2)\nprint sum(abs(grad(loss)(x / 9)))"
    )
    for precision in ("f64", "f32"):
        program = build(text, "--target", "aarch64-linux-gnu", "--precision", precision)
        found = succeed(start("qemu-aarch64", program, "--threads=2"))
        expected = succeed(mgc("run", "program.mg", "--precision", precision))
        assert float(found) == pytest.approx(float(expected), rel=1e-4)


@needs(MLIR_OPT)
def test_llvm_parses_the_generic_form():
    for program in (FORWARD, EXAMPLES / "book" / "train.mg", PRINTING):
        text = succeed(mgc("mlir", "--generic", program))
        succeed(start(MLIR_OPT, "--allow-unregistered-dialect", input=text))


def test_a_quantised_product_with_any_number_of_rows():
    build(
        'precision f32\nparam rows = 3\nlet w = narrow(normal(32, 64), "q8_0")\n'
        "print sum(normal(rows, 64) @ transpose(w))\n"
    )
    assert succeed(same_as_run("rows=5"))
