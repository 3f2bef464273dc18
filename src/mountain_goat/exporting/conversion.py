"""From transformers' config and tensors to llama.cpp's.

The header says only what llama.cpp heeds. So a setting that it would ignore is missing when the
file is opened again, and the export is refused for that.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import gguf
import numpy as np

from mountain_goat.files.stored import Array
from mountain_goat.text.tokenizing import Json

from .sources import Source
from .tensors import Tensor, computed, stacked

Tensors = dict[str, Tensor]


class Family(NamedTuple):
    architecture: str
    interleaved: bool = False
    """Whether the features that RoPE rotates together become neighbours."""
    gains: str = "(?!)"
    """The tensors that a folder holds less 1."""
    biases: str = "(?!)"
    """The tensors that llama.cpp takes a bias for."""
    has_windows: bool = False


_QWEN35 = Family("qwen35", gains="(?<!ssm_)norm", biases="ssm_dt")
_GEMMA4 = Family("gemma4", has_windows=True)
FAMILIES = {
    "llama": Family("llama", interleaved=True, biases="attn|ffn"),
    "mistral": Family("llama", interleaved=True, biases="attn|ffn"),
    "smollm3": Family("smollm3", interleaved=True, biases="attn_[qkv]"),
    "qwen2": Family("qwen2", biases="attn_[qkv]"),
    "qwen3": Family("qwen3"),
    "qwen3_moe": Family("qwen3moe"),
    "phi3": Family("phi3"),
    "gemma2": Family("gemma2", gains="norm", has_windows=True),
    "gemma3": Family("gemma3", gains="norm", has_windows=True),
    "gemma4": _GEMMA4,
    "gemma4_unified": _GEMMA4,
    "qwen3_5": _QWEN35,
    "qwen3_5_moe": _QWEN35._replace(architecture="qwen35moe"),
    "lfm2": Family("lfm2"),
    "gpt_oss": Family("gpt-oss", biases="attn|ffn", has_windows=True),
}
"""By `model_type`."""

_ROOT = re.compile(r"^(language_model\.model|model\.language_model|language_model|model)\.")
_OF_TEXT = re.compile(r"(layers\.|lm_head|embed_tokens|norm\.|embedding_norm|per_layer_)")
_ODD_NAMES = {
    "router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale",
    "linear_attn.dt_bias": "ssm_dt.bias", "linear_attn.A_log": "ssm_a",
}  # fmt: skip
_JOINED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
           "attn_qkv": ("attn_q", "attn_k", "attn_v")}  # fmt: skip
"""Some .gguf files hold these as one."""


def family_of(name: str) -> Family:
    """By `model_type`, or by a .gguf's architecture."""
    known = {x.architecture: x for x in FAMILIES.values()} | FAMILIES
    return known[name.removesuffix("_text")]


def rootless(name: str) -> str:
    return _ROOT.sub("", name)


def is_of_text(name: str) -> bool:
    """Others serve pictures or sound, or guess further tokens."""
    return bool(_OF_TEXT.match(rootless(name)))


def renamed(source: Source, tensors: Tensors, family: Family, depth: int) -> Tensors:
    """Under llama.cpp's names, and with the experts as it has them."""
    by_name = {name: x for x, name in gguf.MODEL_ARCH_NAMES.items()}
    names, made = gguf.TensorNameMap(by_name[family.architecture], depth), {}
    ours = {rootless(x): y for x, y in tensors.items() if is_of_text(x) and "rotary_emb" not in x}
    for name, tensor in _with_experts(ours, family):
        _, number, rest = name.split(".", 2) if name.startswith("layers.") else ("", "", "")
        stem, _, part = (
            name.rpartition(".") if name.endswith((".weight", ".bias")) else (name, "", "weight")
        )
        found = names.get_name(f"model.{stem}") or names.get_name(stem)
        new = f"blk.{number}.{_ODD_NAMES[rest]}" if rest in _ODD_NAMES else f"{found}.{part}"
        if not (found or rest in _ODD_NAMES) or (
            new.endswith("bias") and not re.search(family.biases, new)
        ):
            source.refuse(f"llama.cpp's {family.architecture} has no place for its {name}")
        made[new] = tensor
    return made


def _with_experts(tensors: Tensors, family: Family) -> Iterator[tuple[str, Tensor]]:
    apart: dict[str, dict[int, Tensor]] = {}
    for name, x in tensors.items():
        if found := re.fullmatch(r"(.*experts)\.(\d+)(\..*)", name):
            apart.setdefault(found[1] + found[3], {})[int(found[2])] = x
            continue
        is_alternating = family.architecture == "gpt-oss" and ".experts." in name
        if is_alternating:
            x, name = x.viewed(lambda y: np.moveaxis(y, -1, 1)), name.replace("_bias", ".bias")
        if "experts.gate_up" not in name or family is _GEMMA4:
            yield name, x
            continue
        half = x.shape[1] // 2
        cuts = np.s_[::2, 1::2] if is_alternating else np.s_[:half, half:]
        for part, cut in zip(("gate", "up"), cuts):
            yield name.replace("gate_up", part), x.viewed(lambda y, cut=cut: y[:, cut])  # type: ignore[misc]
    for name, parts in apart.items():
        yield name, stacked([parts[i] for i in sorted(parts)])


def rearranged(tensors: Tensors, family: Family, header: Json) -> Tensors:
    """With the values and the order of rows that llama.cpp expects. So too for updates."""

    def swapped(count: int, ahead: int, first: int, second: int) -> Array:
        return np.arange(count).reshape(ahead, first, second, -1).swapaxes(1, 2).ravel()

    def changed(name: str, x: Tensor) -> Tensor:
        kind = name.split(".")[2 if name.startswith("blk.") else 0]
        if re.search(family.gains, kind):
            return x.mapped(lambda gain: gain + 1)
        if family.interleaved and kind in ("attn_q", "attn_k"):
            half = header["rope.dimension_count"] // 2
            return x.reordered(swapped(x.shape[0], -(-x.shape[0] // (2 * half)), 2, half))
        if kind == "ssm_a":
            x = x.mapped(lambda logarithm: -np.exp(logarithm))
        if name.endswith(("conv1d.weight", "conv.weight", "ffn_gate_inp_shexp.weight")):
            x = x.viewed(lambda y: y.squeeze(-2))
        if "ssm.group_count" not in header or not re.fullmatch(
            "attn_(qkv|gate)|ssm_(?!norm).*", kind
        ):
            return x
        # The heads of a delta net that share keys are dealt out in turn. Keys come before values.
        keys, heads, axis = (
            header["ssm.group_count"],
            header["ssm.time_step_rank"],
            int(kind == "ssm_out"),
        )
        first = max(x.shape[axis] - header["ssm.inner_size"], 0)
        order = swapped(x.shape[axis] - first, 1, keys, heads // keys)
        return x.reordered(np.concatenate((np.arange(first), first + order)), axis)

    return {name: changed(name, x) for name, x in tensors.items()}


def joined(source: Source, updates: Tensors) -> Tensors:
    """The updates to a .gguf's tensors, where it may hold as one what the adapter has apart."""

    def rows_of(name: str, parts: list[Tensor | None]) -> Array:
        whole = np.zeros(source.tensors[name].shape, np.float32)
        last = len(whole)
        for part in reversed(parts[1:]):  # These are all of one size.
            count = max(x.shape[0] if x else 0 for x in parts[1:])
            whole[last - count : last], last = part.read() if part else 0, last - count
        if parts[0]:
            whole[: parts[0].shape[0]] = parts[0].read()
        return whole

    made = dict(updates)
    for name, x in source.tensors.items():
        if (found := re.fullmatch(r"(blk\.\d+)\.(\w+)\.weight", name)) and found[2] in _JOINED:
            parts = [made.pop(f"{found[1]}.{y}.weight", None) for y in _JOINED[found[2]]]
            if any(parts):
                made[name] = computed(x.shape, lambda name=name, parts=parts: rows_of(name, parts))  # type: ignore[misc]
    return made


def converted(source: Source, settings: Json, ropes: list[Json]) -> tuple[Family, Json, Tensors]:
    """A folder's header, without the architecture before each key, and its tensors."""
    whole = source.json("config.json")
    config, family = whole.get("text_config") or whole, family_of(whole["model_type"])
    name, depth = family.architecture, len(settings["sliding_window"])
    tensors = renamed(source, source.tensors, family, depth)
    header = _sizes(tensors, settings, family)
    rope, divisors = _rope(ropes[0], ropes[1], settings, family)
    header |= rope
    shares, is_local = settings["num_kv_shared_layers"], settings["layer_types"]
    is_tied = config.get("tie_word_embeddings", whole.get("tie_word_embeddings", True))
    faults = {
        "tie_word_embeddings": name == "gemma2" and not is_tied,
        "logit_softcapping": name == "gemma2"
        and not (settings["attn_logit_softcapping"] and settings["final_logit_softcapping"]),
        "linear_value_head_dim": "ssm.inner_size" in header
        and header["ssm.inner_size"] != header["ssm.state_size"] * header["ssm.time_step_rank"],
        "rope_parameters": divisors and name not in ("llama", "phi3", "gemma4"),
        "num_kv_shared_layers": any((shares != (shares < 0).sum() - 1 - is_local)[shares >= 0]),
    }
    refuse_settings(source, [key for key, is_faulty in faults.items() if is_faulty])
    if name == "gemma2":
        tensors.pop("output.weight", None)
    if name == "gpt-oss":
        tensors.setdefault("output.weight", tensors["token_embd.weight"])
    return family, header, rearranged(tensors, family, header) | divisors


def refuse_settings(source: Source, keys: list[str]) -> None:
    if keys:
        help = "give a folder as out"
        if keys == ["sliding_window"]:
            help += ", or lower its max_position_embeddings to the window"
        source.refuse(f"llama.cpp would not heed its {', '.join(keys)}", help)


def _sizes(tensors: Tensors, settings: Json, family: Family) -> Json:
    """Most are read from the tensors' shapes, which the model has been checked against."""
    name, depth = family.architecture, len(settings["sliding_window"])

    def sizes(kind: str, axis: int = 0) -> Array:
        found = (tensors.get(f"blk.{i}.{kind}.weight") for i in range(depth))
        return np.array([x.shape[axis] if x else 0 for x in found])

    def each(values: Array) -> Any:
        return values.tolist() if len(set(values)) > 1 else int(values[0])

    positions, head_dim = int(settings["max_position_embeddings"]), int(settings["head_dim"])
    vocabulary, width = tensors["token_embd.weight"].shape
    head_dims = sizes("attn_q_norm") if name == "gemma4" else np.full(depth, head_dim)
    heads, keys = sizes("attn_output", 1) // head_dims, sizes("attn_k")
    keys = (sizes("attn_qkv") - heads * head_dim) // 2 if name == "phi3" else keys
    shares = settings["num_kv_shared_layers"]
    kv_heads = (keys // head_dims)[np.where(shares < 0, np.arange(depth), shares)]
    inner, experts = sizes("ffn_down", 1), sizes("ffn_down_exps", 2)
    is_delta, window = sizes("ssm_out") > 0, int(settings["sliding_window"].max())
    header = {
        "block_count": depth, "context_length": positions, "embedding_length": width,
        "vocab_size": vocabulary, "feed_forward_length": each(inner if inner.any() else experts),
        "attention.head_count": int(heads.max()),
        "attention.head_count_kv": int(kv_heads.max()) if is_delta.any() else each(kv_heads),
        "attention.key_length": int(head_dims[-1]), "attention.value_length": int(head_dims[-1]),
        "attention.layer_norm_rms_epsilon": float(settings["rms_norm_eps"]),
    }  # fmt: skip
    header |= {
        key: float(settings[key])
        for key in ("attn_logit_softcapping", "final_logit_softcapping")
        if settings[key]
    }
    if family.has_windows or name == "phi3":
        header["attention.sliding_window"] = (window or positions) * family.has_windows
    if experts.any():
        header["expert_count"] = int(sizes("ffn_down_exps").max())
        header["expert_used_count"] = int(settings["num_experts_per_tok"])
        header["expert_feed_forward_length"] = int(experts.max())
    if shared := int(sizes("ffn_down_shexp", 1).max()):
        header["expert_shared_feed_forward_length"] = shared
    if name == "lfm2":
        header["shortconv.l_cache"] = int(sizes("shortconv.conv", -1).max())
    if name.startswith("qwen35"):
        key_dim, values = int(settings["linear_key_head_dim"]), int(sizes("ssm_out", 1).max())
        header |= {
            "ssm.conv_kernel": int(sizes("ssm_conv1d", -1).max()), "ssm.state_size": key_dim,
            "ssm.group_count": int(sizes("attn_qkv").max() - values) // (2 * key_dim),
            "ssm.time_step_rank": int(sizes("ssm_alpha").max()), "ssm.inner_size": values,
            "attention.recurrent_layers": is_delta.tolist(),
            "full_attention_interval": int(is_delta.argmin()) + 1,
        }  # fmt: skip
    if name == "gemma4":
        local = int(head_dims[settings["layer_types"].argmax()])
        header |= {
            "attention.key_length_swa": local, "attention.value_length_swa": local,
            "rope.dimension_count_swa": local, "attention.shared_kv_layers": int(sum(shares >= 0)),
            "attention.sliding_window_pattern": (settings["layer_types"] > 0).tolist(),
            "embedding_length_per_layer_input": int(sizes("inp_gate").max()),
        }  # fmt: skip
    return header


def _rope(rope: Json, local: Json, settings: Json, family: Family) -> tuple[Json, Tensors]:
    """Its keys, and the tensors that divide its frequencies."""
    found, way, theta = settings["rope_parameters"], rope["rope_type"], float(rope["rope_theta"])
    count, positions = len(found["frequencies"]), int(settings["max_position_embeddings"])
    original = int(found["short_context"] or rope["original_max_position_embeddings"])
    header: Json = {"freq_base": theta, "dimension_count": 2 * count}
    if way in ("linear", "yarn"):
        factor = float(rope.get("factor") or positions / original)
        header |= {"scaling.type": way, "scaling.factor": factor}
    if way in ("yarn", "longrope"):
        header["scaling.original_context_length"] = original
    if way == "yarn" and family.architecture == "gpt-oss":
        header["scaling.yarn_truncate"] = bool(rope.get("truncate", True))
    if way == "longrope":
        header["scaling.attn_factor"] = float(found["scale"])
    if family.architecture in ("gemma3", "gemma4"):
        header["freq_base_swa"] = float(local["rope_theta"])
    if family.architecture.startswith("qwen35"):
        header["dimension_sections"] = [*map(int, rope.get("mrope_section", (11, 11, 10))), 0][:4]

    def divisors(frequencies: Array) -> Tensor:
        plain = theta ** -(np.arange(count) / count)
        return computed((count,), lambda: plain / np.maximum(frequencies, plain * 1e-30))

    tensors = {}
    if way == "longrope":
        tensors["rope_factors_short.weight"] = divisors(found["frequencies"])
        tensors["rope_factors_long.weight"] = divisors(found["long"])
    elif way in ("llama3", "proportional") or family is _GEMMA4:
        tensors["rope_freqs.weight"] = divisors(found["frequencies"])
    return {f"rope.{key}": value for key, value in header.items()}, tensors
