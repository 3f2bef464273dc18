"""Each family after llama.cpp's converter, against transformers.

python -m tests.models.check_converted FOLDER_OF_ITS_SOURCE
"""

import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.models.families import FAMILIES, IDS, opened, saved, stepwise

# The converter cannot take these, and it leaves the other settings out of its files.
PASSED_OVER = ("qwen3_moe, unnormalised", "qwen3_5", "qwen3_5_moe")
CHANGES = {
    "mistral": {"sliding_window": None},
    "qwen2, windows": {"use_sliding_window": False},
    "gemma2": {"query_pre_attn_scalar": 32},
    "gemma3": {"query_pre_attn_scalar": 32},
}


def converted(folder):
    """The tiny models have no tokenizer, and need none."""
    conversion, gguf = map(import_module, ("conversion", "gguf"))
    vocabulary = {"model": {"vocab": list(range(320))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    settings = conversion.ModelBase.load_hparams(folder, False)
    base = conversion.get_model_class(settings["architectures"][0])

    class Wordless(base):
        model_arch = base.model_arch

        def set_vocab(self):
            pass

    path = folder / "model.gguf"
    Wordless(folder, gguf.LlamaFileType.ALL_F32, path).write()
    return path


def error_of(name):
    with tempfile.TemporaryDirectory() as folder:
        expected = saved(name, folder, **CHANGES.get(name, {}))
        module = opened(converted(Path(folder)))
        return max(
            abs(module.whole(IDS) - expected).max(), abs(stepwise(module) - expected[2:]).max()
        )


if __name__ == "__main__":
    sys.path[:0] = [f"{sys.argv[1]}/gguf-py", sys.argv[1]]
    errors = {name: error_of(name) for name in sys.argv[2:] or FAMILIES if name not in PASSED_OVER}
    print(*(f"{name}: off by {error:.1e}" for name, error in errors.items()), sep="\n")
    sys.exit(not max(errors.values()) < 1e-4)
