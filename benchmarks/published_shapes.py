"""Write random models of published shapes as .gguf files, with llama.cpp's converter and quantiser.

A model's speed depends on its shapes and not on its weights, so these need no download.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers

_QWEN3 = {
    "vocab_size": 151936, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28,
    "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 1e6,
    "max_position_embeddings": 40960, "tie_word_embeddings": True,
}  # fmt: skip
SHAPES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "Qwen3-0.6B": ("qwen3", "qwen2", _QWEN3),
    "Gemma-3-1B": ("gemma3_text", "gemma-4", {
        "vocab_size": 262144, "hidden_size": 1152, "intermediate_size": 6912,
        "num_hidden_layers": 26, "num_attention_heads": 4, "num_key_value_heads": 1,
        "head_dim": 256, "sliding_window": 512, "max_position_embeddings": 32768,
    }),
    "Qwen3.5-0.8B": ("qwen3_5_text", "qwen35", {
        "vocab_size": 248320, "hidden_size": 1024, "intermediate_size": 3584,
        "num_hidden_layers": 24, "num_attention_heads": 8, "num_key_value_heads": 2,
        "head_dim": 256, "linear_num_key_heads": 16, "linear_num_value_heads": 16,
        "rope_theta": 1e7, "max_position_embeddings": 262144, "tie_word_embeddings": True,
    }),
    "LFM2-350M": ("lfm2", "gpt-2", {
        "vocab_size": 65536, "hidden_size": 1024, "intermediate_size": 6656,
        "num_hidden_layers": 16, "num_attention_heads": 16, "num_key_value_heads": 8,
        "full_attn_idxs": [2, 5, 8, 10, 12, 14],
    }),
    "Mixture-1B": ("qwen3_moe", "qwen2", _QWEN3 | {
        "num_hidden_layers": 16, "num_experts": 64, "num_experts_per_tok": 8,
        "moe_intermediate_size": 256, "norm_topk_prob": True,
    }),
}  # fmt: skip
"""For each, its `model_type`, the nearest of llama.cpp's vocabularies, and its config."""
FORMATS = ("Q8_0", "Q4_K_M")
MORE_FORMATS = {"Qwen3-0.6B": ("Q2_K", "Q3_K_M", "IQ4_NL", "IQ4_XS"), "Mixture-1B": ("MXFP4_MOE",)}


def _copy_vocabulary(path: Path, writer: Any, size: int) -> None:
    """Rows of the embedding that it has no tokens for get unused ones, as in published files."""
    gguf = import_module("gguf")
    for key, field in gguf.GGUFReader(path).fields.items():
        if key.startswith("tokenizer."):
            value = field.contents()
            if key.endswith(".tokens"):
                value += [f"[PAD{i}]" for i in range(len(value), size)]
            if key.endswith(".token_type"):
                value += [gguf.TokenType.UNUSED] * (size - len(value))
            writer.add_key_value(key, value, *field.types)


def converted(folder: Path, source: Path, format: str, vocabulary: str | None = None) -> Path:
    """Convert a model that has no tokenizer. `source` is the folder of llama.cpp's source."""
    sys.path[:0] = [str(source / "gguf-py"), str(source)]
    conversion, gguf = map(import_module, ("conversion", "gguf"))
    config = conversion.ModelBase.load_hparams(folder, False)
    size = config.get("text_config", config)["vocab_size"]
    # Gemma's converter counts the tokens here.
    tokens = {"model": {"vocab": list(range(size))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokens))
    base = conversion.get_model_class(config["architectures"][0])

    def set_vocab(model: Any) -> None:
        if vocabulary:
            path = source / "models" / f"ggml-vocab-{vocabulary}.gguf"
            _copy_vocabulary(path, model.gguf_writer, size)

    changes = {"model_arch": base.model_arch, "set_vocab": set_vocab}
    changes["no_mtp"] = not config.get("text_config", config).get("mtp_num_hidden_layers")
    path = folder / "model.gguf"
    type(base.__name__, (base,), changes)(folder, gguf.LlamaFileType[format], path).write()
    return path


def write(name: str, source: Path, quantiser: Path, out: Path) -> None:
    family, vocabulary, settings = SHAPES[name]
    config = transformers.AutoConfig.for_model(family, **settings)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
        wide = converted(Path(folder), source, "MOSTLY_BF16", vocabulary)
        for format in (*FORMATS, *MORE_FORMATS.get(name, ())):
            path = out / f"{name}-{format}.gguf"
            subprocess.run([quantiser, wide, path, format], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of llama.cpp's source")
    parser.add_argument("quantiser", type=Path, help="the path of llama-quantize")
    parser.add_argument("out", type=Path, help="the folder to write to")
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=SHAPES)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.only:
        write(name, given.source, given.quantiser, given.out)
