"""Damages good files of each format at random. Every reader must give a value or our own error.

python -m tests.files.fuzz SECONDS [FIRST_SEED]

The C readers run in a built program, under the sanitizers. Each file that fails is kept, and
reported on standard output. Standard error has only the libraries' own remarks.
"""

import argparse
import faulthandler
import io
import json
import os
import re
import resource
import shutil
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path
from random import Random

import gguf
import numpy as np
import soundfile
import torch
from PIL import Image

from mountain_goat import files
from mountain_goat.diagnostics import MountainGoatError
from mountain_goat.text import record_files, records, tokenizing
from mountain_goat.torch import archives
from tests.hosts import test_gguf_files, tiny_text
from tests.shipping.shipped import build, start

_SECONDS_A_FILE, _MOST_MIB = 30, 512
_SIZES = 0, 1, 2, 3, 9, 127, 255, 65535, 2**24, 2**31 - 1, 2**31, 2**32, 2**62, 2**63, 2**64 - 1
_WORDS = [
    *(b"%d" % x for x in (*_SIZES, -1, 10**400)),
    *rb'null true 1.5 1e999 NaN [] {} [[]] [0] {"":0} "" "a" "\u0000" "\ud800" "[1]"'.split(),
    *b'" \\ , ; ( ) [ ] { } # \xff \xef\xbb\xbf'.split(),
    *(b"\0", b"\r", b"\n", b"[" * 5000, b"9" * 5000),
]
_VALUE = re.compile(rb'"[^"\n]*"|-?[\d.]+|\w+|\[[^][]*\]|\{[^{}]*\}')
_PROGRAM = """
param kind = ".npy"
param lone = "x.npy"
param tree = "x.safetensors"
param model = "x.gguf"
param sound = "x.wav"
if kind == ".npy" {
  let x: tensor[2, 3] = load(lone)
  print x
}
if kind == ".safetensors" {
  let x: (a: tensor[2, 3], n: int[2]) = load(tree)
  print x
}
if kind == ".gguf" { print load(model) }
if kind == ".wav" { print sum(load(sound).samples) }
"""


def damaged(data, chance):
    """Archives and headers are mostly kept whole, so that the damage gets past their checks."""
    if data.startswith(b"PK") and chance.random() < 0.7:
        with zipfile.ZipFile(io.BytesIO(data)) as old:
            names = old.namelist()
            [chosen] = chance.choices(names, [len(old.read(x)) for x in names])
            with zipfile.ZipFile(made := io.BytesIO(), "w") as new:
                for name in names:
                    content = old.read(name)
                    new.writestr(name, _edited(content, chance) if name == chosen else content)
        return made.getvalue()
    at, width = (8, 2) if data.startswith(b"\x93NUMPY") else (0, 8)
    end = at + width + int.from_bytes(data[at : at + width], "little")
    if end <= len(data) and chance.random() < 0.7:
        header = _edited(data[at + width : end], chance)
        return data[:at] + len(header).to_bytes(width, "little") + header + data[end:]
    return _edited(data, chance)


def _edited(data, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at = chance.randint(0, min(len(data), chance.choice([64, 512, len(data), len(data)])))
        width, order = chance.choice([1, 2, 4, 8]), chance.choice(["little", "little", "big"])
        size = (chance.choice(_SIZES) % 256**width).to_bytes(width, order)
        value = _VALUE.search(data, at) or re.match(b"", data)
        other = _VALUE.search(data, chance.randint(0, len(data))) or value
        on_bytes = [
            (at, at + width, size),
            (at, at + width, size),
            (at, at + 1, chance.randbytes(1)),
            (at, chance.choice([at + width, len(data)]), b""),
            (at, at, chance.choice([*_WORDS, data[at : at + 8 * width]])),
        ]
        on_values = [(*value.span(), chance.choice(_WORDS)), (*value.span(), other[0])]
        first, last, new = chance.choice(on_bytes + on_values * (1 if b"\0" in data else 6))
        data = data[:first] + new + data[last:]
    return data


def _tensors(path):
    entries = files.describe(path)
    files.read_into(path, {name: np.empty(x.shape) for name, x in entries.items()})
    if path.endswith((".gguf", ".safetensors")):
        files.metadata(path)


def _tokenizer(path):
    tokenizer = tokenizing.read_tokenizer(path)
    tokenizer.decode(tokenizer.encode([*tokenizer.split("<s>The goat's café 🐐")]))


def _records(path):
    for line, record in record_files.records(path):
        with record_files.blaming(path, line):
            records.understood(record)


def _built(path):
    Path(path).replace(name := f"x{files.suffix_of(path)}")
    limits = f"max_allocation_size_mb={_MOST_MIB}:detect_leaks=0"
    words = "timeout", _SECONDS_A_FILE // 2, "./program", f"kind={Path(name).suffix}"
    status, _, errors = start(*words, env={"ASAN_OPTIONS": limits})
    Path(name).replace(path)
    if status == 3 and "error: cannot read " in errors:
        raise files.FileError(errors)
    assert status == 0, f"exit status {status}\n{errors[:1500]}"


def _samples():
    """Writes good files, and gives the name of each with a reader of it."""
    x, noise = test_gguf_files.X, np.random.default_rng(0).uniform(-1, 1, (300, 2))
    for name in "a.npy", "a.csv", "a.txt":
        files.write(name, {"": x})
    for name in "a.safetensors", "shard.safetensors", "a.npz":
        files.write(name, {"a": x, "n": np.arange(2)})
    np.save("b.npy", np.asfortranarray(x, ">f2"))
    np.savez_compressed("b.npz", a=x > 1, labels=["goat"])
    Path("b.csv").write_text('Goats\n"";"age";"kg"\n"a";1;"2,5"\n"b";3;4\n')
    shards = {"weight_map": dict.fromkeys("an", "shard.safetensors")}
    Path("a.safetensors.index.json").write_text(json.dumps(shards))
    blocks = np.zeros((2, 34), "u1"), gguf.GGMLQuantizationType.Q8_0
    tensors = {"a": (x.astype("f2"), None), "n": (np.arange(2), None), "q": blocks}
    test_gguf_files.write(tensors, 8, ["a"], "a.gguf")
    test_gguf_files.write(tensors, 32, ["a"] * 300, "b.gguf")
    soundfile.write("a.wav", noise[:8], 8000, "PCM_24", format="WAVEX")
    soundfile.write("b.wav", noise[:8], 8000, "FLOAT")
    for name in "a.flac", "a.ogg", "a.mp3", "a.aiff":
        soundfile.write(name, noise, 8000)
    for name in "a.png", "a.jpg":
        Image.fromarray(x.astype("u1")).save(name)
    found = [(name, _tensors) for name in sorted(os.listdir()) if name[1] == "."]
    found += [(name, _built) for name, _ in found if re.search("(npy|tensors|gguf|wav)$", name)]

    tiny_text.write_gguf("words.gguf")
    tiny_text.byte_pairs().save("pairs.json", pretty=False)
    tiny_text.word_pieces().save("pieces.json", pretty=False)
    found += [(name, _tokenizer) for name in ("words.gguf", "pairs.json", "pieces.json")]

    call = {"name": "go", "arguments": {"up": 1}}
    asked = {"role": "user", "content": [{"type": "text", "text": "Up?"}]}
    turns = [{"from": "human", "value": "Up?"}, {"from": "function_call", "value": call}]
    examples = [
        {"messages": [asked, {"role": "assistant", "tool_calls": [call], "weight": 1}]},
        {"conversations": turns, "system": "Climb.", "tools": [{"name": "go", "parameters": {}}]},
        {"instruction": "Up?", "input": "Now", "output": "Yes"},
    ]
    Path("talk.jsonl").write_text("\n".join(map(json.dumps, examples)))
    Path("talk.csv").write_text('Goats\nprompt,completion\n"Up,\n""now""?",Yes\nDown?,No\n')
    found += [("talk.jsonl", _records), ("talk.csv", _records)]

    net = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
    shapes = ({0: torch.export.Dim.AUTO},)
    torch.export.save(torch.export.export(net, (torch.ones(4, 3),), dynamic_shapes=shapes), "n.pt2")
    return [*found, ("n.pt2", archives.opened)]


@contextmanager
def _limited(read):
    """The sanitizers map terabytes, and have their own limit."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if read is not _built:
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (held + (_MOST_MIB << 20), before[1]))
    faulthandler.dump_traceback_later(_SECONDS_A_FILE, exit=True, file=sys.stdout)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        resource.setrlimit(resource.RLIMIT_DATA, before)


def outcome(read, path):
    """It is "read" or "refused", or else what went wrong."""
    try:
        with _limited(read):
            read(path)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic in Rust is no `Exception`.
        is_ours = isinstance(error, files.FileError | MountainGoatError)
        if is_ours and "not enough memory" not in str(error):
            return "refused"
        return "".join(traceback.format_exception(error, limit=-2))[-2000:]
    return "read"


def fuzz(seconds, first_seed):
    os.environ["CC"] = "cc -fsanitize=address,undefined -fno-sanitize-recover=all"
    samples, counts = _samples(), Counter()
    shutil.copy("a.gguf", "x.gguf")
    build(_PROGRAM)
    for name, read in samples:
        read(name)
    deadline, seed = time.monotonic() + seconds, first_seed
    while time.monotonic() < deadline and counts["failed"] < 50:
        name, read = (chance := Random(seed)).choice(samples)
        path = Path(f"{seed}-{name}")
        path.write_bytes(damaged(Path(name).read_bytes(), chance))
        if (found := outcome(read, str(path))) in ("read", "refused"):
            path.unlink()
        else:
            print(f"{path} fails in {read.__name__}:\n{found}", flush=True)
            found = "failed"
        counts[found] += 1
        seed += 1
    print(f"seeds {first_seed} to {seed - 1}:", ", ".join(f"{n} {x}" for x, n in counts.items()))
    return counts["failed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("first_seed", type=int, nargs="?", default=Random().randrange(10**9))
    arguments = parser.parse_args()
    faulthandler.enable(sys.stdout)
    folder = tempfile.mkdtemp(prefix="fuzz-files-")
    print(f"files that fail will be in {folder}, named by their seeds", flush=True)
    with chdir(folder):
        if fuzz(arguments.seconds, arguments.first_seed):
            return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
