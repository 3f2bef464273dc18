"""`mgc run -m finetune` on a tiny Qwen2. Most tests share one compiled program."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tiny_models import LLAMA, QWEN

from mountain_goat.text.lessons import Lessons
from tests.shipping.shipped import mgc, start, succeed

QUESTION, ANSWER = "Why does the goat climb?", "because nothing grows below"
TURNS = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
GOOD = json.dumps({"messages": TURNS})
FOUR = [GOOD.replace("Why", word) for word in ("How", "When", "Why", "Where")]
STORED = Path(__file__).parents[1] / "stored" / "version2" / "finetuned"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return QWEN.but(torch_dtype="bfloat16").write_folder(tmp_path_factory.mktemp("models") / "qwen")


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
    """On the answer and its closing token alone."""
    asked = model.opening() + model.question(QUESTION)
    ids = asked + model.ids(ANSWER) + model.closing()[:1]
    scores = {i: model.scores(ids[:i]) for i in range(len(asked), len(ids))}
    return np.mean([np.logaddexp.reduce(x) - x[ids[i]] for i, x in scores.items()])


def test_it_learns_and_both_forms_of_the_result_agree(finetune, folder):
    outcome = finetune([GOOD, "", GOOD, " "], "steps=30", "batch=1")
    first, *_, last = reports(outcome)
    assert f"[[{ANSWER}<|im_end|>]]" in outcome.errors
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
    config = json.loads(Path("finetuned/merged/config.json").read_text())
    assert config == QWEN.config | {"torch_dtype": "float32"}
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert Path("finetuned/merged", name).read_bytes() == (folder / name).read_bytes()


def test_a_stopped_run_resumes_to_the_same_bits(finetune, monkeypatch):
    lines = FOUR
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


def test_a_checkpoint_is_only_taken_up_with_its_own_settings(finetune):
    succeed(finetune(FOUR, "steps=2"))
    for setting, words in {
        "rate=0.01": "has rate=0.02, not 0.01",
        "batch=1": "has batch=4, not 1",
        "seed=1": "has seed=0, not 1",
        "steps=1": "is after step 2, past steps=1",
    }.items():
        assert words in finetune(FOUR, "steps=2", setting).errors
    path = "finetuned/checkpoint.safetensors"
    saved = load_file(path)
    for name, words in ("rank", "has rank=3, not 4"), ("context", "has context=3"):
        save_file(saved | {f"settings.{name}": np.array(3)}, path)
        assert words in finetune(FOUR, "steps=4").errors


def test_another_batch_goes_on_with_the_next_examples(finetune):
    """The rate is too low to change anything, so a loss tells which example was drawn."""
    words = "rate=1e-30", "every=1"
    singly = reports(finetune(FOUR, *words, "steps=12", "batch=1", "out=singly"))
    succeed(finetune(FOUR, *words, "steps=2"))
    later = reports(finetune(FOUR, *words, "steps=6", "batch=1"))
    assert [x["loss"] for x in later[1:]] == [x["loss"] for x in singly[9:]]


def test_a_batch_is_the_same_in_several_packs(finetune):
    """Twenty of these take more than 512 tokens."""
    singly = reports(finetune([GOOD, GOOD], "steps=3", "batch=1", "out=singly"))
    packed = reports(finetune([GOOD, GOOD], "steps=3", "batch=20"))
    assert packed[-1] == pytest.approx(singly[-1], 1e-4)


@pytest.mark.thinned
def test_a_held_out_file(finetune):
    Path("held.csv").write_text(f"prompt,completion\n{QUESTION},{ANSWER}\n")
    outcome = finetune(FOUR[:2], "steps=1", "held_out=held.csv")
    assert reports(outcome)[0]["held_out"] == pytest.approx(loss_of(QWEN), 1e-5)
    assert "2 to learn from, 1 held out" in outcome.errors
    assert "with other examples held out" in finetune(FOUR[:2], "steps=2").errors


@pytest.mark.thinned
def test_a_gguf_teaches_adapters_that_suit_its_folder():
    """Their rows are in different orders."""
    Path("data.jsonl").write_text("\n".join(FOUR))
    LLAMA.write_gguf("llama.gguf")
    for model in "llama.gguf", LLAMA.write_folder(Path("llama")):
        succeed(mgc("run", "-m", "finetune", f"model={model}", "steps=3", f"out={model}.tuned"))
    ours, theirs = (
        load_file(f"{x}.tuned/adapter_model.safetensors") for x in ("llama.gguf", "llama")
    )
    for name, weight in theirs.items():
        np.testing.assert_allclose(ours[name], weight, atol=2e-5, err_msg=name)


@pytest.mark.thinned
def test_under_mixed_and_mpiexec(finetune, folder):
    alone = reports(finetune(FOUR, "steps=4", "out=alone"))[-1]
    mixed = reports(finetune(FOUR, "steps=4", "out=mixed", "--precision", "mixed"))[-1]
    assert mixed == pytest.approx(alone, 2e-2)
    programs = Path(sys.executable).parent
    words = f"model={folder}", f"data={folder.parent}/data.jsonl", "rank=4", "rate=0.02", "steps=4"
    command = programs / "mgc", "run", "-m", "finetune", "--format=json", *words
    shared = start(programs / "mpiexec", "-n", 2, *command)
    assert reports(shared)[-1] == pytest.approx(alone, 1e-4)


def test_a_model_that_differs_in_one_late_weight_is_another():
    name = "model.layers.1.mlp.down_proj.weight"
    weights = QWEN.weights | {name: QWEN.weights[name].copy()}
    weights[name][-1, -1] += 1e-4
    QWEN.write_folder(Path("a"))
    replace(QWEN, weights=weights).write_folder(Path("b"))
    Path("digests.mg").write_text(
        "import llama\nimport _checkpoints\n"
        "def digest(name) = _checkpoints.model_digest(llama.open(name))\n"
        'print digest("a") == digest("b")'
    )
    assert succeed(mgc("run", "digests.mg", "-O0")) == b"false\n"


def test_a_checkpoint_of_version_2_resumes(finetune, monkeypatch):
    """The figures are those that version 2 went on to. It tokenised these answers differently, and
    also learned the line feed after each, as is done here."""
    line_feed = property(lambda _: QWEN.closing()[-1], lambda *_: None)
    monkeypatch.setattr(Lessons, "_closing", line_feed, raising=False)
    lines = (shutil.copytree(STORED, Path("finetuned")) / "data.jsonl").read_text().splitlines()
    assert "is from other data" in finetune(FOUR, "steps=4", "batch=1").errors
    assert reports(finetune(lines, "steps=4", "batch=1"))[-1] == pytest.approx(
        {"step": 4, "loss": 6.786986, "held_out": 6.177924}, rel=1e-5
    )
    assert "resuming after step 4" in finetune(lines, "steps=4", "batch=1").errors


@pytest.mark.thinned
def test_plain_text_over_narrow_weights(finetune):
    words = "steps=10", "weights=q8_0", "context=16"
    first, last = reports(finetune([ANSWER] * 20, *words, name="data.txt"))
    assert last["held_out"] < first["held_out"] * 0.7
