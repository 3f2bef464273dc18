"""The paths that generate text, whole or as server-sent events."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from mountain_goat.models.chat import Chat, Job
from mountain_goat.models.choices import Delta, as_message
from mountain_goat.models.requests import ChatRequest, CompletionRequest
from mountain_goat.serving.gate import Quota, failure
from mountain_goat.serving.handling import Served, read, reply
from mountain_goat.text.tokenizing import Json

_PAUSE = 0.025
"""Seconds between a stream's writes. Each takes a core from the engine, so tokens share them."""


class _Inbox:
    """Deltas on their way from the engine's thread, which wakes the event loop only if it must."""

    def __init__(self) -> None:
        self._loop, self._ready = asyncio.get_running_loop(), asyncio.Event()
        self._items = deque[Delta | Exception]()
        self._is_eager, self._is_open = False, True

    def put(self, item: Delta | Exception) -> None:
        self._items.append(item)
        if self._is_open and (self._is_eager or isinstance(item, Exception) or item.finish_reason):
            self._is_eager = False
            self._loop.call_soon_threadsafe(self._ready.set)

    def close(self) -> None:
        self._is_open = False

    async def batches(self, choices: int, is_streamed: bool) -> AsyncIterator[list[Delta]]:
        while choices:
            self._ready.clear()
            self._is_eager = is_streamed
            if not self._items:
                await self._ready.wait()
                continue
            self._is_eager, batch = False, []
            for _ in range(len(self._items)):
                if isinstance(item := self._items.popleft(), Exception):
                    raise item
                batch.append(item)
                choices -= item.finish_reason is not None
            yield batch
            if choices and is_streamed:
                timer = self._loop.call_later(_PAUSE, self._ready.set)
                await self._ready.wait()
                timer.cancel()


class _ChatShape:
    prefix, whole, chunk = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, has_logprobs: bool) -> None:
        self._has_logprobs, self._characters = has_logprobs, Counter[int]()

    def openings(self, count: int) -> list[Json]:
        opening = {"role": "assistant", "content": ""}
        return [self.part(Delta(index)) | {"delta": opening} for index in range(count)]

    def part(self, delta: Delta) -> Json:
        new = {"content": delta.content, "reasoning_content": delta.reasoning}
        told = {name: x for name, x in {**new, "tool_calls": delta.tool_calls}.items() if x}
        return self._common([delta]) | {"delta": told}

    def choice(self, deltas: Sequence[Delta]) -> Json:
        return self._common(deltas) | {"message": as_message(deltas)}

    def _common(self, deltas: Sequence[Delta]) -> Json:
        last, tokens = deltas[-1], [x for delta in deltas for x in delta.logprobs]
        logprobs = self._logprobs(last.index, tokens) if self._has_logprobs else None
        return {"index": last.index, "logprobs": logprobs, "finish_reason": last.finish_reason}

    def _logprobs(self, index: int, tokens: list[Json]) -> Json:
        return {"content": tokens}


class _TextShape(_ChatShape):
    prefix, whole, chunk = "cmpl", "text_completion", "text_completion"

    def openings(self, count: int) -> list[Json]:
        return []

    def part(self, delta: Delta) -> Json:
        return self.choice([delta])

    def choice(self, deltas: Sequence[Delta]) -> Json:
        return self._common(deltas) | {"text": "".join(x.content for x in deltas)}

    def _logprobs(self, index: int, tokens: list[Json]) -> Json:
        offsets = []
        for token in tokens:
            offsets.append(self._characters[index])
            self._characters[index] += sum(byte >> 6 != 0b10 for byte in token["bytes"])
        return {
            "tokens": [x["token"] for x in tokens],
            "token_logprobs": [x["logprob"] for x in tokens],
            "top_logprobs": [
                {y["token"]: y["logprob"] for y in (*x["top_logprobs"], x)} for x in tokens
            ],
            "text_offset": offsets,
        }


@dataclass(frozen=True)
class Completions:
    served: Served[Chat]
    choices: Quota = field(default_factory=lambda: Quota("choices", 2048))

    async def chat(self, request: Request) -> Response:
        asked = await read(request, ChatRequest)
        return await self._answer(request, asked, _ChatShape(asked.logprobs))

    async def text(self, request: Request) -> Response:
        asked = await read(request, CompletionRequest)
        return await self._answer(request, asked, _TextShape(asked.logprobs is not None))

    async def _answer(
        self, request: Request, asked: ChatRequest | CompletionRequest, shape: _ChatShape
    ) -> Response:
        chat, inbox = self.served.named(asked.model), _Inbox()
        job = await asyncio.to_thread(chat.prepare, asked, inbox.put)
        self.choices.take(request, count := len(job.generations))
        for end in job.cancel, inbox.close, lambda: request.state.notes.extend(_speeds(job)):
            request.state.ending.callback(end)
        chat.start(job)
        batches = inbox.batches(count, asked.stream)
        head = {
            "id": f"{shape.prefix}-{secrets.token_hex(12)}",
            "object": shape.chunk if asked.stream else shape.whole,
            "created": int(time.time()),
            "model": self.served.name,
        }
        if not asked.stream:
            deltas: list[list[Delta]] = [[] for _ in range(count)]
            async for batch in batches:
                for delta in batch:
                    deltas[delta.index].append(delta)
            return await asyncio.to_thread(
                lambda: reply(
                    head | {"choices": [*map(shape.choice, deltas)], "usage": job.usage()}
                )
            )

        has_usage = asked.stream_options.include_usage
        chunk: Json = head | ({"usage": None} if has_usage else {})

        async def events() -> AsyncIterator[bytes]:
            yield _events(*(chunk | {"choices": [x]} for x in shape.openings(count)))
            try:
                async for batch in batches:
                    yield _events(*(chunk | {"choices": [shape.part(x)]} for x in batch))
            except Exception as error:  # The status has gone, but clients look for this event.
                yield _events(failure(error)[1])
                return
            usage = [chunk | {"choices": [], "usage": job.usage()}] if has_usage else []
            yield _events(*usage) + b"data: [DONE]\n\n"

        return StreamingResponse(events(), 200, {"Cache-Control": "no-cache"}, "text/event-stream")


def _events(*bodies: Json) -> bytes:
    return b"".join(b"data: %s\n\n" % to_json(x, inf_nan_mode="null") for x in bodies)


def _speeds(job: Job) -> list[str]:
    usage = job.usage()
    prompt, made = usage["prompt_tokens"], usage["completion_tokens"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    notes = [f"prompt {prompt} tokens ({cached} cached)", f"answer {made} tokens"]
    if times := [x.times for x in job.generations if len(x.times) > 1]:
        began, first = (min(each[i] for each in times) for i in (0, 1))
        last_read = max(each[1] for each in times[:: job.n])
        notes[0] += f" at {(prompt - cached) / (last_read - began):.0f}/s"
        notes[1] += f" at {(made - 1) / (time.monotonic() - first):.0f}/s"
    return notes
