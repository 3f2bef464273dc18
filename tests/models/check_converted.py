"""Each family after llama.cpp's converter, against transformers.

python -m tests.models.check_converted FOLDER_OF_ITS_SOURCE
"""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.models.families import (
    FAMILIES,
    IDS,
    PROMPT,
    assert_agree,
    logits,
    opened,
    saved,
    stepwise,
)

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
converted = runpy.run_path(BENCHMARKS / "published_shapes.py")["converted"]

# The converter cannot take this one, and it leaves the other settings out of its files.
PASSED_OVER = ("qwen3_moe, unnormalised",)
CHANGES = {
    "mistral": {"sliding_window": None},
    "qwen2, windows": {"use_sliding_window": False},
    "gemma2": {"query_pre_attn_scalar": 32},
    "gemma3": {"query_pre_attn_scalar": 32},
}


def with_mxfp4_experts(model, folder):
    """Give gpt-oss random blocks, as it is published, and give `model` what they stand for."""
    w = load_file(folder / "model.safetensors")
    for name in [name for name in w if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = w.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        w |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        model.get_parameter(name).copy_(convert_moe_packed_tensors(blocks, scales))
    save_file(w, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (folder / "config.json").write_text(json.dumps(config))


def with_a_guessing_layer(folder):
    """Qwen3.5 is published with one more layer, which guesses further tokens."""
    w = load_file(folder / "model.safetensors")
    last = {
        name.removeprefix("model.layers.3."): x for name, x in w.items() if ".layers.3." in name
    }
    w |= {f"mtp.layers.0.{name}": -x for name, x in last.items()}
    save_file(w | {"mtp.fc.weight": torch.ones(64, 128)}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"mtp_num_hidden_layers": 1}))


def check_family(name, source, folder):
    model = saved(name, folder, **CHANGES.get(name, {}))
    if name == "gpt_oss":
        with_mxfp4_experts(model, folder)
    if name == "qwen3_5":
        with_a_guessing_layer(folder)
    model.generation_config.eos_token_id = None
    answer = model.generate(torch.tensor(IDS[None, :PROMPT]), max_length=len(IDS))[0].numpy()
    module = opened(converted(folder, source, "ALL_F32"))
    for read in (lambda ids: module.whole(ids)[2:], lambda ids: stepwise(module, ids)):
        assert_agree(read(IDS), logits(model)[2:])
        np.testing.assert_array_equal(read(answer).argmax(-1)[PROMPT - 3 : -1], answer[PROMPT:])


if __name__ == "__main__":
    for name in sys.argv[2:] or FAMILIES:
        if name not in PASSED_OVER:
            with tempfile.TemporaryDirectory() as folder:
                check_family(name, Path(sys.argv[1]), Path(folder))
            print(f"{name}: agrees", flush=True)
