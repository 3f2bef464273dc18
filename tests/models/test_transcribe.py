"""`mgc run -m transcribe` on a tiny Whisper, against NumPy; and resampling, against sines."""

import shutil

import numpy as np
import pytest
import soundfile
from tiny_others import Whisper

import mountain_goat
from tests.shipping.shipped import mgc, needs, start, succeed

WHISPER = Whisper()
NOISE = np.random.default_rng(0).integers(-9000, 9000, 9000) / 2**15


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return f"model={WHISPER.write(tmp_path_factory.mktemp('whisper'))}"


def transcribe(model, samples, *words):
    soundfile.write("speech.wav", samples, 16000, "PCM_24")
    return mgc("run", "-m", "transcribe", model, *words)


@pytest.mark.parametrize(("words", "language"), [((), None), (("language=de",), 1)])
def test_greedy_words(model, words, language):
    expected = WHISPER.transcript(NOISE[:2500], language and WHISPER.languages[language])
    stereo = NOISE[:2500, None] + [0.25, -0.25]
    assert expected
    assert succeed(transcribe(model, stereo, *words)).decode() == expected + "\n"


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
def test_it_builds_into_one_file(tmp_path):
    folder = WHISPER.write(tmp_path / "whisper")
    succeed(mgc("build", "-m", "transcribe", f"model={folder}", "--embed"))
    shutil.rmtree(folder)
    soundfile.write("a.wav", NOISE[:3000], 16000)
    said = succeed(start("./transcribe", "file=a.wav", env={}))
    assert said.decode() == WHISPER.transcript(NOISE[:3000]) + "\n"


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_keeps_low_pitches_and_removes_high_ones(rate):
    module = mountain_goat.compile(f"import audio\ndef f(x) = audio.resample(x, {rate}, 16000)")
    old, new = (np.arange(n * 3 // 2) * 2 * np.pi / n for n in (rate, 16000))
    found = module.f(np.sin(1234 * old) + np.sin(11000 * old) * (rate > 22000))
    np.testing.assert_allclose(found[100:-100], np.sin(1234 * new)[100:-100], atol=2e-3)
