"""Each family with an adapter on all its linear layers, against PEFT: from its folder, and after
llama.cpp's converter.

python -m tests.models.check_adapters FOLDER_OF_ITS_SOURCE [FAMILY...]
"""

import sys
import tempfile
from pathlib import Path

import peft
import torch

from tests.models.adapters import SHORT, adapted_logits
from tests.models.check_converted import CHANGES, PASSED_OVER, converted, with_mxfp4_experts
from tests.models.families import FAMILIES, assert_agree, logits, saved


def check_family(name, source, folder):
    base, tuned = folder / "base", folder / "tuned"
    model = saved(name, base, **CHANGES.get(name, {}))
    if name == "gpt_oss":
        with_mxfp4_experts(model, base)
    names = [key for key, x in model.model.named_modules() if isinstance(x, torch.nn.Linear)]
    if "moe" in name and "5" not in name:  # PEFT takes the others' names for the experts' too.
        names = [key for key in names if "self_attn" in key]
    config = peft.LoraConfig(
        r=4,
        lora_alpha=3,
        target_modules=[f"model.{key}" for key in names],
        rank_pattern={names[0]: 2},
        alpha_pattern={names[0]: 1, names[0].split(".")[-1]: 2},
        use_rslora="qwen" in name,
        init_lora_weights=False,
    )
    model = peft.get_peft_model(model, config).eval().requires_grad_(False)
    model.save_pretrained(tuned)
    sources = [] if name == "gpt_oss" else [base]
    for each in sources + ([] if name in PASSED_OVER else [converted(base, source, "ALL_F32")]):
        assert_agree(adapted_logits(each, tuned), logits(model, SHORT))


if __name__ == "__main__":
    for name in sys.argv[2:] or FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            check_family(name, Path(sys.argv[1]), Path(folder))
        print(f"{name}: agrees", flush=True)
