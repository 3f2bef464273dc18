"""PEFT's folders, against transformers with the update added into its weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from mountain_goat import CompileError
from tests.models.adapters import SHORT, adapted_logits
from tests.models.families import FAMILIES, assert_agree, logits, saved
from tests.models.tiny_models import QWEN

STORED = Path(__file__).parents[1] / "stored" / "version2" / "finetuned"


def tune(model, folder, choose=lambda name: (4, 6 / 4), **config):
    """Write a random adapter, and add it into the model. `choose` gives a module's rank and scale,
    or None to leave it alone."""
    random, tensors, targets = np.random.default_rng(0), {}, set()
    for name, module in model.model.named_modules(prefix="model"):
        if isinstance(module, torch.nn.Linear) and (chosen := choose(name)):
            (rank, scale), (outputs, inputs) = chosen, module.weight.shape
            down = random.normal(0, 0.1, (rank, inputs)).astype(np.float32)
            up = random.normal(0, 0.1, (outputs, rank)).astype(np.float32)
            module.weight += torch.from_numpy(scale * up @ down)
            tensors[f"base_model.model.{name}.lora_A.weight"] = down
            tensors[f"base_model.model.{name}.lora_B.weight"] = up
            targets.add(name.split(".")[-1])
    usual = {"peft_type": "LORA", "r": 4, "lora_alpha": 6, "target_modules": sorted(targets)}
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(usual | config))
    return folder


@pytest.mark.thinned
@pytest.mark.parametrize("name", FAMILIES)
def test_every_linear_layer(name, tmp_path):
    model = saved(name, tmp_path)
    found = adapted_logits(tmp_path, tune(model, tmp_path / "tuned"))
    assert_agree(found, logits(model, SHORT))


@pytest.mark.thinned
def test_some_layers_with_ranks_and_scales_of_their_own(tmp_path):
    chosen = {
        "model.layers.1.self_attn.q_proj": (4, 6 / 4**0.5),
        "model.layers.3.self_attn.q_proj": (4, 6 / 4**0.5),
        "model.layers.1.mlp.up_proj": (2, 1.5 / 2**0.5),
        "model.layers.3.mlp.up_proj": (2, 5 / 2**0.5),
    }
    model = saved("mistral", tmp_path)
    folder = tune(
        model,
        tmp_path / "tuned",
        chosen.get,
        use_rslora=True,
        layers_to_transform=[1, 3],
        rank_pattern={"up_.*": 2},
        alpha_pattern={"proj": 9, "^model.layers.1.mlp.up_proj": 1.5, "up_proj": 5},
    )
    with pytest.raises(CompileError, match="alpha_pattern has proj,"):
        adapted_logits(tmp_path, folder)
    path = folder / "adapter_config.json"
    path.write_text(path.read_text().replace('"proj": 9, ', ""))
    assert_agree(adapted_logits(tmp_path, folder), logits(model, SHORT))


def test_the_adapter_that_version_2_wrote(tmp_path):
    tensors, weights = load_file(STORED / "adapter_model.safetensors"), dict(QWEN.weights)
    for name in [name for name in weights if name.endswith("proj.weight")]:
        down, up = (tensors[f"base_model.model.{name[:-7]}.lora_{x}.weight"] for x in "AB")
        weights[name] = weights[name] + 2 * up @ down
    found = adapted_logits(QWEN.write_folder(tmp_path / "qwen"), STORED)[-1]
    assert_agree(found, replace(QWEN, weights=weights).scores(list(SHORT)))


_LAYERS, _OTHER = "base_model.model.model.layers", "the adapter is for another model: "
REFUSED = [
    ({"peft_type": "IA3"}, {}, "peft_type is IA3"),
    ({"init_lora_weights": "pissa_niter_4"}, {}, "init_lora_weights is pissa"),
    ({"r": 8}, {}, "r is 8, but"),
    ({"lora_alpha": "6"}, {}, "lora_alpha cannot hold a string"),
    ({"alpha_pattern": [1]}, {}, "alpha_pattern cannot hold a tuple"),
    ({"target_modules": ["q_proj"]}, {}, "its target_modules or layers_to_transform leave out"),
    ({"layers_to_transform": 0}, {}, "its target_modules or layers_to_transform leave out"),
    *(
        ({key: value}, {}, f"sets {key},")
        for key, value in {
            "use_dora": True,
            "bias": "all",
            "lora_bias": True,
            "modules_to_save": ["norm"],
            "target_parameters": ["mlp.experts.down_proj"],
            "alora_invocation_tokens": [5],
            "task_type": "SEQ_CLS",
            "novelty": 1,
        }.items()
    ),
    ({}, {"base_model.model.lm_head.lora_A.weight": (4, 64)}, "changes lm_head"),
    ({}, {"base_model.model.model.embed_tokens.lora_embedding_A": (4, 320)}, "embed_tokens"),
    ({}, {f"{_LAYERS}.0.mlp.experts.0.up_proj.lora_A.weight": (4, 64)}, "changes .*mlp.experts"),
    ({}, {f"{_LAYERS}.4.mlp.up_proj.lora_A.weight": (4, 64)}, f"{_OTHER}1 of its 57 tensors"),
    ({}, {f"{_LAYERS}.2.mlp.up_proj.lora_A.weight": (4, 32)}, f"{_OTHER}.*96x4 by 4x32"),
    ({}, {f"{_LAYERS}.2.mlp.up_proj.lora_A.weight": (4,)}, f"{_OTHER}.*not a pair of matrices"),
    ({}, {f"{_LAYERS}.3.mlp.up_proj.lora_B.weight": None}, f"{_OTHER}it has nothing for"),
]


@pytest.mark.thinned(12)
@pytest.mark.parametrize(("config", "shapes", "said"), REFUSED, ids=range(len(REFUSED)))
def test_an_adapter_that_is_refused(config, shapes, said, tmp_path):
    folder = tune(saved("mistral", tmp_path), tmp_path / "tuned", **config)
    path = folder / "adapter_model.safetensors"
    tensors = {name: x for name, x in load_file(path).items() if name not in shapes}
    save_file(tensors | {name: np.ones(x, np.float32) for name, x in shapes.items() if x}, path)
    with pytest.raises(CompileError, match=said):
        adapted_logits(tmp_path, folder)


def test_a_model_and_an_adapter_in_each_others_places(tmp_path):
    folder = tune(saved("mistral", tmp_path), tmp_path / "tuned")
    with pytest.raises(CompileError, match="give it as adapter="):
        adapted_logits(folder, "")
    with pytest.raises(CompileError, match=r"not a folder.*with an adapter_config\.json"):
        adapted_logits(tmp_path, tmp_path)
