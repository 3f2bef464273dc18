"""`input` at a terminal, which the test plays."""

import os
import select
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager
from pathlib import Path

ECHO = """while true {
  let line, is_there = input("> ")
  if not is_there { break }
  if line == "wait" {
    if not interrupted() { write_error("waiting") }
    while not interrupted() {}
  }
  if line == "lines" {
    write_error("reading")
    for plain in lines() { write "{len(bytes(plain))}|" }
  }
  write "{line}|"
}"""
UP, DOWN, LEFT, HOME, END, DELETE = (f"\x1b[{x}" for x in ("A", "B", "D", "H", "4~", "3~"))
TYPED = {
    f"gat{LEFT}{LEFT}o{END}s": "goats",
    f"xcafé草\x7f{HOME}{DELETE}": "café",
    "one two  \x17three\x01\x06\x0b": "o",
    "no\x15": "",
    f"{UP}{UP}{UP}{UP}{DOWN}s": "cafés",
    f"new{UP}{DOWN}": "new",
    f"a \x1b[200~b\r\n\tc\r{'7' * 6000}\n\x1b[201~d": f"a b\n\tc\n{'7' * 6000}\nd",
}


@contextmanager
def at_terminal(host, built, text):
    """Gives the process, and a function that waits for something to show and then types."""
    Path("program.mg").write_text(text)
    python = [sys.executable, "-m", "mountain_goat", "run", "program.mg"]
    ours, theirs = os.openpty()
    before = termios.tcgetattr(theirs)

    def answer(awaited, keys=""):
        shown, rest = b"", keys.encode()
        while awaited not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 1)
        while rest:
            if select.select([ours], [ours], [], 60)[0]:
                os.read(ours, 4096)
            else:
                rest = rest[os.write(ours, rest[:256]) :]

    command = [built(text)] if host.name == "c" else python
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, stderr=theirs) as process:
        try:
            yield process, answer
            assert termios.tcgetattr(theirs) == before
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_editing_and_pasting(host, built):
    with at_terminal(host, built, ECHO) as (process, answer):
        for keys in (*(f"{x}\r" for x in TYPED), "\x04"):
            answer(b"\x1b[?2004h", keys)
        assert process.communicate(timeout=60)[0].decode() == "|".join([*TYPED.values(), ""])


def test_ctrl_c_stops_only_a_program_that_is_not_asking_for_it(host, built):
    with at_terminal(host, built, ECHO) as (process, answer):
        answer(b"> ", "wait\r")
        for awaited in b"waiting", b"> ":
            answer(awaited)
            process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"wait|", 130)


def test_a_line_that_the_terminal_cuts_is_refused(host, built):
    with at_terminal(host, built, ECHO) as (process, answer):
        answer(b"> ", "lines\r")
        answer(b"reading", f"{'7' * 4094}\n{'7' * 5000}\n")
        answer(b"line 2 is too long for a terminal")
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"4094|", 3)


def test_piped_input_gets_no_prompt(host):
    assert host(ECHO, given=b"a\r\n\nb") == (0, b"a||b|", "")
