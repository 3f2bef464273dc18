"""A recording to timed text."""

import os
import threading
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from mountain_goat import files
from mountain_goat.diagnostics import UsageError
from mountain_goat.models.loading import Model, Opened
from mountain_goat.models.texts import checked

_DEFS = """
import transcriber
import whisper
import _transcripts
let network = whisper.open(model, weights)
def listen(samples: tensor[?, ?], rate) = transcriber.listen(network, samples, rate)
def start(language, task) {
  seed(0)
  return transcriber.start(network, language, task)
}
def advance(mel: tensor[?, ?], peaks: tensor[?], var state) {
  return transcriber.advance(network, (mel = mel, peaks = peaks), var state)
}
def segment(window, i) = transcriber.segment(network, window, i)
def language(state) = transcriber.language(network, state)
def srt(start, end, words, i) = _transcripts.srt((start = start, end = end, trimmed = words), i)
def vtt(start, end, words, i) = _transcripts.vtt((start = start, end = end, trimmed = words))
"""


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    """In seconds."""
    text: str
    """With the space that comes before it, if the language has one."""
    tokens: list[int]
    seek: int
    """The first frame of its window. What follows is of that whole window too."""
    temperature: float
    avg_logprob: float
    no_speech_prob: float
    compression_ratio: float


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str
    """A code such as "de". It is empty if none was given and nothing was said."""
    segments: list[Segment]


@dataclass(eq=False)
class Transcriber(Opened):
    """A Whisper model, by its name on the hub or its folder."""

    defs = _DEFS
    model: Model = "openai/whisper-tiny"
    _drawing: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)
    """Recordings take turns with the random stream, so each always gives the same words."""

    def transcribe(
        self,
        path: str | os.PathLike[str],
        language: str = "",
        task: str = "",
        stop: threading.Event | None = None,
    ) -> Transcript:
        """`language` and `task` are those of `mgc run -m transcribe`. Once `stop` is set, it
        gives what it has heard so far."""
        module, timed = self._module, list[Segment]()
        try:
            samples, rate = files.read_sound(os.fspath(path))
        except files.FileError as error:
            raise UsageError(str(error)) from None
        with self._drawing:
            state = module.start.keep(checked(language, "language"), checked(task, "task"))
            recording = module.listen(samples, rate)
            while state["done"].get() < len(recording["peaks"]) and not (stop and stop.is_set()):
                timed += self._segments(module.advance(recording["mel"], recording["peaks"], state))
        return Transcript("".join(x.text for x in timed).strip(), module.language(state), timed)

    def _segments(self, window: dict[str, Any]) -> Iterator[Segment]:
        found = [self._module.segment(window, i) for i in range(window["count"])]
        said = "".join(x["text"] for x in found).strip().encode()
        scores = {name: float(x) for name, x in window["scores"].items()}
        scores["compression_ratio"] = len(said) / len(zlib.compress(said))
        for i, x in enumerate(found):
            if x["trimmed"]:
                start, end = int(x["start"]) / 1000, int(x["end"]) / 1000
                tokens = window["tokens"][window["segments"] == i].tolist()
                yield Segment(start, end, x["text"], tokens, int(window["seek"]), **scores)

    def subtitles(self, transcript: Transcript, format: Literal["srt", "vtt"]) -> str:
        cue, head = {"srt": (self._module.srt, ""), "vtt": (self._module.vtt, "WEBVTT\n\n")}[format]
        return head + "".join(
            cue(round(1000 * x.start), round(1000 * x.end), x.text.strip(), i)
            for i, x in enumerate(transcript.segments)
        )
