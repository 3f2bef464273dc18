"""A tiny random model of each family, as transformers makes and saves it."""

from itertools import pairwise

import numpy as np
import torch
import transformers

import mountain_goat

SHAPES = {
    "vocab_size": 320, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024,
    "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 2,
}  # fmt: skip
_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
_DELTA = {
    "head_dim": 32, "linear_key_head_dim": 32, "linear_value_head_dim": 48,
    "linear_num_key_heads": 2, "linear_num_value_heads": 4,
}  # fmt: skip
_GEMMA = {"head_dim": 32, "sliding_window": 5, "query_pre_attn_scalar": 20}
_GEMMA4 = {
    "head_dim": 32, "global_head_dim": 64, "sliding_window": 5, "vocab_size_per_layer_input": 320,
    "final_logit_softcapping": 3.0, "layer_types": ["sliding_attention", "full_attention"] * 2,
}  # fmt: skip


def _rope(kind, **more):
    return {"rope_type": kind, "rope_theta": 500.0, **more}


_YARN = _rope("yarn", factor=4.0, original_max_position_embeddings=256)
_FACTORS = {"short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [1.5, 2.0, 3.0, 4.0]}
FAMILIES = {
    "llama, linear": ("llama", {"rope_parameters": _rope("linear", factor=2.0)}),
    "mistral": ("mistral", {"sliding_window": 7}),
    "qwen2, windows": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 2},
    ),
    "qwen3, yarn": ("qwen3", {"head_dim": 32, "rope_parameters": _YARN}),
    "qwen3_moe": ("qwen3_moe", _EXPERTS | {"norm_topk_prob": True}),
    "qwen3_moe, unnormalised": ("qwen3_moe", _EXPERTS | {"mlp_only_layers": [1]}),
    "phi3": ("phi3", {"sliding_window": 9}),
    "phi3, longrope": (
        "phi3",
        {
            "original_max_position_embeddings": 16,
            "rope_parameters": _rope("longrope", partial_rotary_factor=0.5, **_FACTORS),
        },
    ),
    "smollm3": ("smollm3", {}),
    "gemma2": ("gemma2", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": (
        "gemma3_text",
        _GEMMA
        | {
            "num_hidden_layers": 12,
            "rope_parameters": {
                "sliding_attention": _rope("default", rope_theta=50.0),
                "full_attention": _rope("linear", factor=8.0),
            },
        },
    ),
    "gemma4, shared": (
        "gemma4_text",
        _GEMMA4
        | {
            "hidden_size_per_layer_input": 32,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
        },
    ),
    "gemma4, experts": (
        "gemma4_text",
        _GEMMA4
        | {
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        }
        | {
            "enable_moe_block": True,
            "num_experts": 5,
            "top_k_experts": 2,
            "moe_intermediate_size": 64,
        },
    ),
    "lfm2": ("lfm2", {"full_attn_idxs": [2], "block_multiple_of": 32}),
    "gpt_oss": (
        "gpt_oss",
        {
            "head_dim": 32,
            "sliding_window": 5,
            "num_local_experts": 5,
            "num_experts_per_tok": 2,
            "rope_parameters": _YARN | {"truncate": False},
        },
    ),
    "qwen3_5": ("qwen3_5_text", _DELTA),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        _DELTA | _EXPERTS | {"shared_expert_intermediate_size": 32},
    ),
}
IDS = np.random.default_rng(0).integers(3, 320, 420)
"""More than a sliding cache has room for."""
PROMPT = 20


def saved(name, folder, **changes):
    """Save the model there, and give it."""
    family, settings = FAMILIES[name]
    config = transformers.AutoConfig.for_model(family, **(SHAPES | settings | changes))
    model = randomised(transformers.AutoModelForCausalLM, config)
    model.save_pretrained(folder)
    return model


def randomised(kind, config):
    """Its gains and biases too are unlike each other."""
    torch.manual_seed(0)
    model = kind.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    scalars = (x for key, x in model.named_buffers() if key.endswith("layer_scalar"))
    for weight in (*model.parameters(), *scalars):
        weight.add_(torch.randn_like(weight) / 10)
    return model


def logits(model, ids=IDS):
    return model(torch.as_tensor(ids)[None]).logits[0].numpy()


def opened(source, weights="f32"):
    return mountain_goat.compile(f"""
        precision f32
        import decoder
        let model = decoder.open("{source}", "{weights}")
        let positions = model.positions
        def empty() = decoder.new_cache(model, {len(IDS)}, "f32")
        def whole(ids) = decoder.logits(model, decoder.read(model, empty(), ids, 0)[0])
        def step(var cache, ids: int[?], start) = decoder.step(model, var cache, ids, start)""")


def stepwise(module, ids=IDS, first=3):
    """The logits from the end of a prompt on, with the rest read a token at a time."""
    cache, cuts = module.empty.keep(), [0, *range(first, len(ids) + 1)]
    return np.array([module.step(cache, ids[a:b], a) for a, b in pairwise(cuts)])


def assert_agree(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
