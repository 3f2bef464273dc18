"""`mgc export`, against transformers with the update added into its weights."""

import errno
import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from mountain_goat.exporting.tensors import Output
from tests.models.adapters import SHORT
from tests.models.families import FAMILIES, SHAPES, assert_agree, logits, opened, randomised, saved
from tests.models.test_adapters import tune
from tests.models.tiny_models import LLAMA, QWEN
from tests.shipping.shipped import mgc, succeed

UNHEEDED = {
    "mistral": ("sliding_window", {"sliding_window": None}),
    "phi3": ("sliding_window", {"sliding_window": None}),
    "qwen2, windows": ("sliding_window", {"use_sliding_window": False}),
    "qwen3_moe, unnormalised": ("norm_topk_prob", None),
    "gemma2": ("query_pre_attn_scalar", {"query_pre_attn_scalar": 32}),
    "gemma3": ("query_pre_attn_scalar", {"query_pre_attn_scalar": 32}),
    "qwen3_5": ("linear_value_head_dim", {"linear_value_head_dim": 32}),
    "qwen3_5_moe": ("linear_value_head_dim", {"linear_value_head_dim": 32}),
}
"""The setting that llama.cpp would ignore, and how to do without it."""


def export(*words):
    """Gives the KL divergence."""
    return float(re.search(rb"read: (\S+),", succeed(mgc("export", *words, "--threads", 1)))[1])


def refusal(*words):
    before = sorted(Path().rglob("*"))
    outcome = mgc("export", *words)
    assert outcome.status in (1, 2, 3), outcome
    assert sorted(Path().rglob("*")) == before
    return outcome.errors


def folder(name, **changes):
    model = saved(name, "base", **changes)
    QWEN.write_text_files(Path("base"))
    return model


def llama(scale=1):
    """With an adapter on the first and last of its projections, and that model in transformers."""
    model = transformers.AutoModelForCausalLM.from_pretrained(LLAMA.write_folder(Path("base")))
    chosen = lambda name: (4, scale) if name.endswith(("q_proj", "down_proj")) else None  # noqa: E731
    tune(model.requires_grad_(False), Path("tuned"), chosen, lora_alpha=4 * scale)
    return model


def contents(path):
    reader = gguf.GGUFReader(path)
    keys = {key: (x.types, x.contents()) for key, x in reader.fields.items()}
    return keys, {x.name: x for x in reader.tensors}


def test_a_gguf_is_what_another_writer_makes():
    merged = {name: x.numpy() for name, x in llama().state_dict().items()}
    replace(LLAMA, weights=merged).write_gguf("expected.gguf")
    assert export("model=base", "adapter=tuned", "out=ours.gguf") < 1e-6
    (keys, tensors), (expected_keys, expected) = contents("ours.gguf"), contents("expected.gguf")
    for key in expected_keys.keys() - {"GGUF.kv_count"}:
        if "_token_id" not in key:
            assert keys[key] == expected_keys[key], key
    assert [keys[f"tokenizer.ggml.{x}_token_id"][1] for x in ("eos", "eot", "eom")] == [2, 0, 5]
    assert tensors.keys() == expected.keys()
    for name, x in tensors.items():
        np.testing.assert_allclose(x.data, expected[name].data, rtol=1e-5, atol=1e-6)


@pytest.mark.thinned
@pytest.mark.parametrize("name", [x for x in FAMILIES if UNHEEDED.get(x, (0, 1))[1]])
def test_each_family_as_a_gguf(name):
    model = folder(name, **UNHEEDED.get(name, (0, {}))[1])
    tune(model, Path("tuned"))
    assert export("model=base", "adapter=tuned", "out=ours.gguf") < 1e-6
    assert_agree(opened("ours.gguf").whole(SHORT), logits(model, SHORT))


@pytest.mark.thinned
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_as_a_folder(name):
    model = folder(name)
    tune(model, Path("tuned"))
    assert export("model=base", "adapter=tuned", "out=merged") < 1e-6
    found = transformers.AutoModelForCausalLM.from_pretrained("merged", attn_implementation="eager")
    assert_agree(logits(found.requires_grad_(False), SHORT), logits(model, SHORT))


@pytest.mark.thinned
@pytest.mark.parametrize("name", UNHEEDED)
def test_what_llama_cpp_would_ignore_is_refused(name):
    folder(name, **({"mlp_only_layers": []} if "unnormalised" in name else {}))
    assert f"would not heed its {UNHEEDED[name][0]}" in refusal("model=base", "out=ours.gguf")


@pytest.mark.thinned
def test_a_model_that_also_sees_pictures():
    text = SHAPES | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 5}
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    model = randomised(transformers.AutoModelForCausalLM, config).bfloat16()
    model.save_pretrained("base")
    QWEN.write_text_files(Path("base"))
    chosen = lambda name: (4, 1.5) if "language_model" in name else None  # noqa: E731
    tune(model.float(), Path("tuned"), chosen)
    assert export("model=base", "adapter=tuned", "out=ours.gguf") < 1e-6
    export("model=base", "adapter=tuned", "out=merged")
    found = transformers.AutoModelForCausalLM.from_pretrained("merged")
    torch.testing.assert_close(found.state_dict(), model.state_dict(), rtol=0, atol=1e-6)


@pytest.mark.thinned
def test_a_small_update_to_bf16_is_kept_or_refused():
    model = folder("smollm3").bfloat16()
    model.save_pretrained("base")
    tune(model.float(), Path("tuned"), lambda name: (4, 1e-3), lora_alpha=4e-3)
    errors = refusal("model=base", "adapter=tuned", "weights=stored", "out=merged")
    assert re.search(r"leaves only \d\d?%.*use weights=exact, or keep=0", errors, re.DOTALL)
    export("model=base", "adapter=tuned", "out=merged")
    found = transformers.AutoModelForCausalLM.from_pretrained("merged")
    torch.testing.assert_close(found.state_dict(), model.state_dict(), rtol=0, atol=1e-7)
    assert transformers.AutoTokenizer.from_pretrained("merged").chat_template == QWEN.template
    export("model=base", "adapter=tuned", "weights=stored", "keep=0", "out=rounded")
    assert transformers.AutoModelForCausalLM.from_pretrained("rounded").dtype == torch.bfloat16


@pytest.mark.thinned
def test_a_quantised_gguf_keeps_its_header_and_other_tensors():
    llama(scale=0.2)
    export("model=base", "weights=q4_0", "out=base.gguf")
    given = "model=base.gguf", "adapter=tuned", "out=ours.gguf"
    assert "use weights=q8_0, or keep=0" in refusal(*given, "weights=q4_0")
    export(*given)
    (keys, tensors), (old_keys, old) = contents("ours.gguf"), contents("base.gguf")
    assert keys == old_keys
    for name, x in tensors.items():
        is_adapted = "attn_q" in name or "ffn_down" in name
        assert (x.data.tobytes() != old[name].data.tobytes()) == is_adapted, name


@pytest.mark.thinned
def test_the_divergence_is_that_of_the_rounded_weights():
    model = llama()
    Path("text.txt").write_text(text := "Why does the goat climb the steep mountain?")
    found = export("model=base", "adapter=tuned", "weights=bf16", "text=text.txt", "out=merged")
    rounded = transformers.AutoModelForCausalLM.from_pretrained("merged").float()
    ids = torch.tensor([LLAMA.ids(text)])
    p, q = (x(ids).logits[0].double().log_softmax(-1) for x in (model, rounded))
    assert found == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=0.06)


@pytest.mark.thinned
def test_a_tokenizer_that_llama_cpp_lacks_is_refused():
    path = LLAMA.write_folder(Path("base")) / "tokenizer.json"
    path.write_text(path.read_text().replace("{1,3}", "{1,2}"))
    assert "like no tokenizer.ggml.pre" in refusal("model=base", "out=ours.gguf")


@pytest.mark.thinned
def test_an_adapter_is_refused_as_in_chat():
    llama()
    path = Path("tuned/adapter_config.json")
    path.write_text(json.dumps((config := json.loads(path.read_text())) | {"use_dora": True}))
    assert "use_dora" in refusal("model=base", "adapter=tuned", "out=ours.gguf")
    path.write_text(json.dumps(config))
    halves = load_file("tuned/adapter_model.safetensors")
    save_file({x: y * np.nan for x, y in halves.items()}, "tuned/adapter_model.safetensors")
    assert "not finite" in refusal("model=base", "adapter=tuned", "out=ours.gguf")


@pytest.mark.thinned
@pytest.mark.parametrize("out", ["ours.gguf", "merged"])
def test_a_full_disk_or_a_kill_leaves_nothing(out, monkeypatch):
    LLAMA.write_folder(Path("base"))

    def pieces(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Output, "pieces", pieces)
        assert "no space left" in refusal("model=base", f"out={out}")
    start = "import os; from mountain_goat.cli.main import main;"
    kill = "from mountain_goat.exporting.tensors import Output as O;"
    kill += "O.pieces = lambda _: os.kill(os.getpid(), 9);"
    words = "export", "model=base", f"out={out}"
    killed = subprocess.run([sys.executable, "-c", f"{start}{kill}main()", *words])
    assert killed.returncode == -signal.SIGKILL and not Path(out).exists()
    subprocess.run([sys.executable, "-c", f"{start}main()", *words], check=True)
    assert {x.name for x in Path().iterdir()} == {"base", out}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("model=base", "needs model=, and out="),
        ("model=base out=new wieghts=f16", "did you mean 'weights'"),
        ("model=base out=new weights=q8_0", "let out end in .gguf"),
        ("model=base out=new.gguf weights=q4_k", "one of exact, stored, f32"),
        ("model=base out=new.gguf keep=most", "keep must be a share"),
        ("model=base out=new.gguf text=absent.txt", "absent.txt"),
        ("model=base out=new.safetensors", "a local .gguf or folder"),
        ("model=base out=base", "must be a new folder"),
        ("model=base.gguf out=new", "only to a .gguf"),
        ("model=base.gguf out=./base.gguf", "would replace base.gguf"),
    ],
)
def test_bad_settings(words, complaint):
    shutil.copy(LLAMA.write_folder(Path("base")) / "config.json", "base.gguf")
    assert complaint in refusal(*words.split())
