"""Time Mountain Goat against its peers, and print the figures and the targets as Markdown."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from measuring import Bench, BenchmarkError
from parts import (
    bridge,
    chat,
    decoding,
    finetuning,
    kernels,
    layers,
    long_training,
    models,
    processes,
    scaling,
    serving,
    starting,
    steps,
)
from tables import Result, hardware, table

PARTS = {
    "book": steps.book,
    "gpt": steps.gpt,
    "gpt-large": steps.gpt_large,
    "gpt-long": steps.gpt_long,
    "mixed": steps.mixed,
    "attention": steps.attention,
    "window": steps.window,
    "gpt-odd": steps.gpt_odd,
    "products": kernels.products,
    "rows": kernels.rows,
    "convolutions": kernels.convolutions,
    "expressions": kernels.expressions,
    "functions": kernels.functions,
    "call": kernels.call,
    "unrolled": starting.unrolled,
    "one-line": starting.one_line,
    "depth": starting.depth,
    "layers": layers.layers,
    "experts": layers.experts,
    "kept": layers.kept,
    "gpu-compile": steps.gpu_compile,
    "editor": starting.editor,
    "scaling": scaling.scaling,
    "gpt2": decoding.gpt2,
    "chat": chat.chat,
    "shapes": chat.shapes,
    "serve": serving.serve,
    "few-rows": layers.few_rows,
    "divergence": chat.divergence,
    "embed": models.embed,
    "sentence": models.sentence,
    "transcribe": models.transcribe,
    "resnet": models.resnet,
    "finetune": finetuning.step,
    "finetune-mixed": finetuning.mixed,
    "finetune-epoch": finetuning.epoch,
    "finetune-quantised": finetuning.quantised,
    "torch-compile": bridge.compiled,
    "torch-import": bridge.imported,
    "train": long_training.train,
    "recipes": long_training.recipes,
    "processes": processes.processes,
}
_NEEDS = {
    **dict.fromkeys(("train", "recipes", "embed", "processes"), ("--text",)),
    **dict.fromkeys(("finetune", "finetune-mixed", "finetune-epoch"), ("--text",)),
    "finetune-quantised": ["--text", "--models"],
    **dict.fromkeys(("chat", "shapes", "serve"), ("--models", "--llama-cpp")),
    "divergence": ["--text", "--models", "--llama-cpp"],
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(PARTS)}")
    parser.add_argument("--only-ours", action="store_true", help="skip the peers")
    parser.add_argument("--quick", action="store_true", help="fewer repeats, no torch.compile")
    parser.add_argument("--threads", type=int, help="default: the CPUs that this process may use")
    parser.add_argument("--text", type=_path, help="Tiny Shakespeare, for the parts that need text")
    parser.add_argument(
        "--models", type=_path, metavar="FOLDER", help="has NAME-{BF16,Q8_0,Q4_0,Q4_K_M}.gguf"
    )
    parser.add_argument(
        "--llama-cpp",
        type=_path,
        metavar="FOLDER",
        help="has llama-{bench,batched-bench,server,quantize,perplexity}",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose among {', '.join(PARTS)}")
    if arguments.threads is not None and arguments.threads < 1:
        parser.error("--threads must be at least 1")
    if arguments.text and not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    if arguments.llama_cpp and not (arguments.llama_cpp / "llama-bench").is_file():
        parser.error(f"{arguments.llama_cpp} has no llama-bench")

    def lacks(name: str) -> list[str]:
        is_alone = name in ("chat", "shapes", "serve") and arguments.only_ours
        flags = ["--models"] if is_alone else _NEEDS.get(name, [])
        return [flag for flag in flags if not getattr(arguments, flag[2:].replace("-", "_"))]

    for name in filter(lacks, arguments.names):
        parser.error(f"{name} needs {' and '.join(lacks(name))}")
    arguments.names = arguments.names or [x for x in PARTS if not lacks(x) and x != "shapes"]
    return arguments


def _path(word: str) -> Path:
    return Path(word).resolve()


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
    paths = arguments.text, arguments.models, arguments.llama_cpp
    print(f"{hardware(threads)}\n", flush=True)
    results: dict[str, Result] = {}
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), threads, arguments.quick, arguments.only_ours, *paths)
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
