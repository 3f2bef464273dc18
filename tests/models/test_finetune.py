"""`mgc run -m finetune` on a tiny Qwen2. Most tests share one compiled program."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from tiny_models import QWEN

from tests.shipping.shipped import mgc, succeed

QUESTION, ANSWER = "Why does the goat climb?", "because nothing grows below"
TURNS = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
GOOD = json.dumps({"messages": TURNS})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return QWEN.write_folder(tmp_path_factory.mktemp("models") / "qwen")


@pytest.fixture
def finetune(folder):
    def call(lines, *words, name="data.jsonl"):
        (folder.parent / name).write_text("\n".join(lines))
        words = f"model={folder}", f"data={folder.parent / name}", "rank=4", "rate=0.02", *words
        return mgc("run", "-m", "finetune", "--format", "json", "--threads", "1", *words)

    return call


def reports(outcome):
    return [json.loads(line) for line in succeed(outcome).splitlines()]


def loss_of(model):
    """On the answer and its closing tokens alone."""
    asked = model.opening() + model.question(QUESTION)
    ids = asked + model.ids(ANSWER) + model.closing()
    scores = {i: model.scores(ids[:i]) for i in range(len(asked), len(ids))}
    return np.mean([np.logaddexp.reduce(x) - x[ids[i]] for i, x in scores.items()])


def test_it_learns_and_both_forms_of_the_result_agree(finetune, folder):
    first, *_, last = reports(finetune([GOOD, "", GOOD, " "], "steps=30", "batch=1"))
    assert first["held_out"] == pytest.approx(loss_of(QWEN), 1e-5)
    assert last["held_out"] < first["held_out"] / 3
    merged = load_file("finetuned/merged/model.safetensors")
    assert last["held_out"] == pytest.approx(loss_of(replace(QWEN, weights=merged)), 1e-3)

    adapters = load_file("finetuned/adapter_model.safetensors")
    config = json.loads(Path("finetuned/adapter_config.json").read_text())
    for name, weight in QWEN.weights.items():
        down, up = (f"base_model.model.{name[:-7]}.lora_{side}.weight" for side in "AB")
        if name.endswith("proj.weight"):
            weight = weight + config["lora_alpha"] / config["r"] * adapters[up] @ adapters[down]
        np.testing.assert_allclose(merged[name], weight, atol=1e-5)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        assert Path("finetuned/merged", name).read_bytes() == (folder / name).read_bytes()


def test_a_stopped_run_resumes_to_the_same_bits(finetune, monkeypatch):
    lines = [GOOD.replace("Why", word) for word in ("How", "When", "Why", "Where")]
    whole = reports(finetune(lines, "steps=6", "every=2", "out=whole"))

    def interrupt(_, figures):
        if figures["step"] == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("mountain_goat.cli.watching.Watcher.report", interrupt)
        assert finetune(lines, "steps=6", "every=2").status == 130
    resumed = finetune(lines, "steps=6", "every=2")
    assert "resuming after step 4" in resumed.errors
    assert reports(resumed)[-1] == whole[-1]
    assert "is from other data" in finetune([GOOD], "steps=8").errors


@pytest.mark.thinned(2)
@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([], "has no examples"),
        ([GOOD, GOOD[:-1]], "data.jsonl:2': it is not JSON"),
        (["", '{"text": "so"}'], "data.jsonl:2': it has no 'messages'"),
        ([GOOD.replace("assistant", "goat")], "data.jsonl:1: message 2 is from 'goat'"),
        ([json.dumps({"messages": TURNS[:1]})], "data.jsonl:1: there is no answer"),
    ],
)
def test_bad_data(finetune, lines, words):
    outcome = finetune(lines)
    assert outcome.status == 3
    assert words in outcome.errors.splitlines()[0]
    assert not Path("finetuned").exists()


def test_plain_text_over_narrow_weights(finetune):
    words = "steps=10", "weights=q8_0", "context=16"
    first, last = reports(finetune([ANSWER] * 20, *words, name="data.txt"))
    assert last["held_out"] < first["held_out"] * 0.7
