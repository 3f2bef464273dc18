"""`mgc run -m transcribe` on a tiny Whisper, against NumPy; and resampling, against sines."""

import shutil
import zlib

import numpy as np
import pytest
import soundfile
from tiny_others import Whisper

import mountain_goat
from tests.shipping.shipped import mgc, needs, start, succeed

WHISPER = Whisper()
NOISE = np.random.default_rng(15).integers(-9000, 9000, 9000) / 2**15


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return f"model={WHISPER.write(tmp_path_factory.mktemp('whisper'))}"


def transcribe(model, samples, *words):
    soundfile.write("speech.wav", samples, 16000, "PCM_24")
    return mgc("run", "-m", "transcribe", model, *words)


@pytest.fixture(scope="module")
def draws():
    program = "precision f32\ndef f() {\n seed(0)\n return uniform(5000)\n}"
    return mountain_goat.compile(program).f()


@pytest.mark.parametrize(("words", "language"), [((), None), (("language=de",), 1)])
@pytest.mark.thinned(2)
def test_words_with_fallback(model, draws, words, language):
    expected = WHISPER.transcript(NOISE, draws, language and WHISPER.languages[language])
    stereo = NOISE[:, None] + [0.25, -0.25]
    assert language or {"unsure", "silence", "loop", "context"} <= WHISPER.events
    assert succeed(transcribe(model, stereo, *words)).decode() == expected + "\n"


def test_channels_in_opposite_phase_do_not_cancel(model, draws):
    stereo = NOISE[:, None] * [-0.9, 1]
    assert succeed(transcribe(model, stereo)).decode() == WHISPER.transcript(NOISE, draws) + "\n"


@pytest.mark.parametrize("setting", [{"num_beams": 5}, {"bad_words_ids": [[3]]}, {"task": "sing"}])
def test_other_ways_of_decoding_are_refused(tmp_path, setting):
    outcome = transcribe(f"model={WHISPER.write(tmp_path, **setting)}", NOISE)
    assert outcome.status
    assert "generation_config.json sets" in outcome.errors
    assert next(iter(setting)) in outcome.errors


def test_compressed_sizes_are_near_those_of_zlib():
    program = "import _deflate\ndef f(x: int[?]) = _deflate.compressed_size(x)"
    size = mountain_goat.compile(program).f
    prose = b"The young are born in the spring, and can walk after only a few hours. "
    for text in b"", b"Go, " * 6, b"go " * 222, prose, prose * 3, (__doc__.encode() + prose) * 2:
        found = size(np.array(list(text), np.int64))
        assert found == pytest.approx(len(zlib.compress(text)), rel=0.05)


def test_silence_has_no_words_and_a_long_recording_has_those_after_it(model):
    assert succeed(transcribe(model, np.zeros(9000))) == b"\n"
    assert succeed(transcribe(model, np.r_[np.zeros(6400), NOISE])).strip()


@pytest.mark.parametrize(
    ("samples", "setting", "words"),
    [(NOISE, "language=xx", "no language 'xx'"), ([], "language=", "holds no sound")],
)
def test_bad_input(model, samples, setting, words):
    outcome = transcribe(model, samples, setting)
    assert (outcome.status, outcome.output) == (3, b"")
    assert words in outcome.errors


@needs("cc")
def test_it_builds_into_one_file_with_the_language_of_the_model(tmp_path, draws):
    folder = WHISPER.write(tmp_path / "whisper", language="german")
    succeed(mgc("build", "-m", "transcribe", f"model={folder}", "--embed"))
    shutil.rmtree(folder)
    soundfile.write("a.wav", NOISE, 16000)
    said = succeed(start("./transcribe", "file=a.wav", env={}))
    english, german = (WHISPER.transcript(NOISE, draws, x) for x in WHISPER.languages)
    assert said.decode() == german + "\n" != english + "\n"


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_keeps_low_pitches_and_removes_high_ones(rate):
    module = mountain_goat.compile(f"import audio\ndef f(x) = audio.resample(x, {rate}, 16000)")
    old, new = (np.arange(n * 3 // 2) * 2 * np.pi / n for n in (rate, 16000))
    found = module.f(np.sin(1234 * old) + np.sin(11000 * old) * (rate > 22000))
    np.testing.assert_allclose(found[100:-100], np.sin(1234 * new)[100:-100], atol=2e-3)
