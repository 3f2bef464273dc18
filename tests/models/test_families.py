"""Each family of decoders, against transformers."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import mountain_goat
from mountain_goat import CompileError, RunError
from tests.models.families import (
    FAMILIES,
    IDS,
    PROMPT,
    SHAPES,
    assert_agree,
    logits,
    opened,
    randomised,
    saved,
    stepwise,
)
from tests.models.tiny_models import QWEN


@pytest.mark.thinned(5)
@pytest.mark.parametrize("way", ["whole", "stepwise"])
@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_greedy_answers(name, way, tmp_path):
    model, module = saved(name, tmp_path), opened(tmp_path)
    if way == "whole":
        found, expected = module.whole(IDS), logits(model)
        assert_agree(found, expected)
        assert list(found.argmax(-1)) == list(expected.argmax(-1))
        return
    assert_agree(stepwise(module), logits(model)[2:])
    cache, ids, read = module.empty.keep(), IDS.copy(), 0
    for end in range(PROMPT, len(ids)):
        ids[end], read = module.step(cache, ids[read:end], read).argmax(), end
    assert list(ids[PROMPT:]) == list(logits(model, ids).argmax(-1)[PROMPT - 1 : -1])


_TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "depth": 1}
_TOWER |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_heads": 2, "head_dim": 16}
SEEING = {
    "qwen3_5_moe": ("qwen3_5_moe", {"vision_config": _TOWER | {"out_hidden_size": 64}}),
    "gemma3": (
        "gemma3",
        {"vision_config": _TOWER | {"image_size": 28, "patch_size": 14}, "mm_tokens_per_image": 4},
    ),
    "gemma4": ("gemma4, shared", {"vision_config": _TOWER}),
    "gemma4_unified": ("gemma4, shared", {}),
}


@pytest.mark.thinned(4)
@pytest.mark.parametrize("family", SEEING)
def test_the_text_part_of_a_model_that_also_sees(family, tmp_path):
    name, settings = SEEING[family]
    text = SHAPES | FAMILIES[name][1]
    if family == "gemma3":
        text["final_logit_softcapping"] = 3.0  # Which only the model without a tower heeds.
    if family == "gemma4_unified":
        del text["hidden_size_per_layer_input"]
    config = transformers.AutoConfig.for_model(family, text_config=text, **settings)
    model = randomised(transformers.AutoModelForImageTextToText, config)
    # Qwen's experts are published stacked, as transformers holds them.
    model.save_pretrained(tmp_path, save_original_format=family != "qwen3_5_moe")
    if family == "gemma4":  # As published, with keys that its last layers never use.
        w, layers = load_file(tmp_path / "model.safetensors"), "model.language_model.layers"
        for part in ("k_proj", "v_proj", "k_norm"):
            w[f"{layers}.3.self_attn.{part}.weight"] = -w[f"{layers}.1.self_attn.{part}.weight"]
        save_file(w, tmp_path / "model.safetensors")
    assert_agree(opened(tmp_path).whole(IDS), logits(model))


def rewrite_config(folder, change):
    """Gives the model that transformers then makes of the folder."""
    path = folder / "config.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return model.requires_grad_(False)


@pytest.mark.thinned(12)
@pytest.mark.parametrize("name", FAMILIES)
def test_keys_that_a_config_leaves_out(name, tmp_path):
    saved(name, tmp_path)
    words = ("norm_eps", "max_position", "rope_parameters", "tie_word", "softcapping")
    model = rewrite_config(
        tmp_path, lambda x: {key: x[key] for key in x if not any(y in key for y in words)}
    )
    module = opened(tmp_path)
    assert module.positions == model.config.max_position_embeddings
    assert_agree(module.whole(IDS), logits(model))


@pytest.mark.thinned
@pytest.mark.parametrize("way", ["su", "yarn"])
def test_phis_older_names_for_longrope(way, tmp_path):
    saved("phi3, longrope", tmp_path)
    old = {"rope_type": way, "type": way}
    model = rewrite_config(tmp_path, lambda x: x | {"rope_parameters": x["rope_parameters"] | old})
    assert_agree(opened(tmp_path).whole(IDS), logits(model))


_BOTH = ["sliding_attention", "full_attention"]
_NO_THETAS = {name: {"rope_type": "default"} for name in _BOTH}
_YARN = {
    "rope_type": "yarn",
    "factor": 8.0,
    "beta_fast": 8,
    "beta_slow": 2,
    "attention_factor": 1.5,
}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
EDITED = [
    ("gemma3", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    ("gemma3", {"rope_theta": 2e5, "rope_parameters": _NO_THETAS}),
    ("gemma3", {"rope_theta": 2e5, "rope_local_base_freq": 30.0, "rope_parameters": None}),
    ("gemma2", {"layer_types": None, "sliding_window_pattern": 1}),
    ("gemma4, experts", {"rope_parameters": None}),
    ("gpt_oss", {"rope_parameters": None}),
    ("gpt_oss", {"swiglu_limit": 0.5, "swiglu_alpha": 1.2}),
    ("lfm2", {"rms_norm_eps": 1e-2}),
    ("mistral", {"layer_types": _BOTH * 2}),
    ("llama, linear", {"rope_scaling": {}}),
    ("qwen3, yarn", {"rope_scaling": _YARN | {"original_max_position_embeddings": 128}}),
]


@pytest.mark.thinned
@pytest.mark.parametrize(("name", "changes"), EDITED, ids=range(len(EDITED)))
def test_a_config_that_was_edited(name, changes, tmp_path):
    saved(name, tmp_path)
    model = rewrite_config(tmp_path, lambda x: x | changes)
    assert_agree(opened(tmp_path).whole(IDS), logits(model))


REFUSED = [
    ("gpt_oss", {"quantization_config": {"quant_method": "mxfp4"}}, "by mxfp4; try a .gguf"),
    ("gpt_oss", {"partial_rotary_factor": 0.5}, "only a part of each head"),
    ("gemma4, shared", {"use_bidirectional_attention": "all"}, "not causal"),
    ("gemma4, shared", {"num_kv_shared_layers": 3}, "layer 1 has no cache to share"),
    ("gemma4, shared", {"per_layer_config": {"1": {"sliding_window": 3}}}, "sets sliding_window"),
    ("gemma4, shared", {"hidden_size_per_layer_input": 0}, "no part of a gemma4"),
    ("gemma4, shared", {"attention_k_eq_v": True}, "no part of a gemma4"),
    ("gemma4, experts", {"enable_moe_block": False}, "no part of a gemma4"),
    ("gemma4, experts", {"top_k_experts": None}, "how many experts"),
    ("gemma4, experts", {"query_pre_attn_scalar": 20}, "sets query_pre_attn_scalar"),
    ("lfm2", {"sliding_window": 8}, "sets sliding_window"),
    *(
        (name, {"clip_qkv": 8}, "sets clip_qkv")
        for name in ("gemma2", "lfm2", "gpt_oss", "qwen3_5")
    ),
    ("lfm2", {"rope_parameters": _LONGROPE}, "its rope scaling is longrope"),
    ("gemma3", {"rope_parameters": {"rope_theta": 50.0}}, "rope_parameters sets rope_theta"),
    ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.45}}, "an odd number of features"),
    ("phi3", {"layer_types": _BOTH * 2}, "a phi3 slides in all"),
]


@pytest.mark.thinned(4)
@pytest.mark.parametrize(("name", "changes", "said"), REFUSED, ids=range(len(REFUSED)))
def test_a_config_that_is_refused(name, changes, said, tmp_path):
    saved(name, tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(CompileError, match=said):
        opened(tmp_path)


@pytest.mark.thinned(2)
@pytest.mark.parametrize("name", ["lfm2", "mistral"])
def test_a_cache_that_cannot_go_back_says_so_and_can_start_again(name, tmp_path):
    expected, module = logits(saved(name, tmp_path)), opened(tmp_path)
    cache = module.empty.keep()
    assert_agree(module.step(cache, IDS, 0), expected[-1])
    assert_agree(module.step(cache, IDS[:290], 0), expected[289])
    assert_agree(module.step(cache, IDS[290:], 290), expected[-1])
    with pytest.raises(RunError, match="read again from 0"):
        module.step(cache, IDS[20:30], 20)


def test_a_bare_base_model_gives_features_but_no_logits(tmp_path):
    saved("qwen3, yarn", tmp_path / "whole", num_hidden_layers=1)
    base = transformers.AutoModel.from_pretrained(tmp_path / "whole")
    base.save_pretrained(tmp_path)
    module = mountain_goat.compile(f"""
        precision f32
        import decoder
        let model = decoder.open("{tmp_path}")
        def read(ids) = decoder.read(model, decoder.new_cache(model, 9, "f32"), ids, 0)[0]""")
    assert_agree(module.read(IDS[:9]), base(torch.tensor(IDS[None, :9]))[0][0].detach())
    with pytest.raises(CompileError, match="no lm_head, and its embeddings are not tied"):
        opened(tmp_path).whole(IDS)


@pytest.mark.thinned
def test_chat_reads_a_recurrent_model_afresh_when_it_drops_old_turns(tmp_path):
    saved("lfm2", tmp_path)
    QWEN.write_text_files(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    opening, turn, out = QWEN.opening(), [], b""
    for line in (first := "Why does the goat climb the steep mountain?", "Why"):
        turn = QWEN.question(line)
        for _ in range(5):
            turn.append(int(model(torch.tensor([opening + turn])).logits[0, -1].argmax()))
        out += QWEN.spelled(turn[-5:]) + b"\n"
    # The second question does not fit after the first answer.
    context = len(opening + QWEN.question(first)) + 6
    settings = [
        f"model={tmp_path}",
        f"context={context}",
        "length=5",
        "temperature=0",
        "stop=false",
    ]
    command = [sys.executable, "-m", "mountain_goat", "run", "-m", "chat", "weights=f32", *settings]
    done = subprocess.run(
        command, input=f"{first}\nWhy\n".encode(), capture_output=True, check=True
    )
    assert done.stdout == out and b"oldest turns are dropped" in done.stderr


@pytest.mark.thinned(17)
@pytest.mark.parametrize("weights", ["f32", "bf16", "q8_0"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_token_gets_the_same_bits_however_the_text_is_cut(name, weights, tmp_path):
    saved(name, tmp_path)
    module = opened(tmp_path, weights)
    whole = module.whole(IDS)
    np.testing.assert_array_equal(stepwise(module, first=1), whole)
    cache, cuts = module.empty.keep(), [0, 2, 5, 9, 14, 22, 39, 130, 131, 399, len(IDS)]
    for start, end in pairwise(cuts):
        np.testing.assert_array_equal(module.step(cache, IDS[start:end], start), whole[end - 1])
