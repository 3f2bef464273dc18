"""LoRA on a GPU, against PEFT and against the CPU."""

import json
from pathlib import Path

import pytest

from tests.models.adapters import assert_as_peft, loss_and_gradients
from tests.models.families import saved
from tests.models.tiny_models import QWEN
from tests.shipping.shipped import mgc, succeed

pytestmark = pytest.mark.thinned


@pytest.mark.parametrize("name", ["qwen3_moe", "gemma2", "lfm2", "qwen3_5"])
def test_gradients(name, tmp_path):
    layers = {"lfm2": {"full_attn_idxs": [1]}, "qwen3_5": {"full_attention_interval": 2}}
    model = saved(name, tmp_path, num_hidden_layers=2, **layers.get(name, {}))
    tuned = tmp_path / "tuned"
    assert_as_peft(loss_and_gradients(tmp_path, tuned, device="cuda"), model, tuned)


@pytest.mark.parametrize(("weights", "precision"), [("f32", "f32"), ("q8_0", "mixed")])
def test_the_program(weights, precision, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("prompt,completion\nWhy?,because\nHow?,so\nWhen?,now\n")
    words = f"model={QWEN.write_folder(Path('qwen'))}", f"weights={weights}", "data=data.csv"
    command = "run", "-m", "finetune", "--format=json", "--precision", precision, *words
    command += "steps=1", "batch=2", "rate=0.01"
    outputs = (succeed(mgc(*command, f"out={x}", "--device", x)) for x in ("cpu", "cuda"))
    cpu, gpu = (json.loads(x.splitlines()[-1]) for x in outputs)
    assert gpu == pytest.approx(cpu, 1e-4 if weights == "f32" else 2e-2)
