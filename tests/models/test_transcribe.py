"""`mgc run -m transcribe` on a tiny Whisper, against NumPy; and resampling, against sines."""

import html
import json
import re
import shutil
import zlib

import numpy as np
import pytest
import soundfile
from tiny_others import Whisper

import mountain_goat
from mountain_goat.models import Transcriber
from tests.shipping.shipped import mgc, needs, start, succeed

WHISPER = Whisper()
FORMATS, KEYS = ("srt", "vtt", "json"), ("start", "end", "text")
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


def cues(subtitles, mark):
    time = rf"(\d\d):(\d\d):(\d\d){mark}(\d\d\d)"
    for *parts, words in re.findall(f"{time} --> {time}\n(.*)\n\n", subtitles):
        milliseconds = np.reshape(list(map(int, parts)), (2, 4)) @ [3600_000, 60_000, 1000, 1]
        yield *(milliseconds / 1000), words


def check_formats(run, draws):
    """`run` takes settings, and gives what was written for `NOISE` in German."""
    plain = WHISPER.transcript(NOISE, draws, WHISPER.languages[1])
    text = WHISPER.transcript(NOISE, draws, WHISPER.languages[1], WHISPER.translate)
    assert text != plain and len(WHISPER.segments) > 1
    srt, vtt, whole = (run("task=translate", f"format={x}").decode() for x in FORMATS)
    segments = [{"id": i} | dict(zip(KEYS, x)) for i, x in enumerate(WHISPER.segments)]
    assert json.loads(whole) == {"text": text, "language": "de", "segments": segments}
    trimmed = [(start, end, words.strip()) for start, end, words in WHISPER.segments]
    assert list(cues(srt, ",")) == list(cues(vtt, r"\.")) == trimmed
    assert [int(cue.split()[0]) for cue in srt.split("\n\n")[:-1]] == [*range(1, len(trimmed) + 1)]
    assert vtt.startswith("WEBVTT\n\n00:")


@pytest.mark.thinned
def test_a_translation_in_each_format(model, draws):
    check_formats(lambda *words: succeed(transcribe(model, NOISE, "language=de", *words)), draws)


def test_words_never_become_markup():
    words = 'a --> b\n\n<i>&amp; {\\an8} "é"\r\t\0\\'
    srt, vtt, quoted = mountain_goat.compile("""
        import _transcripts
        def f(words) {
          let x = (start = 3723004, end = 36000000, text = words, trimmed = words)
          return _transcripts.srt(x, 0), _transcripts.vtt(x), _transcripts.json(x, 0)
        }""").f(words)
    assert json.loads(quoted) == {"id": 0, "start": 3723.004, "end": 36000, "text": words}
    [(*times, in_srt)], [(*_, in_vtt)] = cues(srt, ","), cues(vtt, r"\.")
    assert times == [3723.004, 36000]
    assert html.unescape(in_vtt) == in_srt.replace("\u2060", "") == re.sub("[\0-\r]", " ", words)
    assert not re.search("[<>]", in_vtt) and not re.search(r"-->|<i|{\\", in_srt)


@pytest.mark.thinned
def test_the_class(model, draws):
    transcriber = Transcriber(model.removeprefix("model="), threads=1)
    with pytest.raises(mountain_goat.UsageError, match=r"cannot read 'upload': no such file"):
        transcriber.transcribe("upload")
    soundfile.write("upload", NOISE, 16000, format="AIFF")
    with pytest.raises(mountain_goat.RunError, match="no language 'xx'"):
        transcriber.transcribe("upload", "xx")
    for _ in range(2):
        found = transcriber.transcribe("upload", "german")
        assert found.text == WHISPER.transcript(NOISE, draws, WHISPER.languages[1])
        assert [(x.start, x.end, x.text) for x in found.segments] == WHISPER.segments
        assert found.language == "de"


@pytest.mark.parametrize("setting", [{"scale_embedding": True}, {"rotary": 1}])
def test_other_arithmetic_is_refused(tmp_path, setting):
    outcome = transcribe(f"model={WHISPER.write(tmp_path, setting)}", NOISE)
    assert outcome.status == 1
    assert f"its config.json sets {next(iter(setting))}" in outcome.errors


def test_channels_in_opposite_phase_do_not_cancel(model, draws):
    stereo = NOISE[:, None] * [-0.9, 1]
    assert succeed(transcribe(model, stereo)).decode() == WHISPER.transcript(NOISE, draws) + "\n"


@pytest.mark.thinned
def test_a_forced_language_needs_no_task(tmp_path, draws):
    """These are the ids that transformers' `get_decoder_prompt_ids(language="de")` gives."""
    german = WHISPER.languages[1]
    folder = WHISPER.write(tmp_path, forced_decoder_ids=[[1, german], [2, WHISPER.untimed]])
    said = succeed(transcribe(f"model={folder}", NOISE)).decode()
    assert said == WHISPER.transcript(NOISE, draws, german) + "\n"


@pytest.mark.thinned
def test_a_forced_task_alone_and_an_end_in_a_list(tmp_path, draws):
    forced = [[1, WHISPER.translate]]
    folder = WHISPER.write(tmp_path, forced_decoder_ids=forced, eos_token_id=[WHISPER.end])
    said = succeed(transcribe(f"model={folder}", NOISE)).decode()
    assert said == WHISPER.transcript(NOISE, draws, task=WHISPER.translate) + "\n"


@pytest.mark.parametrize(
    "setting",
    [
        {"num_beams": 5},
        {"bad_words_ids": [[3]]},
        {"task": "sing"},
        {"forced_decoder_ids": [[1, None], [2, WHISPER.task], [3, 9]]},
        {"forced_decoder_ids": [[1, 9]], "is_multilingual": False},
        {"begin_suppress_tokens": [WHISPER.untimed + 1]},
        {"eos_token_id": [WHISPER.end, 9]},
    ],
)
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
    [
        (NOISE, "language=xx", "no language 'xx'"),
        (NOISE, "task=sing", "transcribe or translate, not 'sing'"),
        (NOISE, "format=tsv", "srt, vtt or json, not 'tsv'"),
        ([], "format=vtt", "holds no sound"),
    ],
)
def test_bad_input(model, samples, setting, words):
    outcome = transcribe(model, samples, setting)
    assert (outcome.status, outcome.output) == (3, b"")
    assert words in outcome.errors


@needs("cc")
@pytest.mark.thinned
def test_it_builds_into_one_file_with_the_language_of_the_model(tmp_path, draws):
    folder = WHISPER.write(tmp_path / "whisper", language="german")
    succeed(mgc("build", "-m", "transcribe", f"model={folder}", "--embed"))
    shutil.rmtree(folder)
    soundfile.write("a.wav", NOISE, 16000)
    said = succeed(start("./transcribe", "file=a.wav", env={}))
    english, german = (WHISPER.transcript(NOISE, draws, x) for x in WHISPER.languages)
    assert said.decode() == german + "\n" != english + "\n"
    check_formats(lambda *x: succeed(start("./transcribe", "file=a.wav", *x, env={})), draws)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_keeps_low_pitches_and_removes_high_ones(rate):
    module = mountain_goat.compile(f"import audio\ndef f(x) = audio.resample(x, {rate}, 16000)")
    old, new = (np.arange(n * 3 // 2) * 2 * np.pi / n for n in (rate, 16000))
    found = module.f(np.sin(1234 * old) + np.sin(11000 * old) * (rate > 22000))
    np.testing.assert_allclose(found[100:-100], np.sin(1234 * new)[100:-100], atol=2e-3)
