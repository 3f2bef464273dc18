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
    tokens, rates, peaks = {}, {}, {}
    for who in bench.field("transformers"):
        cold = bench.run(commands[who], cold=True)
        tokens[who] = cold.lines
        require_equal(who, tokens[who], tokens[OURS], 0)
        runs = [bench.run(commands[who]) for _ in range(1 if bench.quick else 2)]
        rates[who] = max(map(_rate, [cold, *runs]))
        peaks[who] = max(run.peak for run in [cold, *runs])
        starts = map(duration, (cold.stamps[0], min(run.stamps[0] for run in runs)))
        result.rows.append([who, *starts, f"{rates[who]:.1f}", megabytes(peaks[who])])

    [bandwidth] = bench.run(script("bandwidth", model["bytes"], bench.threads)).lines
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
