"""Files that version 2 wrote, as version2/make.sh tells, still open.

tests/models/test_finetune.py resumes from the checkpoint in version2/finetuned.
"""

import shutil
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import mountain_goat
from tests.stored.test_version_1 import printed, test_a_sweep_resumes, test_the_gpt_resumes_training  # noqa: F401 - The tests run here on version 2's files.

HERE = Path(__file__).parent
W = (np.arange(64) * 37 % 64 - 32).reshape(2, 32).astype(np.float32) / 7
HALVES = {"bf16": W.astype(ml_dtypes.bfloat16).tolist(), "f16": W.astype(np.float16).tolist()}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """Version 2 had the programs and the text of version 1 to work on."""
    for version in ("version1", "version2"):
        shutil.copytree(HERE / version, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_narrow_tensors():
    def in_blocks(name):
        kind = gguf.GGMLQuantizationType[name.upper()]
        return gguf.dequantize(gguf.quantize(W, kind), kind).tolist()

    blocks = {name: in_blocks(name) for name in ("q8_0", "q4_0")}
    assert printed('print (load("narrow.safetensors"), load("narrow.gguf"))') == [
        HALVES,
        {"halves": HALVES, "f32": W.tolist(), "ids": [0, 1, 2], **blocks},
    ]


def test_json():
    text = 'let t = load("tree.json")\nprint (t.name, t.sizes, t.rate, t.tied, t.bias == none, t.w)'
    assert printed(text) == ['caf"é', [2, 3], float(np.float32(0.1)), True, True, [False, True]]


def test_adapters():
    module = mountain_goat.compile(
        'let layers = load("finetuned/adapter_model.safetensors").base_model.model.model.layers'
    )
    checkpoint = load_file("finetuned/checkpoint.safetensors")
    for name in ("lora_A", "lora_B"):
        found = module.layers[1]["mlp"]["up_proj"][name]["weight"]
        np.testing.assert_array_equal(found, checkpoint[f"adapters.1.mlp.up_proj.{name}.weight"])
