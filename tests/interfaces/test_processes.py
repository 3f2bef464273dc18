"""What shows only in a process of its own: imports, signals, pipes, terminals and forks."""

import errno
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE
from unittest.mock import Mock

import pytest

import mountain_goat
from mountain_goat.cli.exit_statuses import status_of

MGC = Path(sys.executable).with_name("mgc")
PATIENCE = 60
"""Seconds after which a process counts as hung. It is not a measure of speed."""
SPINNING = 'var x = 0.5\nwrite "go\\n"\n{} {{ x = sin(x) + 1 }}\nprint x'
LONG_FOR = SPINNING.format("for i in range(1000000000000)")
LONG_KERNEL = (
    'let x = uniform(900_000)\nwrite "go\\n"\nprint sum(sin(x[:, none] * x[none, :]), axis = 1)'
)


@contextmanager
def started(source, **streams):
    if source:
        Path("f.mg").write_text(source)
    streams = {"stdout": PIPE, "stderr": PIPE} | streams
    with subprocess.Popen([MGC, "run", "f.mg"], **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def imports_of(*words):
    command = [sys.executable, "-X", "importtime", MGC, *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}, done.stdout


def test_help_imports_no_compiler():
    modules, out = imports_of("--help")
    assert "run" in out
    assert "argparse" in modules
    assert not modules & {"xdsl", "llvmlite"}


def test_version(mgc):
    assert mgc("--version") == (0, f"mgc {mountain_goat.__version__}\n", "")


def test_a_closed_output_is_an_error():
    Path("f.mg").write_text("print 1")
    done = subprocess.run([MGC, "run", "f.mg"], stderr=PIPE, preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (
        3,
        b"mgc: error: cannot write the output: it is closed\n",
    )


def test_a_cached_run_imports_no_xdsl():
    Path("f.mg").write_text("import nn\nparam cached = 1.0\nprint nn.softmax([cached])[0] * cached")
    assert "xdsl" in imports_of("run", "f.mg")[0]
    modules, out = imports_of("run", "f.mg", "cached=2")
    assert out == "2\n"
    assert "xdsl" not in modules


@pytest.mark.parametrize(
    "source",
    [LONG_FOR, SPINNING.format("while x > 0"), LONG_KERNEL],
    ids=["for", "while", "one kernel"],
)
def test_ctrl_c_stops_a_native_loop_which_drew_no_bar_on_a_pipe(source):
    with started(source) as process:
        assert process.stdout.readline() == b"go\n"
        assert not select.select([process.stderr], [], [], 1.5)[0]
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE) == (b"", b"mgc: interrupted\n")
        assert process.returncode == 130


def test_a_long_loop_draws_a_bar_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb") as end, started(LONG_FOR, stderr=end):
        seen = b""
        while b"/1,000,000,000,000" not in seen:
            assert select.select([screen], [], [], PATIENCE)[0], seen
            seen += os.read(ours, 4096)


def test_a_closed_pipe_ends_the_run_quietly():
    with started("for i in range(1000000000000) { print i }") as process:
        assert process.stdout.readline() == b"0\n"
        process.stdout.close()
        assert process.wait(PATIENCE) == 0
        assert process.stderr.read() == b""


def test_two_processes_fill_one_cache(monkeypatch):
    monkeypatch.setenv("MGC_CACHE_DIR", "cache")
    with started("print sum(arange(5))") as first, started(None) as second:
        for process in (first, second):
            assert process.communicate(timeout=PATIENCE) == (b"10\n", b"")
    assert {path.suffix for path in Path("cache").iterdir()} == {".mgcache"}


def test_a_child_forked_after_threads_were_used_can_compute():
    script = f"""if True:
        import os, signal, numpy, mountain_goat
        square = mountain_goat.compile("def f(x) = x @ x", threads=2).f
        x = numpy.ones((400, 400))
        assert (square(x) == 400).all()
        if not os.fork():
            signal.alarm({PATIENCE})
            os._exit(0 if (square(x) == 400).all() else 1)
        assert os.wait()[1] == 0
        assert (square(x) == 400).all()
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=2 * PATIENCE)


@pytest.mark.parametrize("lock", ["loaded.compiler", "llvm.ffi.lib._lock", "f._loaded.drawing"])
def test_a_child_forked_while_another_thread_holds_a_lock_can_compute(lock):
    script = f"""if True:
        import os, signal, threading, mountain_goat
        from llvmlite import binding as llvm
        from mountain_goat.api import loaded
        f = mountain_goat.compile("def f() = uniform(3)").f
        held, forked = threading.Event(), threading.Event()
        def hold():
            with {lock}:
                held.set()
                forked.wait(0.2)
        threading.Thread(target=hold).start()
        held.wait()
        if not os.fork():
            signal.alarm({PATIENCE})
            os._exit(len(f()) - 3)
        forked.set()
        assert os.wait()[1] == 0 and len(f()) == 3
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=2 * PATIENCE)


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "out of memory"),
        (OSError("failed to map segment"), "cannot load a library: failed to map segment"),
        (ImportError("failed to map segment"), "cannot load a library: failed to map segment"),
    ],
)
def test_low_memory_is_not_blamed_on_the_output(error, said, capsys):
    assert status_of("mgc", Mock(side_effect=error)) == 3
    assert said in capsys.readouterr().err
