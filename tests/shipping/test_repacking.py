"""`--embed` carries only the tensors that a program reads, narrowed if it uses them only so."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.shipping.shipped import build, mgc, needs, start, succeed
from tests.shipping.test_libraries import compile_and_run

ROWS, WIDTH = 200, 256
MOVES = """
let q, k = split(w.joint, 2, 0)
let small = (narrow(q, "q8_0"), narrow(transpose(reshape(k, 256, 200)), "q4_0"),
             narrow(stack((w.a, w.b)), "q8_0")[1], narrow(w.c, "bf16"), narrow(w.d, "f16"))
print (x @ w.gain for x in small)
"""
BYTES_EACH = 34 / 32 * 3 + 18 / 32 + 2 + 2


def weights(seed=0):
    normal = np.random.default_rng(seed).standard_normal
    shapes = dict.fromkeys(("a", "b", "c", "d", "unread"), (ROWS, WIDTH))
    shapes |= {"joint": (2 * ROWS, WIDTH), "gain": (WIDTH, 1)}
    return {name: normal(shape, np.float32) for name, shape in shapes.items()}


def ran(*settings):
    return succeed(mgc("run", "program.mg", "--format", "json", *settings))


def built_and_its_data(source):
    """The program, and roughly how many bytes it has embedded: those of the last file's tensors."""
    Path("program.mg").write_text(source)
    program = build(Path("program.mg"), "--embed")
    content = program.read_bytes()
    at = content.rindex(
        b'{"', 0, content.index(b':{"dtype":"', content.index(b'"data_offsets":[0,') - 60)
    )
    header = json.JSONDecoder().raw_decode(content[at:].decode("latin-1"))[0]
    return program, max(entry["data_offsets"][1] for entry in header.values())


def write_shards(tensors):
    places = {name: f"{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({n: x for n, x in tensors.items() if places[n] == shard}, f"data/{shard}")
    Path("data/w.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def write_gguf(tensors):
    import gguf

    writer = gguf.GGUFWriter("data/w.gguf", "none")
    for name, x in tensors.items():
        kind = gguf.GGMLQuantizationType["F32" if name == "gain" else "Q5_0"]
        writer.add_tensor(name, gguf.quantize(x, kind), raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()


WRITERS = {
    "safetensors.index.json": write_shards,
    "gguf": write_gguf,
    "npz": lambda tensors: np.savez(
        "data/w.npz", **{n: x.astype(">f8", order="F") * 1.1 for n, x in tensors.items()}
    ),
}


@pytest.mark.thinned(3)
@pytest.mark.parametrize("suffix", WRITERS)
def test_what_is_only_used_narrow_is_embedded_narrow(suffix):
    os.mkdir("data")
    WRITERS[suffix](weights())
    precision, gain = ("f64", 8) if suffix == "npz" else ("f32", 4)
    source = f'precision {precision}\nlet w = load("data/w.{suffix}"){MOVES}'
    program, size = built_and_its_data(source)
    assert size == ROWS * WIDTH * BYTES_EACH + WIDTH * gain
    expected = ran()
    shutil.rmtree("data")
    assert succeed(start(program, "--format", "json")) == expected


def test_a_param_still_leads_to_another_file():
    save_file(weights(), "w.safetensors")
    save_file(weights(1), "other.safetensors")
    source = f'precision f32\nparam file = "w.safetensors"\nlet w = load(file){MOVES}'
    program, size = built_and_its_data(source)
    assert size == ROWS * WIDTH * BYTES_EACH + WIDTH * 4
    own, other = ran(), ran("file=other.safetensors")
    os.remove("w.safetensors")
    assert succeed(start(program, "--format", "json")) == own != other
    assert succeed(start(program, "--format", "json", "file=other.safetensors")) == other
    os.rename("other.safetensors", "w.safetensors")
    assert succeed(start(program, "--format", "json", "file=w.safetensors")) == other


def test_what_is_also_used_wide_is_embedded_once():
    save_file(weights(), "w.safetensors")
    source = """let w = load("w.safetensors")
print (sum(narrow(w.a, "q4_0")), w.a[0, 0], exists("w.safetensors"))"""
    program, size = built_and_its_data(source)
    expected = ran()
    os.remove("w.safetensors")
    assert (size, succeed(start(program, "--format", "json"))) == (ROWS * WIDTH * 4, expected)


@pytest.mark.thinned
def test_a_path_that_is_computed_finds_the_whole_file():
    save_file(weights(), "w0.safetensors")
    program, _ = built_and_its_data(
        'print sum(narrow(load("w0.safetensors").a, "q8_0"))\nparam n = 0\n'
        'var w = (b = zeros(200, 256))\nw = load("w{n}.safetensors")\nprint sum(w.b)'
    )
    expected = ran()
    os.remove("w0.safetensors")
    assert succeed(start(program, "--format", "json")) == expected


def test_a_library():
    save_file(weights(), "w.safetensors")
    source = 'let w = narrow(load("w.safetensors").joint, "q4_0")\ndef at(i: int) = w[i, 7]\n'
    Path("program.mg").write_text(source + "print at(9)")
    succeed(mgc("lib", "program.mg", "--embed"))
    Path("use.c").write_text(f"""#include "program.h"
        int main(void) {{
            double x = 0;
            mg_program_context *context = mg_program_create();
            return mg_program_at(context, 9, &x, NULL, 0) != MG_OK || x != {float(ran())};
        }}\n""")
    os.remove("w.safetensors")
    compile_and_run("cc", "c99", Path("use.c"), ".", "program.o")
    assert Path("program.o").stat().st_size < 2 * ROWS * WIDTH * 2


@pytest.mark.thinned
@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_for_another_machine(monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc -Wall -Wextra -Werror -static")
    save_file(weights(), "w.safetensors")
    source = f'precision f32\nlet w = load("w.safetensors"){MOVES}'.replace(" @ w.gain", "[5]")
    program = build(source, "--embed", "--target", "aarch64-linux-gnu")
    expected = ran()
    os.remove("w.safetensors")
    assert succeed(start("qemu-aarch64", program, "--format", "json")) == expected
