"""ONNX Runtime and faster-whisper, and our own calls from Python. Arguments: JOB THREADS ..."""

import json
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[2]
MINILM, MINILM_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"
SPIN_SECONDS = 0.2


def session(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def pooled(model, ids, mask):
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    total = np.einsum("btw,bt->bw", model.run(None, inputs)[0], mask.astype(np.float32))
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def embed(threads, name, file, out):
    from tokenizers import Tokenizer

    model = session(hf_hub_download(MINILM_ONNX, f"onnx/{name}.onnx"), threads)
    words = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    words.no_padding()
    words.enable_truncation(256)

    def run(rows):
        ids = [x.ids for x in words.encode_batch(Path(file).read_text().splitlines())]
        order, vectors = np.argsort([-len(x) for x in ids]), np.empty((len(ids), 384), np.float32)
        for batch in np.split(order, range(rows, len(ids), rows)):
            padded = np.array(
                [np.pad(ids[i], (0, len(ids[batch[0]]) - len(ids[i]))) for i in batch]
            )
            vectors[batch] = pooled(model, padded, (padded > 0).astype(np.int64))
        np.save(out, vectors)

    return {"seconds": min(timeit.timeit(partial(run, rows), number=1) for rows in (8, 16))}


def in_turns(ours, theirs, tolerance):
    np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=tolerance)
    best = [np.inf, np.inf]
    for _ in range(8):
        for index, call in enumerate((ours, theirs)):
            time.sleep(SPIN_SECONDS)
            best[index] = min(best[index], np.median(timeit.repeat(call, number=1, repeat=15)))
    return best


def sentence(threads):
    import mountain_goat

    ours = mountain_goat.load(ROOT / "benchmarks/programs/sentence.mg", threads=threads)
    theirs = session(hf_hub_download(MINILM_ONNX, "onnx/model.onnx"), threads)
    ids = np.array([[101, *range(2000, 2010), 102]])
    return in_turns(partial(ours.vector, ids), partial(pooled, theirs, ids, ids * 0 + 1), 1e-4)


def export_resnet(image):
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    w = load_file(hf_hub_download(RESNET, "model.safetensors"))

    def layer(x, conv, norm, stride=1):
        weight = w[f"{conv}.weight"]
        figures = (w[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
        y = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return functional.batch_norm(y, *figures)

    class Network(torch.nn.Module):
        def forward(self, x):
            x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
            for b in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
                stride = 2 if f"{b}.downsample.0.weight" in w else 1
                kept = layer(x, f"{b}.downsample.0", f"{b}.downsample.1", 2) if stride > 1 else x
                y = layer(x, f"{b}.conv1", f"{b}.bn1", stride).relu()
                x = (layer(y, f"{b}.conv2", f"{b}.bn2") + kept).relu()
            return functional.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])

    example = (torch.from_numpy(image),)
    torch.onnx.export(Network().eval(), example, "resnet.onnx", input_names=["x"], dynamo=False)


def resnet(threads):
    import mountain_goat

    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    export_resnet(image)
    ours = mountain_goat.load(ROOT / "examples/resnet.mg", threads=threads)
    theirs = session("resnet.onnx", threads)
    return in_turns(partial(ours.logits, image), lambda: theirs.run(None, {"x": image})[0], 1e-3)


def whisper(threads, model, file):
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    TransformersConverter(model, copy_files=["tokenizer.json"]).convert("converted", force=True)
    found = {}
    for precision in ("float32", "int8"):
        peer = WhisperModel("converted", "cpu", compute_type=precision, cpu_threads=threads)
        greedy = {"beam_size": 1, "best_of": 1, "language": "en"}
        run = partial(peer.transcribe, file, **greedy)
        found[precision] = min(timeit.repeat(lambda run=run: list(run()[0]), number=1, repeat=4))
    return found


if __name__ == "__main__":
    job, threads, *rest = sys.argv[1:]
    print(json.dumps(globals()[job](int(threads), *rest)))
