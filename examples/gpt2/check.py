"""Check the example against transformers, on the published models."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from generate import continuation, find_model
from tokenizers import Tokenizer
from transformers import GPT2LMHeadModel

import mountain_goat

MODELS = ["openai-community/gpt2", "distilbert/distilgpt2"]
PROMPTS = [
    "The",
    "Mountain goats climb steep cliffs because",
    "def fibonacci(n):\n    if n < 2:",
    "In 1815, at a café in Zürich, two travellers who had never met began to argue about",
]
LENGTH = 64
TOLERANCE = 2e-3


def checks(folder: Path) -> Iterator[tuple[str, bool]]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs = GPT2LMHeadModel.from_pretrained(folder).eval()
    ours = mountain_goat.load(
        Path(__file__).with_name("model.mg"), precision="f32", heads=theirs.config.n_head
    )
    weights = nested(theirs.transformer)
    for prompt in PROMPTS:
        given = tokenizer.encode(prompt).ids
        expected = theirs.generate(
            torch.tensor([given]), max_new_tokens=LENGTH, do_sample=False, eos_token_id=None
        )
        cached = list(continuation(folder, given, length=LENGTH, temperature=0, stop=-1))
        yield f"{prompt!r}: the same {LENGTH} greedy tokens", given + cached == expected[0].tolist()

        # Attention never looks ahead, so one pass gives what decoding without a cache would pick.
        tokens = np.array(given + cached)
        logits = ours.logits(weights, tokens)
        uncached = logits[len(given) - 1 : -1].argmax(axis=-1).tolist()
        yield f"{prompt!r}: cached and uncached agree", cached == uncached

        with torch.no_grad():
            error = np.abs(logits - theirs(torch.tensor(tokens[None])).logits[0].numpy()).max()
        yield f"{prompt!r}: logits within {error:.1e}", error <= TOLERANCE


def nested(module: torch.nn.Module) -> dict | list:
    """A module's parameters as the tree that `load` makes of its file."""
    if isinstance(module, torch.nn.ModuleList):
        return [nested(child) for child in module]
    tree = {name: nested(child) for name, child in module.named_children()}
    tree |= {name: x.detach().numpy() for name, x in module.named_parameters(recurse=False)}
    return {name: branch for name, branch in tree.items() if len(branch)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names or folders")
    failures = 0
    for name in parser.parse_args().models:
        print(name)
        for claim, holds in checks(find_model(name)):
            print(f"  {'ok' if holds else 'FAILED':6} {claim}", flush=True)
            failures += not holds
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
