"""The vocabularies that llama.cpp tests itself with, against the ids that it has recorded.

python -m tests.models.check_vocabularies FOLDER_OF_ITS_SOURCE [NAME ...]
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unicodedata import normalize

import numpy as np

from tests.shipping.shipped import build, mgc, start, succeed

NAMES = (
    "llama-spm phi-3 gemma-4 llama-bpe qwen2 qwen35 gpt-2 "
    "command-r deepseek-coder falcon mpt refact starcoder"
)
SEPARATOR = "\n__ggml_vocab_test__\n"
PROGRAM = """
let tok = tokenizer("vocabulary.gguf")
let texts = read_bytes("texts")
let ends: int[{count} + 1] = load("ends.npy")
for i in range({count}) {{
  let ids = encode(tok, text(texts[ends[i] : ends[i + 1]]), wrap = false)
  for j in range(len(ids)) {{ write "{{ids[j]}} " }}
  write "@@{{decode(tok, ids)}}@@"
  for j in range(len(ids)) {{ write decode(tok, ids[j]) }}
  write "@@"
}}
"""


def faults(path):
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    recorded = Path(f"{path}.out").read_text().splitlines()
    Path("vocabulary.gguf").symlink_to(path)
    Path("texts").write_bytes("".join(texts).encode())
    np.save("ends.npy", np.cumsum([0, *(len(text.encode()) for text in texts)]))
    built = start(build(PROGRAM.format(count=len(texts))))
    for host, outcome in ("built", built), ("run", mgc("run", "program.mg")):
        fields = succeed(outcome).decode().split("@@")[:-1]
        rows = zip(texts, recorded, fields[::3], fields[1::3], fields[2::3], strict=True)
        for text, expected, ids, whole, streamed in rows:
            if ids.split() != expected.split():
                yield f"{host}: {text!r} gives {ids}and not{expected}"
            if normalize("NFC", whole) != normalize("NFC", text):
                yield f"{host}: {text!r} comes back as {whole!r}"
            if streamed not in (whole, f" {whole}"):
                yield f"{host}: {text!r} is streamed as {streamed!r}"


if __name__ == "__main__":
    models, failed = Path(sys.argv[1], "models").absolute(), False
    for name in sys.argv[2:] or NAMES.split():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            found = list(faults(models / f"ggml-vocab-{name}.gguf"))
        print(f"{name}:", *found or ["the recorded ids, run and built"], sep="\n  ", flush=True)
        failed |= bool(found)
    sys.exit(failed)
