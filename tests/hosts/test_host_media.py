"""Sounds, pictures, JSON Lines and writing text."""

import json
import struct
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from mountain_goat import files
from tests.shipping.shipped import mgc

SOUND = 'param file = "a.wav"\nlet sound = load(file)\nprint (sound.rate, sound.samples)'
RAMP = np.arange(-64, 64, 16).reshape(4, 2) / 128
TONE = np.sin(np.arange(50_000)[:, None] ** 1.2 * [0.02, 0.03]) / 2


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


def recording(extra=b"", claimed=None, total=None, bits=16, code="h", samples=None):
    width = struct.calcsize(code)
    form = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 1, 100, 100 * width, width, bits)
    data = struct.pack(f"<2{code}", *samples or (-(256**width) // 2, 256**width // 4))
    size = struct.pack("<I", len(data) if claimed is None else claimed)
    body = b"WAVE" + form + extra + b"data" + size + data
    total = len(body) if total is None else total
    Path("a.wav").write_bytes(b"RIFF" + struct.pack("<I", total) + body)


@pytest.mark.parametrize(
    "options",
    [
        {"extra": b"note\3\0\0\0abc\0"},
        {"claimed": 0x7FFFF000},
        {"claimed": 0, "total": 0},
        {"claimed": 0, "total": 36},
        {"bits": 24, "code": "i"},
    ],
)
def test_odd_chunks_streamed_sizes_and_padded_samples(host, options):
    recording(**options)
    assert printed(host(SOUND, "--format", "json")) == [100, [[-1], [0.5]]]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda: recording(claimed=400), "cut short"),
        (lambda: Path("a.wav").write_bytes(b""), "damaged or in another format"),
        (lambda: recording(bits=24, code="i", samples=(0, 2**23 - 1)), "not left-justified"),
        (lambda: None, "no such file"),
    ],
)
def test_a_bad_recording_is_named(host, damage, words):
    damage()
    outcome = host(SOUND)
    assert outcome.status == 3
    assert "program.mg:2: error: cannot read 'a.wav': " in outcome.errors
    assert words in outcome.errors


def test_a_recording_is_read_in_blocks(tmp_path):
    path, samples = str(tmp_path / "a.wav"), np.empty((400_000, 3), np.float32)
    soundfile.write(path, np.resize(TONE, samples.shape), 16000)
    tracemalloc.start()
    files.read_into(path, {"samples": samples})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.nbytes
    np.testing.assert_array_equal(samples, soundfile.read(path)[0])


def test_an_mp3_is_read_whole_or_refused(tmp_path):
    path, samples = tmp_path / "a.wav", np.empty(TONE.shape)
    soundfile.write(path, TONE, 16000, format="MP3", bitrate_mode="CONSTANT", compression_level=0)
    files.read_into(str(path), {"samples": samples})
    np.testing.assert_allclose(samples, soundfile.read(path)[0], atol=1e-6)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(files.FileError, match=r"only its first 3\.1 seconds"):
        files.describe(str(path))


@pytest.mark.parametrize(("name", "subtype"), [("a.mp3", None), ("a.ogg", None), ("a.ogg", "OPUS")])
def test_compressed_sound_that_is_cut_short_is_refused(tmp_path, name, subtype):
    soundfile.write(path := tmp_path / name, TONE, 16000, subtype)
    tag = b"ID3\3\0\0\0\0\1\0" + bytes(128) if name == "a.mp3" else b""
    path.write_bytes(whole := tag + path.read_bytes())
    assert files.describe(str(path))["samples"].shape == TONE.shape
    path.write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(files.FileError, match="cut short"):
        files.describe(str(path))


def test_a_flac_of_silence_is_told_from_one_that_only_claims_to_be_long(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", np.zeros(400_000), 16000)
    assert files.read_sound(str(path))[0].shape == (400_000, 1)
    whole = path.read_bytes()
    path.write_bytes(whole[:22] + b"\xc8" + whole[23:])  # The count's high byte.
    with pytest.raises(files.FileError, match="cut short"):
        files.describe(str(path))


def test_no_room_is_made_for_a_chunk_that_a_picture_only_claims(tmp_path):
    Image.new("L", (3, 2)).save(path := tmp_path / "a.png")
    before, mark, after = path.read_bytes().partition(b"IDAT")
    path.write_bytes(before[:-4] + struct.pack(">I", 1 << 30) + mark + after)
    tracemalloc.start()
    with suppress(files.FileError):
        files.describe(str(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 26


@pytest.mark.parametrize("suffix", ["aiff", "au", "caf", "w64", "rf64", "voc", "svx"])
def test_rarer_sounds_are_read_whole_or_refused(tmp_path, suffix):
    path, samples = tmp_path / f"a.{suffix}", np.empty((4000, 1))
    soundfile.write(path, TONE[:4000, :1], 16000)
    files.read_into(str(path), {"samples": samples})
    np.testing.assert_array_equal(samples[:, 0], soundfile.read(path)[0])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(files.FileError, match="cut short"):
        files.describe(str(path))


def test_write_file_spares_the_program_and_the_hubs_cache(run, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", "hub")
    program = 'param out = ""\nwrite_file(out, "lost")'
    assert "would replace a file that the program reads" in run(program, "out=./p.mg").errors
    assert Path("p.mg").read_text() == program
    assert "only read" in run(program, "out=hf://o/n/config.json").errors
    assert not Path("hub").exists()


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


@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "a.OGG"])
def test_compressed_sound(run, name):
    soundfile.write(name, TONE[:4000], 16000)
    rate, samples = printed(run(SOUND, f"file={name}", "--format", "json"))
    assert rate == 16000
    np.testing.assert_allclose(samples, soundfile.read(name)[0], atol=1e-6)
    assert "cannot read compressed sound" in run(SOUND, f"file={name}", command="build").errors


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
