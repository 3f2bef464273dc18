"""Time Mountain Goat against its peers, and print the figures and the targets as Markdown."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from measuring import Bench, BenchmarkError
from parts import decoding, gpu, kernels, long_training, scaling, starting, steps
from tables import Result, hardware, table

PARTS = {
    "book": steps.book,
    "gpt": steps.gpt,
    "gpt-large": steps.gpt_large,
    "gpt-long": steps.gpt_long,
    "mixed": steps.mixed,
    "attention": steps.attention,
    "gpt-odd": steps.gpt_odd,
    "products": kernels.products,
    "rows": kernels.rows,
    "expressions": kernels.expressions,
    "call": kernels.call,
    "unrolled": starting.unrolled,
    "one-line": starting.one_line,
    "depth": starting.depth,
    "scaling": scaling.scaling,
    "gpt2": decoding.gpt2,
    "train": long_training.train,
    "recipes": long_training.recipes,
    "gpu": gpu.steps,
}
_NEED_TEXT = {"train", "recipes"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(PARTS)}")
    parser.add_argument("--only-ours", action="store_true", help="skip the peers")
    parser.add_argument("--quick", action="store_true", help="fewer repeats, no torch.compile")
    parser.add_argument("--threads", type=int, help="default: the CPUs that this process may use")
    parser.add_argument("--text", type=Path, help="the text file for `train` and `recipes`")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose among {', '.join(PARTS)}")
    if arguments.threads is not None and arguments.threads < 1:
        parser.error("--threads must be at least 1")
    if arguments.text and not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    if _NEED_TEXT & set(arguments.names) and not arguments.text:
        parser.error("train and recipes need --text FILE")
    arguments.names = arguments.names or [n for n in PARTS if n not in _NEED_TEXT or arguments.text]
    return arguments


def confine(threads: int | None) -> int:
    """Hold every contestant to the same CPUs. JAX has no other setting for its threads."""
    if not hasattr(os, "sched_setaffinity"):
        return threads or os.cpu_count() or 1
    cpus = sorted(os.sched_getaffinity(0))[:threads]
    os.sched_setaffinity(0, cpus)
    return len(cpus)


def main() -> None:
    arguments = parse_arguments()
    threads = confine(arguments.threads)
    text = arguments.text and arguments.text.resolve()
    print(f"{hardware(threads)}\n", flush=True)
    results: dict[str, Result] = {}
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), threads, arguments.quick, arguments.only_ours, text)
            try:
                result = results[name] = PARTS[name](bench)
            except BenchmarkError as error:
                print(f"{name}: {error}", file=sys.stderr)
                continue
        print(f"### {name}: {result.title}\n\n{table(result.header, result.rows)}", flush=True)
    if rows := [[n, *target.cells()] for n, found in results.items() for target in found.targets]:
        print(f"### Targets\n\n{table(['Part', 'Measure', 'Figure', 'Target', 'Verdict'], rows)}")
    sys.exit(results.keys() != set(arguments.names))


if __name__ == "__main__":
    main()
