"""Sounds, pictures, JSON Lines and writing text."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.shipping.shipped import mgc

SOUND = 'param file = "a.wav"\nlet sound = load(file)\nprint (sound.rate, sound.samples)'
RAMP = np.arange(-64, 64, 16).reshape(4, 2) / 128


def printed(outcome):
    assert outcome.status == 0, outcome.errors
    return json.loads(outcome.output)


@pytest.mark.parametrize(
    ("format", "subtype"),
    [*(("WAV", x) for x in ("PCM_U8", "PCM_16", "PCM_32", "FLOAT", "DOUBLE")), ("WAVEX", "PCM_24")],
)
def test_one_program_takes_any_recording(host, format, subtype):
    soundfile.write("b.wav", RAMP, 48000, subtype, format=format)
    assert printed(host(SOUND, "file=b.wav", "--format", "json")) == [48000, RAMP.tolist()]
    soundfile.write("a.wav", RAMP[:3, 0], 8000, subtype, format=format)
    assert printed(host(SOUND, "--format", "json")) == [8000, RAMP[:3, :1].tolist()]


def recording(extra=b"", claimed=4):
    form = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 1, 100, 200, 2, 16)
    body = b"WAVE" + form + extra + b"data" + struct.pack("<Ihh", claimed, -32768, 16384)
    Path("a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


@pytest.mark.parametrize("options", [{"extra": b"note\3\0\0\0abc\0"}, {"claimed": 0x7FFFF000}])
def test_odd_chunks_and_streamed_sizes(host, options):
    recording(**options)
    assert printed(host(SOUND, "--format", "json")) == [100, [[-1], [0.5]]]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda: recording(claimed=400), "cut short"),
        (lambda: Path("a.wav").write_bytes(b""), "damaged or in another format"),
        (lambda: None, "no such file"),
    ],
)
def test_a_bad_recording_is_named(host, damage, words):
    damage()
    outcome = host(SOUND)
    assert outcome.status == 3
    assert "program.mg:2: error: cannot read 'a.wav': " in outcome.errors
    assert words in outcome.errors


def test_write_file_copies_any_bytes(host):
    Path("from").write_bytes(bytes(range(256)))
    assert host('write_file("new/to", "{1 + 1}" + text(read_bytes("from")))').status == 0
    assert Path("new/to").read_bytes() == b"2" + bytes(range(256))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(text, *words, command="run"):
        Path("p.mg").write_text(text)
        return mgc(command, "p.mg", *words)

    return call


def test_pictures_come_upright_in_three_colours(run):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    turned = Image.Exif()
    turned[0x0112] = 6  # To be shown a quarter turn clockwise.
    Image.fromarray(pixels).save("turned.png", exif=turned)
    Image.fromarray(np.uint16([[65535, 256]])).save("deep.png")
    Image.new("L", (2, 1), 77).save("grey.JPG", "JPEG")
    program = 'param file = ""\nprint load(file)'
    for name, expected in {
        "turned.png": np.rot90(pixels, -1).tolist(),
        "deep.png": [[[255] * 3, [1] * 3]],
        "grey.JPG": [[[77] * 3] * 2],
    }.items():
        assert printed(run(program, f"file={name}", "--format", "json")) == expected
    Path("cut.png").write_bytes(Path("turned.png").read_bytes()[:-25])
    assert "cannot read 'cut.png'" in run(program, "file=cut.png").errors
    assert "cannot read pictures" in run(program, "file=deep.png", command="build").errors


TALK = """
for n, line in enumerate(lines("talk.jsonl")) {
  let origin = "talk.jsonl:{n + 1}"
  for i in range(json_count(line, "said", origin)) { write json_string(line, "said.{i}.t", origin) }
}
"""


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ('{"said": []}', ""),
        ('{"said": [', "it is not JSON: Expecting value, at column 11"),
        ('{"said": [{}]}', "it has no 'said.0.t'"),
        ('{"said": [{"t": 3}]}', "its 'said.0.t' is not a string"),
        ('{"said": "so"}', "its 'said' is not a list"),
    ],
)
def test_json_lines(run, second, complaint):
    Path("talk.jsonl").write_text('{"said": [{"t": "a\\u00e9"}, {"t": "b"}]}\n' + second)
    outcome = run(TALK)
    assert (outcome.output.decode(), outcome.status) == ("aéb", 3 if complaint else 0)
    assert not complaint or f"cannot read 'talk.jsonl:2': {complaint}" in outcome.errors


def test_a_damaged_recording_is_read_or_refused(host):
    random = np.random.default_rng(0)
    soundfile.write("whole.wav", RAMP, 8000, "PCM_24", format="WAVEX")
    for _ in range(150):
        data = np.fromfile("whole.wav", np.uint8)
        data[random.integers(len(data), size=2)] = random.choice([0, 1, 3, 127, 255], 2)
        data[: len(data) - random.choice([0, 0, 7, 60])].tofile("a.wav")
        outcome = host(SOUND)
        assert outcome.status == 0 or "error: cannot read 'a.wav'" in outcome.errors
