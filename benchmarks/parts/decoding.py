"""GPT-2's greedy decoding. Every token reads every weight, so memory sets the limit."""

import numpy as np
from measuring import EXAMPLES, OURS, Bench, Run, require_equal, script
from tables import Result, duration, megabytes

MODEL = "openai-community/gpt2"
PROMPT = [464, 8598, 21660, 19952, 262]
LENGTH = 64


def gpt2(bench: Bench) -> Result:
    [model] = bench.run(script("gpt2_download", MODEL)).lines
    np.save(bench.folder / "prompt.npy", PROMPT)
    settings = {"weights": model["weights"], "given": len(PROMPT), "length": LENGTH, "stop": -1}
    commands = {
        OURS: bench.mgc(EXAMPLES / "gpt2" / "generate.mg", **settings),
        "transformers": script("transformers_decoding", model["folder"], LENGTH, *PROMPT),
    }
    header = ["", "First token, cold", "First token, cached", "Tokens/s", "Peak memory"]
    result = Result(f"{MODEL}, {LENGTH} greedy tokens, f32", header)
    colds = {who: bench.run(commands[who], cold=True) for who in bench.field("transformers")}
    # A shared machine's bandwidth drifts, so it is measured between the runs, and the best counts.
    turns, bandwidth = [], 0
    for _ in range(2 if bench.quick else 5):
        turns.append({who: bench.run(commands[who]) for who in colds})
        probe = bench.run(script("bandwidth", model["bytes"], bench.threads))
        bandwidth = max(bandwidth, *probe.lines)

    tokens, rates, peaks = {}, {}, {}
    for who, cold in colds.items():
        tokens[who] = cold.lines
        require_equal(who, tokens[who], tokens[OURS], 0)
        runs = [turn[who] for turn in turns]
        rates[who] = max(map(_rate, [cold, *runs]))
        peaks[who] = max(run.peak for run in [cold, *runs])
        starts = map(duration, (cold.stamps[0], min(run.stamps[0] for run in runs)))
        result.rows.append([who, *starts, f"{rates[who]:.1f}", megabytes(peaks[who])])

    limit = bandwidth / model["bytes"]
    name = f"Reading the weights at {bandwidth / 1e9:.0f} GB/s"
    result.rows.append([name, "", "", f"{limit:.1f}", megabytes(model["bytes"])])
    if "transformers" in rates:
        ratio = rates[OURS] / rates["transformers"]
        result.at_least("Either: tokens/s, against transformers", ratio, 3)
    result.at_least("Or: share of the memory bandwidth", 100 * rates[OURS] / limit, 70, unit="%")
    result.at_most("Peak memory, against the weights", peaks[OURS] / model["bytes"], 1.4)
    return result


def _rate(run: Run) -> float:
    return len(run.gaps) / sum(run.gaps)
