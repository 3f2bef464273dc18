"""Greedy decoding with transformers and its key-value cache. Arguments: FOLDER LENGTH TOKEN..."""

import sys

import torch
from transformers import GPT2LMHeadModel


@torch.inference_mode()
def main() -> None:
    model = GPT2LMHeadModel.from_pretrained(sys.argv[1], dtype=torch.float32).eval()
    length, *prompt = map(int, sys.argv[2:])
    tokens, cache = torch.tensor([prompt]), None
    # A bare loop, which spares it the bookkeeping of `generate`.
    for _ in range(length):
        output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = output.logits.argmax(-1), output.past_key_values
        print(tokens.item(), flush=True)


if __name__ == "__main__":
    main()
