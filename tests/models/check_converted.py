"""Each family after llama.cpp's converter, against transformers.

python -m tests.models.check_converted FOLDER_OF_ITS_SOURCE
"""

import runpy
import sys
import tempfile
from pathlib import Path

from tests.models.families import FAMILIES, answer, check, opened, saved

converted = runpy.run_path(Path(__file__).parents[2] / "benchmarks/published_shapes.py")[
    "converted"
]

# The converter cannot take this one, and it leaves the other settings out of its files.
PASSED_OVER = ("qwen3_moe, unnormalised",)
CHANGES = {
    "mistral": {"sliding_window": None},
    "qwen2, windows": {"use_sliding_window": False},
    "gemma2": {"query_pre_attn_scalar": 32},
    "gemma3": {"query_pre_attn_scalar": 32},
}


def check_family(name, source, folder):
    logits, answered = saved(name, folder, **CHANGES.get(name, {})), answer(folder)
    module = opened(converted(folder, source, "ALL_F32"))
    for way in ("whole", "stepwise"):
        check(module, way, logits, answered)


if __name__ == "__main__":
    for name in sys.argv[2:] or FAMILIES:
        if name not in PASSED_OVER:
            with tempfile.TemporaryDirectory() as folder:
                check_family(name, Path(sys.argv[1]), Path(folder))
            print(f"{name}: agrees", flush=True)
