"""The engine under `Chat`: whatever else is running or cached, an answer is the same."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from mountain_goat.models import Chat
from mountain_goat.models.engine import Engine, Generation
from mountain_goat.models.network import Network
from mountain_goat.models.speculation import Guesser
from tests.models.families import FAMILIES, IDS, saved
from tests.models.tiny_models import QWEN

_SOME = {"qwen3_5", "gemma3"}


class Collector:
    def __init__(self):
        self.tokens, self.error, self.done = [], None, threading.Event()

    def allowed(self):
        return None

    def take(self, token):
        self.tokens.append(token)
        return True

    def end(self, error):
        self.error = error
        self.done.set()


def run(engine, requests):
    """Each request is a prompt, its sampling and a length."""
    generations = [Generation(list(ids), how, n, Collector()) for ids, how, n in requests]
    engine.submit(generations)
    for each in generations:
        assert each.listener.done.wait(100) and each.listener.error is None, each.listener.error
    return generations


def tokens(generations):
    return [each.listener.tokens for each in generations]


def assorted(network, count):
    """Prompts that begin alike, and repeat themselves so as to invite guesses."""
    random, requests = np.random.default_rng(0), []
    for number in range(count):
        prompt = [*IDS[: random.integers(1, 300)].tolist(), 2, *random.integers(3, 7, 40).tolist()]
        how = network.sampling(
            temperature=number % 3 / 2,
            seed=(number,),
            top_logprobs=2,
            logit_bias=dict.fromkeys(range(3, 5), 30 * (number % 2)),
        )
        requests.append((prompt, how, int(random.integers(1, 30))))
    return requests


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in _SOME else pytest.mark.thinned) for x in FAMILIES]
)
def test_every_family_in_any_company(name, tmp_path, monkeypatch):
    model = saved(name, tmp_path)
    QWEN.write_text_files(tmp_path)
    network = Network(tmp_path, "f32", 2, "cpu", 4, len(IDS))
    requests = assorted(network, 12)
    alone = [tokens(run(Engine(network, 1, speculate=False), [x]))[0] for x in requests]

    for (prompt, _, _), made in zip(requests[:3], alone):
        ids = [token.id for token in made]
        wanted = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        expected = wanted[range(len(ids)), ids].detach()
        np.testing.assert_allclose([token.logprob for token in made], expected, atol=1e-4)

    spans, step = [], network.step
    monkeypatch.setattr(network, "step", lambda given: spans.append(given) or step(given))
    engine = Engine(network, 4)
    assert tokens(run(engine, requests)) == alone
    assert max(map(len, spans)) > 2 and any(len(x.draws) > 1 for each in spans for x in each)
    again = run(engine, requests[::-1])
    assert tokens(again) == alone[::-1]
    assert again[0].cached >= len(requests[-1][0]) - 41

    # With room for hardly more than one sequence, they take turns.
    network.pages, network.states = 5, min(network.states, 7)
    assert tokens(run(Engine(network, 4), requests)) == alone


def test_guesses_follow_an_earlier_passage():
    guesser, text = Guesser(), [*range(20), 99, 3, 4]
    assert not guesser.guess(text, 8)
    assert guesser.guess([*text, 5], 8) == [6]
    assert guesser.guess([*text, 5, 6, 7, 8], 8) == [9, 10, 11, 12, 13, 14, 15]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return Chat(QWEN.write_folder(tmp_path_factory.mktemp("engine") / "qwen"), "f32", threads=1)


def test_threads_get_numpys_answers(chat):
    lines = ["Why does the goat climb?", "because", "<|im_end|>", "7" * 200]
    with ThreadPoolExecutor(4) as pool:
        settings = {"temperature": 0, "max_tokens": 6, "ignore_eos": True}
        found = list(pool.map(lambda x: chat.answer(x, logprobs=True, **settings), lines))
    for line, message in zip(lines, found):
        expected = QWEN.spelled(QWEN.answer(QWEN.opening() + QWEN.question(line), 6))
        assert bytes(b for x in message["logprobs"] for b in x["bytes"]) == expected
    assert "".join(chat.stream(lines[0], **settings)) == found[0]["content"]


def test_penalties_count_only_what_was_made(chat):
    ids = QWEN.opening() + QWEN.question("Why")
    made = []
    for _ in range(12):
        counts = np.bincount(made, minlength=320)
        made.append(int((QWEN.scores(ids + made) + 2 * counts + 1.5 * (counts > 0)).argmax()))
    penalties = {"frequency_penalty": -2, "presence_penalty": -1.5, "ignore_eos": True}
    found = chat.answer("Why", temperature=0, max_tokens=12, logprobs=True, **penalties)
    assert bytes(b for x in found["logprobs"] for b in x["bytes"]) == QWEN.spelled(made)
    assert made != QWEN.answer(ids, 12)


def test_a_dropped_stream_stops_its_work(chat, monkeypatch):
    started, start = [], chat.start
    monkeypatch.setattr(chat, "start", lambda job: started.append(job) or start(job))
    stream = chat.stream("Why", ignore_eos=True, seed=1)
    next(stream)
    del stream
    chat.answer("Why", max_tokens=2)
    [generation] = started[0].generations
    assert generation.is_cancelled and generation.made < generation.limit
