"""Continue a text with GPT-2. Python only finds the model; generate.mg does the rest."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

PROGRAM = Path(__file__).with_name("generate.mg")
MGC = Path(sys.executable).with_name("mgc")
FILES = ["model.safetensors", "config.json", "tokenizer.json"]


def find_model(name: str) -> Path:
    """A folder as it is, or else the download of the model with this name."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import hf_hub_download

    paths = [Path(hf_hub_download(name, file)) for file in FILES]
    return paths[0].parent


def command_for(folder: Path, **settings: object) -> list[str | Path]:
    config = json.loads((folder / "config.json").read_text())
    settings |= {"weights": folder / "model.safetensors", "heads": config["n_head"]}
    return [MGC, "run", PROGRAM, *(f"{name}={value}" for name, value in settings.items())]


def continuation(folder: Path, tokens: list[int], **settings: float) -> Iterator[int]:
    """The tokens that follow, as they come. `settings` are params of generate.mg."""
    with tempfile.TemporaryDirectory() as scratch:
        prompt = Path(scratch, "prompt.npy")
        np.save(prompt, np.array(tokens, np.int64))
        command = command_for(folder, prompt=prompt, given=len(tokens), **settings)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
            yield from map(int, program.stdout)
    if program.returncode:
        raise SystemExit(program.returncode)  # mgc has said why.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--length", type=int, default=64, help="the most tokens to add")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy")
    parser.add_argument("--top-k", type=int, default=40, help="0 is all")
    parser.add_argument("--seed", type=int, default=0)
    settings = vars(parser.parse_args())
    name = settings.pop("model")
    try:
        folder = find_model(name)
    except ImportError as error:
        parser.exit(2, f"{error}: pip install 'mountain-goat[models]'\n")
    except (OSError, ValueError) as error:
        parser.exit(2, f"{name} is not a folder, and could not be downloaded: {error}\n")
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        parser.exit(2, f"{folder} has no {', '.join(missing)}\n")

    command = command_for(folder, vocabulary=folder / "tokenizer.json", **settings)
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
