"""Deep models: what their layers add to compiling, one expert of many, and a loop in Python."""

import json
import math
import shutil
from itertools import product

import numpy as np
from huggingface_hub import hf_hub_download
from measuring import Bench, script
from safetensors.numpy import save_file
from tables import Result, duration

from parts.models import SMOL

WIDTH, INNER, HEADS = 64, 128, 4
TALK = [
    {"role": "user", "content": "Where do goats live?"},
    {"role": "assistant", "content": "High."},
]


def layers(bench: Bench) -> Result:
    """The models are thin, so that the time is the compiler's."""
    (bench.folder / "data.jsonl").write_text((json.dumps({"messages": TALK}) + "\n") * 8)
    models = [_random_llama(bench, depth) for depth in (10, 100)]
    result = Result("a cold start, by depth", ["", "10 layers", "100 layers"])
    for program, settings in (("chat", {"prompt": "Hi", "length": 1}), ("finetune", {"steps": 1})):
        seconds = [math.inf] * len(models)
        for _, (index, model) in product(range(4), enumerate(models)):  # They take turns.
            shutil.rmtree(bench.folder / "finetuned", ignore_errors=True)
            run = bench.run(bench.mgc(f"-m{program}", model=model, **settings), cold=True)
            seconds[index] = min(seconds[index], run.seconds)
        result.rows.append([program, *map(duration, seconds)])
        result.at_most(f"{program}, 100 layers against 10", seconds[1] / seconds[0], 1.3)
    # The first report comes just before the first step.
    first = bench.run(bench.mgc("-mfinetune", model=SMOL, steps=1, out="smol"), True).stamps[0]
    result.rows.append(["finetune on SmolLM2-135M, to its first step", duration(first), ""])
    result.at_most(result.rows[-1][0], first, 8, unit=" s")
    return result


def _random_llama(bench: Bench, depth: int) -> str:
    folder = bench.folder / f"llama{depth}"
    folder.mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(SMOL, name), folder)
    config = json.loads((folder / "config.json").read_text())
    config |= {"num_hidden_layers": depth, "hidden_size": WIDTH, "intermediate_size": INNER}
    config |= {"num_attention_heads": HEADS, "num_key_value_heads": HEADS}
    (folder / "config.json").write_text(json.dumps(config))
    layer = {f"self_attn.{x}_proj": (WIDTH, WIDTH) for x in "qkvo"}
    layer |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH)}
    layer |= {"mlp.down_proj": (WIDTH, INNER), "input_layernorm": (WIDTH,)}
    layer |= {"post_attention_layernorm": (WIDTH,)}
    shapes = {f"layers.{i}.{name}": shape for i in range(depth) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (config["vocab_size"], WIDTH), "norm": (WIDTH,)}
    random = np.random.default_rng(0)
    weights = {f"model.{k}.weight": random.standard_normal(x, "f4") / 8 for k, x in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder.name


def experts(bench: Bench) -> Result:
    [seconds] = bench.run(script("keeping", "experts", bench.threads)).lines
    rows = [[name, duration(time)] for name, time in seconds.items()]
    result = Result("a row times one Q8_0 matrix of 1,536 x 576, among 64", ["", "Time"], rows)
    alone = seconds.pop("The matrix alone")
    for name, time in seconds.items():
        result.at_most(f"{name}, against the matrix alone", time / alone, 1.5)
    return result


def few_rows(bench: Bench) -> Result:
    counts, limits = (1, 2, 4, 8, 16), {4: 1.5, 8: 2.2, 16: 4}
    result = Result("rows times a matrix of 3,072 x 1,024, out of cache", ["", *map(str, counts)])
    for format in "q8_0", "q4_0", "bf16":
        [seconds] = bench.run(script("keeping", "few_rows", bench.threads, format)).lines
        for way in "fixed", "varying":
            times = (duration(seconds[f"{way} {n}"]) for n in counts)
            result.rows.append([f"{format}, a {way} count", *times])
        for n, limit in limits.items() if format != "bf16" else ():
            ratio = seconds[f"fixed {n}"] / seconds["fixed 1"]
            result.at_most(f"{format}: {n} rows, against one", ratio, limit)
        worst = max(seconds[f"varying {n}"] / seconds[f"fixed {n}"] for n in counts)
        result.at_most(f"{format}: a varying count, against a fixed one", worst, 1.2)
    return result


def kept(bench: Bench) -> Result:
    [rates] = bench.run(script("keeping", "tokens", bench.threads, SMOL)).lines
    rows = [[name, f"{rate:.1f}"] for name, rate in rates.items()]
    result = Result(
        "generating with SmolLM2-135M in Q8_0", ["The loop is in", "Tokens a second"], rows
    )
    result.at_least("Python, against the language", rates["Python"] / rates["Mountain Goat"], 0.9)
    return result
