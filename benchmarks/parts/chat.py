"""Decoders from .gguf files, against llama.cpp on the same files: its speed, and its accuracy."""

import re
import subprocess
from pathlib import Path

import numpy as np
from measuring import HERE, OURS, Bench, BenchmarkError, Command, script
from tables import Result, duration, megabytes

from mountain_goat.files import gguf_metadata

PEER = "llama.cpp"
MAIN_FORMATS = ("Q8_0", "Q4_0", "Q4_K_M")
FORMATS = (*MAIN_FORMATS, "BF16", "Q2_K", "Q3_K_M", "IQ4_NL", "IQ4_XS", "MXFP4_MOE")
PROMPT, LENGTH, SHORT_LENGTH = 512, 256, 64
DEPTH, DEEP_LENGTH = 4096, 32
CHUNKS, CHUNK = 2, 512
QUESTION = "Where do mountain goats live?"
SPARE_MEGABYTES = 150

Rates = dict[str, dict[str, float]]
"""Tokens a second for each contestant, under "prompt" and "generating"."""


def chat(bench: Bench) -> Result:
    header = ["", "", f"Prompt of {PROMPT}", f"Generating {LENGTH}", f"At depth {DEPTH:,}"]
    header += ["First token, cold", "First token, cached", "Peak memory"]
    result = Result("tokens a second", header)
    for path, format in _files(bench):
        size, name, deep = path.stat().st_size, path.stem, {}
        rates, limit = _race(bench, path, format, LENGTH, result)
        if format == "Q8_0" and not bench.quick:  # Filling the cache takes too long.
            deep = _rates(bench, path, 0, DEEP_LENGTH, DEPTH)
        # An answer of one token ends the process, whose whole time is therefore what counts.
        answer = bench.mgc("-mchat", model=path, prompt=QUESTION, length=1)
        cold, cached = bench.run(answer, cold=True), bench.best(answer)

        starts = [duration(cold.seconds), duration(cached.seconds), megabytes(cached.peak)]
        for who, rate in rates.items():
            speeds = [f"{rate['prompt']:,.0f}", f"{rate['generating']:.1f}"]
            speeds.append(f"{deep[who]['generating']:.1f}" if deep else "")
            result.rows.append([name, who, *speeds, *(starts if who == OURS else [""] * 3)])
        result.rows.append(
            [name, "Reading the file", "", f"{limit:.1f}", "", "", "", megabytes(size)]
        )
        if PEER in deep:
            result.at_least(f"{name}: at depth {DEPTH:,}", _lead(deep, "generating"), 1)
        result.at_most(f"{name}: first token, cold", cold.seconds, 4, unit=" s")
        result.at_most(f"{name}: first token, cached", cached.seconds, 0.4, unit=" s")
        spare = (cached.peak - size) / 1e6
        result.at_most(f"{name}: memory beyond the file", spare, SPARE_MEGABYTES, unit=" MB")
    return result


def shapes(bench: Bench) -> Result:
    """For the random models that `published_shapes.py` writes."""
    header = ["", "", f"Prompt of {PROMPT}", f"Generating {SHORT_LENGTH}"]
    result = Result("tokens a second", header)
    for path, format in _files(bench):
        rates, limit = _race(bench, path, format, SHORT_LENGTH, result)
        for who, rate in rates.items():
            speeds = f"{rate['prompt']:,.0f}", f"{rate['generating']:.1f}"
            result.rows.append([path.stem, who, *speeds])
        result.rows.append([path.stem, "Reading the file", "", f"{limit:.1f}"])
    return result


def _race(
    bench: Bench, path: Path, format: str, length: int, result: Result
) -> tuple[Rates, float]:
    """Everyone's rates, and that of only reading as many bytes as the file has, which is no limit
    for a mixture of experts."""
    size, name, rates = path.stat().st_size, path.stem, _rates(bench, path, PROMPT, length, 0)
    probes = (bench.run(script("bandwidth", size, bench.threads)) for _ in range(2))
    limit = max(x for probe in probes for x in probe.lines) / size
    is_main = format in MAIN_FORMATS
    if PEER in rates:
        result.at_least(f"{name}: prompt", _lead(rates, "prompt"), 2 if is_main else 1)
        lead = _lead(rates, "generating")
        result.at_least(f"{name}: {'either ' * is_main}generating", lead, 1.5 if is_main else 1)
    header = gguf_metadata(str(path))
    if is_main and not header.get(f"{header['general.architecture']}.expert_count"):
        share = 100 * rates[OURS]["generating"] / limit
        result.at_least(f"{name}: or share of the memory bandwidth", share, 80, unit="%")
    return rates, limit


def divergence(bench: Bench) -> Result:
    """Each is held against its own f32, which for both is the BF16 file's weights, widened."""
    title = f"mean KL divergence from f32, over the second halves of {CHUNKS} chunks of {CHUNK}"
    result = Result(title, ["", OURS, PEER])
    text = bench.folder / "text.txt"
    text.write_text(bench.text.read_text(errors="replace")[: 20 * CHUNKS * CHUNK])
    flags = ["-f", text, "-c", CHUNK, "--chunks", CHUNKS, "-t", bench.threads]
    for path, format in _files(bench):
        exact = path.with_name(f"{path.stem.removesuffix(format)}BF16.gguf")
        if not exact.exists():
            result.rows.append([path.stem, f"needs {exact.name}", ""])
            continue
        base = bench.folder / f"{exact.stem}.logits"
        perplexity = ["llama-perplexity", *flags, "--kl-divergence-base", base, "-m"]
        if not base.exists():
            wide = bench.folder / "wide.gguf"
            _tool(bench, "llama-quantize", exact, wide, "F32", bench.threads)
            _tool(bench, *perplexity, wide, "-ctk", "f32", "-ctv", "f32", "-fa", "off")
            wide.unlink()
        # The tokens follow a header of 20 bytes.
        ids = np.fromfile(base, np.int32, CHUNKS * CHUNK, offset=20)
        np.save(bench.folder / "chunks.npy", ids.reshape(CHUNKS, CHUNK))
        said = _tool(bench, *perplexity, path, "--kl-divergence")
        theirs = float(re.findall(r"Mean +KLD: +(\S+)", said)[0])
        program = bench.mgc(HERE / "programs" / "divergence.mg", model=path, exact=exact)
        ours = bench.run(program).lines[0]["divergence"]
        result.rows.append([path.stem, f"{ours:.6f}", f"{theirs:.6f}"])
        result.at_most(f"{path.stem}: against {PEER}", ours / max(theirs, 1e-6), 1.2)
    return result


def _files(bench: Bench) -> list[tuple[Path, str]]:
    found = [(path, f) for f in FORMATS for path in bench.models.glob(f"*-{f}.gguf")]
    if not found:
        raise BenchmarkError(f"{bench.models} has no NAME-{{{','.join(FORMATS)}}}.gguf")
    return sorted(found, key=lambda each: each[0].stem.removesuffix(each[1]))


def _rates(bench: Bench, path: Path, prompt: int, length: int, depth: int) -> Rates:
    """Whole processes take turns, since each times itself. Everyone's best round counts."""
    rounds = 1 if bench.quick else 2
    settings = {"depth": depth, "prompt": prompt, "length": length, "rounds": rounds}
    commands: dict[str, Command] = {
        OURS: bench.mgc(HERE / "programs" / "chat.mg", model=path, **settings)
    }
    if not bench.only_ours:
        flags = ["-p", prompt, "-n", length, "-d", depth, "-r", rounds, "-t", bench.threads]
        flags += ["-m", path, "-fa", "on,off", "-o", "jsonl"]
        commands[PEER] = [bench.llama_cpp / "llama-bench", *map(str, flags)]
    rates: Rates = {who: {"prompt": 0, "generating": 0} for who in commands}
    for _ in range(1 if bench.quick or depth else 2):
        for who, command in commands.items():
            for line in bench.run(command).lines:
                if who == PEER:
                    line = {"prompt" if line["n_prompt"] else "generating": max(line["samples_ts"])}
                rates[who] = {what: max(n, line.get(what, 0)) for what, n in rates[who].items()}
    return rates


def _lead(rates: Rates, what: str) -> float:
    return rates[OURS][what] / rates[PEER][what]


def _tool(bench: Bench, name: str, *arguments: object) -> str:
    command = [bench.llama_cpp / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise BenchmarkError(f"{name} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr
