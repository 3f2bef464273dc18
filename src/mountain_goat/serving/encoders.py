"""The paths of the models that read texts or recordings whole, for which requests take turns."""

from __future__ import annotations

import asyncio
import base64
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import IO, Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from mountain_goat.diagnostics import RunError, UsageError
from mountain_goat.files import sound_reading
from mountain_goat.files.errors import ContentError
from mountain_goat.models import Embedder, Reranker, Transcriber, Transcript
from mountain_goat.models.texts import blocks
from mountain_goat.serving.handling import Served, read, reply
from mountain_goat.text.messages import RequestError, Strict, parsed

_TURN = 64
"""Texts in a turn. Between turns, other requests go, and one whose client has left stops."""
_MOST_SECONDS, _MOST_SAMPLES = 4 * 3600, 1 << 29
_Text = Annotated[str, Field(max_length=1 << 20)]
_Texts = Annotated[list[_Text], Field(min_length=1, max_length=2048)]
_T = TypeVar("_T")


class _Embedding(Strict):
    model: str = ""
    input: _Text | _Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class _Reranking(Strict):
    model: str = ""
    query: _Text
    documents: _Texts
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = False


class _Transcription(Strict):
    model: str = ""
    language: Annotated[str, Field(max_length=64)] = ""
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    temperature: Literal["0", "0.0"] = "0"
    stream: Literal["false"] = "false"
    timestamp_granularities: Literal["segment"] = "segment"


@dataclass(frozen=True)
class Encoders:
    embedder: Served[Embedder]
    reranker: Served[Reranker]
    transcriber: Served[Transcriber]
    _reading: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _listening: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    async def embed(self, request: Request) -> Response:
        asked = await read(request, _Embedding)
        model = self.embedder.named(asked.model)
        if asked.dimensions not in (None, model.dimensions):
            raise RequestError(f"dimensions must be this model's {model.dimensions}", "dimensions")
        texts = [asked.input] if isinstance(asked.input, str) else asked.input
        rows = await self._tokens("input", lambda: model.tokens(texts, truncate=False))
        vectors = await self._in_turns(model.vectors, rows)

        def encoded(vector: NDArray[np.float32]) -> Any:
            if asked.encoding_format == "float":
                return vector.tolist()
            return base64.b64encode(vector.astype("<f4").tobytes()).decode()

        head = _listing(request, self.embedder.name, sum(map(len, rows)))
        data = (
            {"object": "embedding", "index": i, "embedding": encoded(x)}
            for i, x in enumerate(vectors)
        )
        return await asyncio.to_thread(lambda: reply(head | {"data": list(data)}))

    async def rerank(self, request: Request) -> Response:
        asked = await read(request, _Reranking)
        model, texts = self.reranker.named(asked.model), asked.documents
        pairs = await self._tokens(
            "documents", lambda: model.tokens(asked.query, texts, truncate=False)
        )
        scores = await self._in_turns(model.logits, pairs)
        results = [
            {"index": i, "relevance_score": float(scores[i])}
            | ({"document": {"text": texts[i]}} if asked.return_documents else {})
            for i in np.argsort(-scores, kind="stable")[: asked.top_n].tolist()
        ]
        count = sum(len(ids) for ids, _ in pairs)
        return reply(_listing(request, self.reranker.name, count) | {"results": results})

    async def _tokens(self, field: str, encode: Callable[[], _T]) -> _T:
        try:
            return await asyncio.wrap_future(self._reading.submit(encode))
        except UsageError as error:
            complaint = str(error).replace("texts", field, 1)
            raise RequestError(complaint, field, "context_length_exceeded") from None

    async def _in_turns(
        self, run: Callable[[Sequence[_T]], NDArray[np.float32]], rows: Sequence[_T]
    ) -> NDArray[np.float32]:
        turns = (self._reading.submit(run, block) for block in blocks(rows, _TURN))
        return np.concatenate([await asyncio.wrap_future(turn) for turn in turns])

    async def transcribe(self, request: Request) -> Response:
        async with request.form(max_files=1, max_fields=32) as form:
            if not isinstance(upload := form.get("file"), UploadFile):
                raise RequestError("file must be a recording, in multipart/form-data", "file")
            fields = [(x.removesuffix("[]"), y) for x, y in form.multi_items() if y and x != "file"]
            for name, value in fields:  # One may be repeated.
                parsed(_Transcription, {name: value})
            asked = parsed(_Transcription, dict(fields))
            model, stop = self.transcriber.named(asked.model), threading.Event()
            request.state.ending.callback(stop.set)

            def answer() -> Response:
                transcript, seconds = _heard(model, upload.file, asked.language, stop)
                request.state.notes.append(f"{seconds:.1f} s of sound")
                if (format := asked.response_format) == "srt" or format == "vtt":
                    return PlainTextResponse(model.subtitles(transcript, format))
                if format == "text":
                    return PlainTextResponse(transcript.text + "\n")
                if format == "json":
                    return reply({"text": transcript.text})
                segments = [{"id": i, **asdict(x)} for i, x in enumerate(transcript.segments)]
                more = {"task": "transcribe", "duration": seconds, "segments": segments}
                return reply(asdict(transcript) | more)

            return await asyncio.wrap_future(self._listening.submit(answer))


def _listing(request: Request, name: str, tokens: int) -> dict[str, Any]:
    request.state.notes.append(f"{tokens} tokens")
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": name, "usage": usage}


def _heard(
    model: Transcriber, upload: IO[bytes], language: str, stop: threading.Event
) -> tuple[Transcript, float]:
    """Also gives its seconds, which are checked first, since a small file can unpack to days."""
    with tempfile.NamedTemporaryFile() as file:
        shutil.copyfileobj(upload, file)
        file.seek(0)
        try:
            rate, stored = sound_reading.opened(file)
            frames, channels = stored.shape
            if frames > _MOST_SECONDS * rate or frames * channels > _MOST_SAMPLES:
                raise ContentError(f"it has over {_MOST_SECONDS:,} s or {_MOST_SAMPLES:,} samples")
            return model.transcribe(file.name, language, stop=stop), frames / rate
        except ContentError as error:
            raise RequestError(f"cannot read the file: {error}", "file") from None
        except (UsageError, RunError) as error:
            complaint = error.diagnostic.message.replace(repr(file.name), "the file")
            raise RequestError(complaint) from None
