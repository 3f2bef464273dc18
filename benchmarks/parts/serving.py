"""`mgc serve` against llama.cpp's server and its batched benchmark, on the same Q8_0 file."""

import http.client
import json
import os
import re
import select
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from measuring import OURS, Bench, BenchmarkError, Command
from tables import Result, duration

SERVER, BATCHED = "llama-server", "llama-batched-bench"
SEQUENCES, LENGTH, CONTEXT, CACHED = 8, 128, 4096, 2000
SAMPLING = {"temperature": 1, "top_k": 40, "top_p": 1, "min_p": 0}
"""Sampled text seldom repeats itself, so that speculation does not flatter the batching."""
STORY = "Tell me a long story about a mountain goat."
PARAGRAPH = (
    "The mountain goat lives on the high cliffs of North America, where few hunters can follow it. "
    "Its hooves have hard rims and soft pads, which grip both ice and bare rock. In summer it "
    "feeds on grasses and herbs above the trees, and in winter it moves to slopes that the wind "
    "keeps clear of snow. A kid can climb within a day of its birth, and stays beside its mother "
    "for a year. Herds will walk for many miles to lick the salt from a favourite bank."
)
_GOAT = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "story": {"type": "string"}},
    "required": ["name", "story"],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": _GOAT, "minItems": 50}


class Answer(NamedTuple):
    """The times are of the request, and of its first and last text."""

    asked: float
    first: float
    last: float
    text: str
    usage: dict[str, Any]


def serve(bench: Bench) -> Result:
    if not (path := min(bench.models.glob("*-Q8_0.gguf"), key=_size, default=None)):
        raise BenchmarkError(f"{bench.models} has no NAME-Q8_0.gguf")
    rounds = range(3 if bench.quick else 7)
    result = Result(f"{path.stem}, medians of {len(rounds)} rounds", ["Measure", "", "Figure"])

    def race(measure: str, runs: dict[str, Callable[[int], float]], show=_rate) -> dict[str, float]:
        """They take turns, after a round that compiles and warms up."""
        _, *figures = ([run(seed) for run in runs.values()] for seed in (99, *rounds))
        medians = dict(zip(runs, map(statistics.median, zip(*figures))))
        result.rows += [[measure, who, show(x)] for who, x in medians.items()]
        return medians

    with ExitStack() as stack:
        ports = {who: stack.enter_context(_serving(bench, x)) for who, x in _servers(bench, path)}

        def each(run: Callable[..., float], **more: Any) -> dict[str, Callable[[int], float]]:
            return {who: partial(run, port, **more) for who, port in ports.items()}

        batched = {} if bench.only_ours else {BATCHED: lambda _: _batched(bench, path)}
        many = race(f"{SEQUENCES} sequences", each(_generating, count=SEQUENCES) | batched)
        format = {"type": "json_schema", "json_schema": {"name": "goats", "schema": SCHEMA}}
        others = {
            "-m chat": partial(_chat, bench, path),
            "Under a schema": partial(_generating, ports[OURS], response_format=format),
        }
        one = race("One sequence", each(_generating) | others)
        later = race(f"First token, {CACHED:,} cached", each(_later_turn), duration)

    for peer in [x for x in many if x != OURS]:
        result.at_least(f"{SEQUENCES} sequences, against {peer}", many[OURS] / many[peer], 2)
    result.at_least("One sequence, against -m chat", one[OURS] / one["-m chat"], 0.9)
    result.at_least("Under a schema, against none", one["Under a schema"] / one[OURS], 0.9)
    result.at_most("First token of a later turn", 1000 * later[OURS], 60, unit=" ms")
    if SERVER in later:
        result.at_least(f"That, against {SERVER}", later[SERVER] / later[OURS], 1)

    from mountain_goat.models import Chat

    chats = {
        who: Chat(path, threads=bench.threads, speculate=speculate)
        for who, speculate in (("Speculating", True), ("Not", False))
    }
    rewrite = "Fix the spelling in this paragraph:\n\n" + PARAGRAPH.replace("hooves", "hoovs")
    for task, prompt, sampling, target in (
        ("Rewriting", rewrite, {"temperature": 0}, 2),
        ("Free prose", STORY, SAMPLING, 0.97),
    ):
        texts: set[tuple[int, str]] = set()
        runs = {who: partial(_answering, x, prompt, sampling, texts) for who, x in chats.items()}
        seconds = race(task, runs, duration)
        if len(texts) > len(dict(texts)):
            raise BenchmarkError(f"speculation changed an answer: {sorted(texts)}")
        result.at_least(
            f"{task}, with speculation", seconds["Not"] / seconds["Speculating"], target
        )
    return result


def _answering(chat: Any, prompt: str, sampling: dict, texts: set, seed: int) -> float:
    """The seconds from the first text to the last."""
    pieces = chat.stream(prompt, seed=seed, max_tokens=LENGTH, **sampling)
    first, began = next(pieces, ""), time.perf_counter()
    texts.add((seed, first + "".join(pieces)))
    return time.perf_counter() - began


def _generating(port: int, seed: int, count: int = 1, **more: Any) -> float:
    """Tokens a second, from the first of any answer to the last of all."""

    def ask(number: int) -> Answer:
        settings = {"seed": count * seed + number, "max_tokens": LENGTH, "ignore_eos": not more}
        return _ask(port, [STORY], **settings, **SAMPLING, **more)

    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(ask, range(count)))
    seconds = max(x.last for x in answers) - min(x.first for x in answers)
    return sum(x.usage["completion_tokens"] - 1 for x in answers) / seconds


def _later_turn(port: int, seed: int) -> float:
    turns = [f"{PARAGRAPH}\n" * 20 + f"Ask me question {seed} about that."]
    turns += [_ask(port, turns, temperature=0, max_tokens=16).text, "And what does it eat?"]
    answer = _ask(port, turns, temperature=0, max_tokens=4)
    if (cached := answer.usage["prompt_tokens_details"]["cached_tokens"]) < CACHED:
        raise BenchmarkError(f"only {cached} tokens of a later turn were cached")
    return answer.first - answer.asked


def _ask(port: int, turns: list[str], **settings: Any) -> Answer:
    messages = [{"role": ("user", "assistant")[i % 2], "content": x} for i, x in enumerate(turns)]
    body = {"messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        asked, headers = time.perf_counter(), {"Content-Type": "application/json"}
        connection.request("POST", "/v1/chat/completions", json.dumps(body | settings), headers)
        response = connection.getresponse()
        # The client shares the server's CPUs, so it parses nothing until the end.
        lines = [(time.perf_counter(), line) for line in response]
    chunks = [(at, json.loads(line[6:])) for at, line in lines if line.startswith(b"data: {")]
    if not chunks or "usage" not in chunks[-1][1]:
        raise BenchmarkError(f"a server answered {response.status}: {lines[-3:]}")
    parts = [(at, x["delta"].get("content")) for at, chunk in chunks for x in chunk["choices"]]
    times, texts = zip(*((at, text) for at, text in parts if text))
    return Answer(asked, times[0], times[-1], "".join(texts), chunks[-1][1]["usage"])


def _chat(bench: Bench, path: Path, seed: int) -> float:
    """It tells its speed only to a terminal."""
    settings = {"prompt": STORY, "length": LENGTH, "stop": "false", "seed": seed, **SAMPLING}
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb", 0) as errors:
        _output(bench, bench.mgc("-mchat", model=path, **settings), errors)
        said = b""
        while not (found := re.search(rb"wrote \d+ at (\d+)/s", said)):
            if not select.select([shown], [], [], 5)[0]:
                raise BenchmarkError(f"-m chat did not tell its speed: {said}")
            said += shown.read(4096)
    return float(found[1])


def _batched(bench: Bench, path: Path) -> float:
    flags = ["-m", path, "-c", CONTEXT, "-npp", 40, "-ntg", LENGTH, "-npl", SEQUENCES]
    flags += ["-t", bench.threads, "--output-format", "jsonl"]
    said = _output(bench, [bench.llama_cpp / BATCHED, *flags], subprocess.STDOUT)
    return float(re.findall(r'"speed_tg": ([\d.]+)', said)[-1])


def _output(bench: Bench, command: Command, errors: Any) -> str:
    words, pipe = list(map(str, command)), subprocess.PIPE
    done = subprocess.run(words, input=b"", stdout=pipe, stderr=errors, env=bench.variables)
    said = done.stdout.decode(errors="replace")
    if done.returncode:
        raise BenchmarkError(f"{words[0]} ended with status {done.returncode}:\n{said[-2000:]}")
    return said


def _servers(bench: Bench, path: Path) -> Iterator[tuple[str, Command]]:
    """In each command, PORT is to be filled in."""
    mgc, threads = Path(sys.executable).with_name("mgc"), ["--threads", bench.threads]
    yield OURS, [mgc, "serve", f"model={path}", f"context={CONTEXT}", *threads, "port=PORT"]
    if not bench.only_ours:
        flags = ["-m", path, "-np", SEQUENCES, "-c", SEQUENCES * CONTEXT, *threads]
        yield SERVER, [bench.llama_cpp / SERVER, *flags, "--port", "PORT"]


@contextmanager
def _serving(bench: Bench, command: Command) -> Iterator[int]:
    if not Path(command[0]).is_file():
        raise BenchmarkError(f"there is no {command[0]}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, command[:-1]), command[-1].replace("PORT", str(port))]
    log, variables = bench.folder / f"{port}.log", bench.variables | {"MGC_API_KEY": ""}
    with (
        log.open("w") as to,
        subprocess.Popen(words, stdout=to, stderr=to, env=variables) as server,
    ):
        try:
            while not _is_healthy(port):
                if server.poll() is not None:
                    raise BenchmarkError(f"{words[0]} ended:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield port
        finally:
            server.kill()


def _is_healthy(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _size(path: Path) -> int:
    return path.stat().st_size


def _rate(tokens: float) -> str:
    return f"{tokens:.1f} tokens/s"
