"""Fetch a GPT-2, and print where it is and how many bytes its weights take. Argument: NAME"""

import json
import math
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors import safe_open


def main() -> None:
    folder = str(Path(hf_hub_download(sys.argv[1], "config.json")).parent)
    path = hf_hub_download(sys.argv[1], "model.safetensors")
    with safe_open(path, "numpy") as file:
        names = file.keys()
        # The file also holds each layer's causal mask, which is no weight.
        shapes = [file.get_slice(n).get_shape() for n in names if not n.endswith(".attn.bias")]
    print(json.dumps({"folder": folder, "weights": path, "bytes": 4 * sum(map(math.prod, shapes))}))


if __name__ == "__main__":
    main()
