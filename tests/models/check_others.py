"""Do the other ready models agree with transformers and PEFT? Run by `make check-models`.

It needs espeak-ng. Arguments choose among the four.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers

import mountain_goat
from mountain_goat.models import Reranker

MGC = Path(sys.executable).with_name("mgc")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCE_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": 256,
    "intfloat/e5-small-v2": 512,
    "sentence-transformers/all-mpnet-base-v2": 384,
    "ibm-granite/granite-embedding-small-english-r2": 8192,
}
LINES = ["Mountain goats climb.", "", "A café in 東京, 1234 steps up. " * 60, "so " * 20]
SPEECH = (
    "The weather is fine today, and we are going to the market.",
    "My sister would like to buy some bread and a bottle of milk.",
    "After that we will walk along the river until we reach the old bridge.",
    "There is a small house on the other side, with a red door and a garden.",
    "Nobody has lived in it for many years, but the flowers still grow.",
    "In the evening we will take the train back to the city.",
    "Tomorrow morning everyone has to get up early and go to work.",
    "Next summer we hope to spend a whole week in the mountains.",
)
"""No sentence repeats: a repeating transcript is sampled again, and two samplers would differ."""
GERMAN = "Das Wetter ist heute sehr gut, und wir gehen in die Stadt. Meine Schwester hat ein Haus."


def run(program, **settings):
    command = [MGC, "run", "-m", program, *(f"{name}={x}" for name, x in settings.items())]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout


def embed():
    Path("lines.txt").write_text("\n".join(LINES))
    for name, limit in SENTENCE_MODELS.items():
        model, words = (
            kind.from_pretrained(name)
            for kind in (transformers.AutoModel, transformers.AutoTokenizer)
        )
        inputs = words(LINES, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        x = model.float()(**inputs)[0].detach()
        total = (x * inputs.attention_mask[..., None]).sum(1)
        theirs = x[:, 0] if "granite" in name else torch.nn.functional.normalize(total)
        run("embed", model=name)
        error = abs(np.load("vectors.npy") - theirs.numpy()).max()
        yield f"{name}: off by {error:.1e}", error < 1e-4


def rerank():
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "What do goats do?"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    words = transformers.AutoTokenizer.from_pretrained(name)
    inputs = words([query] * len(LINES), LINES, padding=True, truncation=True, return_tensors="pt")
    error = abs(Reranker(name).scores(query, LINES) - model(**inputs).logits[:, 0].detach().numpy())
    yield f"{name}: off by {error.max():.1e}", error.max() < 1e-4


def transcribe():
    resample = mountain_goat.compile("import audio\ndef f(x) = audio.resample(x, 22050, 16000)").f
    for name, said, voice, task in (
        ("openai/whisper-tiny", " ".join(SPEECH[:2]), "en", "transcribe"),
        ("openai/whisper-tiny", " ".join(SPEECH), "en", "transcribe"),
        ("openai/whisper-tiny", GERMAN, "de", "translate"),
        ("openai/whisper-base", " ".join(SPEECH[:2]), "en", "transcribe"),
    ):
        subprocess.run(
            ["espeak-ng", "-v", voice, "-s", "140", "-w", "speech.wav", said], check=True
        )
        samples = resample(soundfile.read("speech.wav")[0])
        processor = transformers.AutoProcessor.from_pretrained(name)
        is_long = len(samples) > 30 * 16000
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        inputs = processor(samples, sampling_rate=16000, return_tensors="pt", **whole)
        inputs.input_features[..., len(samples) // 160 :] = 0  # As OpenAI pads, and we do.
        model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        [segments] = model.generate(
            **inputs, language=voice, task=task, return_timestamps=True, return_segments=True,
            condition_on_prev_tokens=True,
        )["segments"]  # fmt: skip
        theirs = [
            (round(float(x["start"]), 2), round(float(x["end"]), 2), words)
            for x in segments
            if (words := processor.decode(x["tokens"], skip_special_tokens=True))
        ]
        settings = {"model": name, "format": "json"}
        if task == "translate":  # The model is unsure of it, and must not fall back to sampling.
            model.generation_config.logprob_threshold = -100
            for part in model, processor:
                part.save_pretrained("sure")
            settings |= {"model": "sure", "task": task, "language": voice}
        found = json.loads(run("transcribe", **settings))
        ours = [(x["start"], x["end"], x["text"]) for x in found["segments"]]
        yield f"{name}: {ours!r}" + f", not {theirs!r}" * (ours != theirs), ours == theirs


def finetune():
    import peft

    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Baa, goats!"}]
    Path("data.jsonl").write_text(json.dumps({"messages": turns}))
    run("finetune", model=SMOL, steps=2, batch=1, rate=1e-3)
    base, merged = (
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        for name in (SMOL, "finetuned/merged")
    )
    model = peft.PeftModel.from_pretrained(base, "finetuned", is_trainable=True)
    ids = torch.arange(1000, 1020)[None]
    theirs = model(ids, labels=torch.where(ids > 1010, ids, -100))
    theirs.loss.backward()
    error = (merged(ids).logits - theirs.logits).abs().max()
    yield f"the merged model is off the adapted one by {error:.1e}", error < 1e-3

    ours = mountain_goat.compile(
        f'precision f32\nimport llama\nimport lora\nlet network = llama.open("{SMOL}")\n'
        'let adapters = load("finetuned/adapter_model.safetensors").base_model.model.model.layers\n'
        "def f(ids) = value_and_grad(lora.loss)(adapters, network, ids, ids > 1010)"
    )
    total, slopes = ours.f(ids[0])
    yield f"loss {total / 9:.6f} and {theirs.loss:.6f}", abs(total / 9 - theirs.loss.item()) < 1e-4
    errors = []
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            layer, part, linear, side = name.split(".")[4:8]
            slope = slopes[int(layer)][part][linear][side]["weight"] / 9
            errors.append(np.linalg.norm(slope - weight.grad.numpy()) / weight.grad.norm().item())
    yield f"{len(errors)} gradients, off by a share of {max(errors):.1e}", max(errors) < 1e-3


def main(names):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for finding, agrees in (each for name in names for each in globals()[name]()):
            print(f"{'agrees' if agrees else 'DIFFERENT'}: {finding}", flush=True)
            verdicts.append(agrees)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ("embed", "rerank", "transcribe", "finetune")))
