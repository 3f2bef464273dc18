"""Published models other than chat's: sentences, speech, a picture, and fine-tuning."""

import subprocess
import wave
from pathlib import Path

import numpy as np
from measuring import OURS, Bench, Command, script
from tables import Result, duration

ONNX = "ONNX Runtime"
WHISPER, SMOL = "openai/whisper-tiny", "HuggingFaceTB/SmolLM2-135M-Instruct"
SPEECH = (
    "Mountain goats live high above the trees, where few other animals can follow them. "
    "They climb steep cliffs to find salt, and in the winter they come down to the forest."
)


def _beyond_starting(bench: Bench, full: Command, empty: Command) -> float:
    """The peers time themselves, once they have loaded their models."""
    bench.run(empty)
    start, whole = (min(bench.run(x).seconds for _ in range(3)) for x in (empty, full))
    return whole - start


def embed(bench: Bench) -> Result:
    speeches = [" ".join(x.split()) for x in bench.text.read_text().split("\n\n")[:1000]]
    (bench.folder / "all.txt").write_text("\n".join(speeches))
    (bench.folder / "one.txt").write_text("One")
    header = ["", "Time", "Largest error"]
    result = Result("all-MiniLM-L6-v2 on 1,000 paragraphs, against its f32 vectors", header)
    for weights, name, wanted in (("f32", "model", 1.4), ("q8_0", "model_quantized", 1)):
        [peer] = bench.run(script("inference", "embed", bench.threads, name, "all.txt", name)).lines
        runs = (bench.mgc("-membed", weights=weights, file=x) for x in ("all.txt", "one.txt"))
        seconds = _beyond_starting(bench, *runs)
        exact, theirs, ours = (
            np.load(bench.folder / f"{x}.npy") for x in ("model", name, "vectors")
        )
        errors = [abs(vectors - exact).max() for vectors in (ours, theirs)]
        result.rows.append([f"{OURS}, {weights}", duration(seconds), f"{errors[0]:.1e}"])
        result.rows.append([f"{ONNX}, {name}", duration(peer["seconds"]), f"{errors[1]:.1e}"])
        result.at_least(f"{weights}: speed against {ONNX}", peer["seconds"] / seconds, wanted)
        result.at_most(f"{weights}: error", errors[0], round(errors[1], 4) or 1e-4, unit="")
    return result


def _call(bench: Bench, job: str, title: str, wanted: float) -> Result:
    [(ours, theirs)] = bench.run(script("inference", job, bench.threads)).lines
    result = Result(title, ["", "Time"], [[OURS, duration(ours)], [ONNX, duration(theirs)]])
    result.at_least(f"Speed against {ONNX}", theirs / ours, wanted)
    return result


def sentence(bench: Bench) -> Result:
    return _call(bench, "sentence", "all-MiniLM-L6-v2 on 12 tokens, from Python", 1.3)


def resnet(bench: Bench) -> Result:
    return _call(bench, "resnet", "ResNet-18 on one picture, from Python", 1.1)


def transcribe(bench: Bench) -> Result:
    """It needs espeak-ng. A silent recording is passed over, which leaves the start-up."""
    subprocess.run(["espeak-ng", "-s", "140", "-w", bench.folder / "a.wav", SPEECH], check=True)
    _write_silence(bench.folder / "silence.wav")
    [peer] = bench.run(script("inference", "whisper", bench.threads, WHISPER, "a.wav")).lines
    result = Result(f"{WHISPER} on two sentences, greedy", ["", OURS, "faster-whisper"])
    for weights, precision in (("f32", "float32"), ("q8_0", "int8")):
        settings = {"model": WHISPER, "weights": weights, "language": "en"}
        runs = (bench.mgc("-mtranscribe", **settings, file=x) for x in ("a.wav", "silence.wav"))
        seconds = _beyond_starting(bench, *runs)
        result.rows.append(
            [f"{weights}, {precision}", duration(seconds), duration(peer[precision])]
        )
        result.at_least(f"{weights}: speed against faster-whisper", peer[precision] / seconds, 1.3)
    return result


def _write_silence(path: Path) -> None:
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(2))
