"""Run the GPU's tests and then its benchmarks, within a deadline, and print them as Markdown.

Contestants compile on the spare CPUs while the tests run. Nothing needs to be installed but the
packages that Mountain Goat, its tests and PyTorch import.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from measuring import HERE, MGC, OURS, Bench, BenchmarkError, Command, settings_of
from parts.gpu import Heat, Lines, Race, races
from run import confine
from sharing import Floor, LateError, Process
from tables import hardware, table

ROOT = HERE.parent
SUITES = {"tests-gpu": ["tests/gpu"], "tests-programs": ["tests/programs", "-k", "on_a_gpu"]}
REHEARSAL = (
    "**A rehearsal: these figures mean nothing.** Sizes are tiny, our kernels run in Triton's "
    "interpreter, and PyTorch runs on the CPU."
)
TESTS_END, COMPILING_ENDS = 0.65, 0.75
"""As fractions of the time. The rest is kept for timing whoever is ready."""
LONGEST_TURN = 0.1
"""Likewise, so that a kernel that hangs does not cost the other races theirs."""
PROBE = """
import mountain_goat.driver.pipeline, triton
from mountain_goat.runtime import cuda
print(f"Triton {triton.__version__}, for compute capability {cuda.device().chip.capability / 10}.")
"""


def parse_arguments() -> argparse.Namespace:
    names = [*SUITES, *races(False, HERE)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(names)}")
    parser.add_argument("--rehearse", action="store_true", help="try everything, with no GPU")
    parser.add_argument("--text", type=Path, help="Tiny Shakespeare, for train")
    parser.add_argument("--seconds", type=float, help="the deadline: 520, or 1800 in a rehearsal")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"there is no part {unknown[0]!r}; choose among {', '.join(names)}")
    if arguments.text and not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    if arguments.seconds is not None and not 0 < arguments.seconds < 1e6:
        parser.error("--seconds must be above 0, and below a million")
    text = arguments.text or (ROOT / "README.md" if arguments.rehearse else None)
    if "train" in arguments.names and not text:
        parser.error("train needs --text")
    arguments.text = text and text.resolve()
    arguments.seconds = arguments.seconds or (1800 if arguments.rehearse else 520)
    arguments.names = list(dict.fromkeys(arguments.names or names))
    return arguments


class Meeting:
    """One run: its clock, its processes, and what it has found."""

    def __init__(self, folder: Path, seconds: float, rehearsing: bool) -> None:
        self.folder, self.seconds, self.rehearsing = folder, seconds, rehearsing
        self.began, self.cpus, self.floor = time.monotonic(), confine(None), Floor()
        self.pool = ThreadPoolExecutor(max(1, self.cpus * 3 // 4))
        self.mgc = [sys.executable, "-m", "tests.gpu.stand_in"] if rehearsing else MGC
        self.rows: dict[str, list[list[str]]] = {}
        self.has_failed = False

    def close(self) -> None:
        self.floor.close()
        self.pool.shutdown(cancel_futures=True)

    def at(self, fraction: float) -> float:
        return self.began + fraction * self.seconds

    def bench(self, name: str) -> Bench:
        (self.folder / name).mkdir(exist_ok=True)
        return Bench(self.folder / name, min(self.cpus, 4), False, False, None)

    def variables(self, name: str) -> dict[str, str]:
        bench, given = self.bench(name), os.environ.get("PYTHONPATH", "").split(os.pathsep)
        paths = [ROOT / "src", ROOT, *(Path(path).resolve() for path in given if path)]
        return bench.variables | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": str(bench.threads),
            "REHEARSE": "1" if self.rehearsing else "",
        }

    def start(self, name: str, command: Command, deadline: float) -> Process:
        if time.monotonic() > deadline:
            raise LateError("it did not fit in the time")
        folder = ROOT if name in SUITES else self.folder / name
        return self.floor.start(command, folder, self.variables(name))

    def say(self, name: str, title: str, text: str = "") -> None:
        print(f"### {name}, at {time.monotonic() - self.began:.0f} s: {title}\n", flush=True)
        print(f"{text}\n" * bool(text), end="", flush=True)

    def fail(self, name: str, what: str, error: Exception) -> None:
        verdict = "not run" if isinstance(error, LateError) else "failed"
        self.say(name, f"{what}: {verdict}", f"```\n{str(error).strip()}\n```\n")
        self.rows.setdefault(name, []).append([what, "", "", f"**{verdict}**"])
        self.has_failed = True

    # Tests

    def test(self, name: str, deadline: float) -> None:
        workers = ["-n", min(8, self.cpus // 2), "--dist", "worksteal"]
        command = [sys.executable, "-m", "pytest", "-q", "--tb=line", *workers, *SUITES[name]]
        command += ["--collect-only"] * self.rehearsing  # `make test` runs them on the stand-in.
        process = None
        try:
            process = self.start(name, command, deadline)
            process.interrupt_at(deadline)  # pytest then names the failures so far.
            process.finish(deadline + 5)
        except BenchmarkError as error:
            lines = process.other_lines[-25:] if process else []
            said = "".join(f"{line[:200].rstrip()}\n" for line in lines)
            if time.monotonic() < deadline:
                return self.fail(name, "Tests", BenchmarkError(f"{said}{error}"))
            if any(line.startswith(("FAILED", "ERROR")) for line in lines):
                self.fail(name, "Tests", BenchmarkError(said))
                said = ""
            self.fail(name, "Some of the tests", LateError(f"{said}Their time ran out."))
        else:
            summary = process.other_lines[-1].strip()
            self.say(name, summary)
            self.rows[name] = [["Tests", summary, "", "not run" if self.rehearsing else "passed"]]

    # Races

    def ours(self, race: Race, settings: dict[str, object]) -> Command:
        flags = ["--format", "json", "--device", "cuda", "--precision", race.precision]
        return [*self.mgc, "run", race.program.name, *flags, *settings_of(race.settings | settings)]

    def enter(self, name: str, race: Race) -> dict[str, Future]:
        """Have each contestant get ready, as soon as there is a CPU for it."""
        deadline = self.at(COMPILING_ENDS)

        def stage() -> None:
            self.bench(name).stage(race.program, *race.modules)
            if race.inputs:
                program, settings = race.inputs
                self.bench(name).stage(program)
                command = [*MGC, "run", program.name, *settings_of(settings)]
                self.start(name, command, deadline).finish(deadline)

        def prepare(who: str) -> Process:
            staged.result()
            if who == OURS:
                process = self.start(name, self.ours(race, race.brief), deadline)
                process.finish(deadline)
            else:
                process = self.start(name, race.peers[who], deadline)
                process.await_ready(deadline)
            return process

        staged = self.pool.submit(stage)
        return {who: self.pool.submit(prepare, who) for who in (OURS, *race.peers)}

    def time(self, name: str, race: Race, who: str, prepared: Process) -> Heat:
        early: Lines = [line for line in prepared.lines if "ready" not in line]
        with self.floor.cleared():
            deadline = min(self.at(1), time.monotonic() + LONGEST_TURN * self.seconds)
            if who == OURS:
                return Heat(early, self.start(name, self.ours(race, {}), deadline).finish(deadline))
            prepared.go()
            return Heat(early, prepared.finish(deadline)[len(early) + 1 :])

    def hold(self, name: str, race: Race, entrants: dict[str, Future]) -> None:
        heats = {}
        for who, entrant in entrants.items():
            try:
                heats[who] = self.time(name, race, who, entrant.result())
            except BenchmarkError as error:
                self.fail(name, who, error)
        if not heats:
            return
        result, disagreements = race.judge(heats)
        rows = [target.cells() for target in result.targets]
        for row in rows:
            row[-1] += ", but the results differ" * bool(disagreements)
            row[-1] += ", but a peer is missing" * (len(heats) < len(entrants))
        self.rows.setdefault(name, []).extend(rows)
        targets = "".join(f"- {what}: {' | '.join(cells)}\n" for what, *cells in rows)
        self.say(name, result.title, f"{table(result.header, result.rows)}\n{targets}")
        if disagreements:
            self.fail(name, "Agreement", BenchmarkError("\n".join(disagreements)))

    def hold_all(self, chosen: dict[str, Race], suites: list[str]) -> None:
        waiting = {name: self.enter(name, race) for name, race in chosen.items()}
        for index, name in enumerate(suites):
            left = self.at(TESTS_END if chosen else 0.98) - time.monotonic()
            self.test(name, time.monotonic() + left / (len(suites) - index))
        while waiting:
            ready = (n for n, its in waiting.items() if all(x.done() for x in its.values()))
            if not (name := next(ready, None)):
                time.sleep(0.2)
                continue
            try:
                self.hold(name, chosen[name], waiting.pop(name))
            except Exception:  # Lines that make no sense must not cost the other races either.
                self.fail(name, "Judging", BenchmarkError(traceback.format_exc()))


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # To leave nothing suspended.
    known = races(arguments.rehearse, arguments.text)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(Meeting(Path(folder), arguments.seconds, arguments.rehearse)) as meeting,
    ):
        print(hardware(meeting.cpus), flush=True)
        stand_in = "from tests.gpu import stand_in; stand_in.installed()" * arguments.rehearse
        probe = [sys.executable, "-c", stand_in + PROBE]
        found = subprocess.run(
            probe, env=meeting.variables("probe"), capture_output=True, text=True
        )
        if found.returncode:
            sys.exit(f"Mountain Goat cannot use a GPU here:\n{found.stderr[-600:]}")
        print(found.stdout + f"\n{REHEARSAL}\n" * arguments.rehearse, flush=True)
        chosen = {name: known[name] for name in arguments.names if name in known}
        meeting.hold_all(chosen, [name for name in arguments.names if name in SUITES])
    no_text = [["Needs TEXT, or --text", "", "", "not run"]]
    rows = [[name, *row] for name in arguments.names for row in meeting.rows.get(name, no_text)]
    meeting.say("All", "targets", table(["Part", "Measure", "Figure", "Target", "Verdict"], rows))
    print(f"{REHEARSAL}\n" * arguments.rehearse, end="")
    sys.exit(meeting.has_failed)


if __name__ == "__main__":
    main()
