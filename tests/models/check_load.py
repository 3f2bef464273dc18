"""`python -m tests.models.check_load SECONDS`: a real model's answers are the same under any load.

Seeded requests are answered alone by one server, with its cache cold and then warm. A new one
gets them from 32 clients, which also stall, hang up and send nonsense.
"""

import argparse
import random
import socket
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psutil

from tests.models.served import serving

CHAT, CLIENTS, MOST_GROWTH = "/v1/chat/completions", 32, 1.05
WORDS = ["goats", "climb", "the", "steep", "hill", "in", "winter", "café", "🐐", "why", "and", "17"]
SCHEMA = {"type": "object", "properties": {"legs": {"type": "integer"}}, "required": ["legs"]}
NONSENSE = (
    b"{", b"\xff\x00", b"[" * 9999, {"messages": []}, {"messages": "goats"},
    {"messages": [{"role": "user", "content": "17 " * 99999}]},
    {"messages": [{"role": "user", "content": ""}], "model": "gpt-4"},
)  # fmt: skip


def request(seed):
    """Some share a beginning, and some repeat themselves, so that guesses are right."""
    draw = random.Random(seed)
    words = " ".join(draw.choices(WORDS, k=draw.choice((3, 20, 150))))
    messages = [
        {"role": "system", "content": "Be a goat. " * draw.choice((1, 10, 50))},
        {"role": "user", "content": draw.choice(("Repeat this: ", "Explain: ")) + words},
    ]
    format = {"type": "json_schema", "json_schema": {"name": "goat", "schema": SCHEMA}}
    return {
        "messages": messages, "seed": seed, "temperature": draw.choice((0, 0.7, 1.2)),
        "max_tokens": draw.randint(1, 48), "n": draw.choice((1, 1, 1, 2)), "logprobs": True,
        "top_logprobs": 2, "frequency_penalty": draw.choice((0, 0, 0.5)),
        "response_format": draw.choice((None, None, None, format)),
    }  # fmt: skip


def answer(server, seed):
    status, body = server.ask(CHAT, request(seed))
    return body["choices"] if status == 200 else (status, body)


def misbehave(server, draw):
    """Gives what it did."""
    kind = draw.choice(("nonsense", "not HTTP", "half a body", "stalled", "hung up"))
    endless = request(draw.getrandbits(32)) | {"max_tokens": 400, "ignore_eos": True}
    if kind == "nonsense":
        return kind if server.ask(CHAT, draw.choice(NONSENSE))[0] in (400, 404) else "wrong"
    if kind == "not HTTP":
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(draw.randbytes(200))
        return kind
    body, headers = endless | {"stream": kind == "stalled" or draw.random() < 0.5}, {}
    if kind == "half a body":
        body, headers = b'{"messages": ', {"Content-Length": 999}
    with closing(server.send(CHAT, body, headers)):
        time.sleep(draw.uniform(0, 1 if kind == "hung up" else 8))
    return kind


def client(server, number, alone, unasked, deadline):
    draw, counts = random.Random(number), Counter()
    while unasked or time.monotonic() < deadline:
        if draw.random() < 0.4:
            counts[misbehave(server, draw)] += 1
            continue
        try:
            seed = unasked.pop()
        except IndexError:
            seed = draw.randrange(len(alone))
        counts["same" if answer(server, seed) == alone[seed] else "wrong"] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="q8_0")
    parser.add_argument("--requests", type=int, default=200)
    arguments = parser.parse_args()
    settings = f"model={arguments.model}", f"weights={arguments.weights}"
    with serving(*settings) as server:
        alone, warm = zip(*([answer(server, i) for _ in "12"] for i in range(arguments.requests)))
    same = sum(isinstance(x, list) and x == y for x, y in zip(alone, warm))
    print(f"alone: {same} of {len(alone)} are the same cold and warm", flush=True)

    with serving(*settings) as server, ThreadPoolExecutor(CLIENTS) as pool:
        shared = alone, list(range(len(alone))), time.monotonic() + arguments.seconds
        clients = [pool.submit(client, server, number, *shared) for number in range(CLIENTS)]
        process = psutil.Process(server.process.pid)
        sizes = [process.memory_info().rss] * 4
        while wait(clients, 1).not_done:
            sizes.append(process.memory_info().rss)
        counts = sum((x.result() for x in clients), Counter())
        faults = sum(" 500 in " in line or 'File "' in line for line in server.log)
    quarter = len(sizes) // 4
    levels = [statistics.median(sizes[i * quarter : (i + 1) * quarter]) / 1e6 for i in range(4)]
    print(f"among others: {dict(counts)}; {counts['wrong']} wrong, {faults} faults in the log")
    print("memory in each quarter of the time:", ", ".join(f"{x:.0f} MB" for x in levels))
    has_grown = levels[3] > MOST_GROWTH * levels[2]
    sys.exit(bool(same < len(alone) or counts["wrong"] or faults or has_grown))


if __name__ == "__main__":
    main()
