"""From the settings to a running server."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import uvicorn
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from mountain_goat.diagnostics import UsageError, did_you_mean
from mountain_goat.models import Chat, Embedder, Reranker, Transcriber
from mountain_goat.serving.completions import Completions
from mountain_goat.serving.encoders import Encoders
from mountain_goat.serving.gate import PATIENCE, UPLOADS, Gate, is_loopback, log
from mountain_goat.serving.handling import Served, reply
from mountain_goat.text.messages import RequestError

_Model = TypeVar("_Model")
_CHAT_SETTINGS = {"adapter", "parallel", "context"}


class Settings(BaseModel):
    model: str = ""
    embed: str = ""
    rerank: str = ""
    transcribe: str = ""
    weights: str = "stored"
    adapter: str = ""
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    parallel: int = 8
    context: Annotated[int, Field(ge=1)] | None = None

    @classmethod
    def of(cls, given: dict[str, str]) -> Settings:
        for name in given.keys() - cls.model_fields.keys():
            known = f"there are {', '.join(cls.model_fields)}"
            help = did_you_mean(name, cls.model_fields) or known
            raise UsageError(f"serve has no setting {name!r}", help)
        try:
            settings = cls.model_validate(given)
        except ValidationError as errors:
            error = errors.errors()[0]
            raise UsageError(f"{error['loc'][0]}={error['input']}: {error['msg']}") from None
        if not (settings.model or settings.embed or settings.rerank or settings.transcribe):
            raise UsageError("name something to serve, with model=, embed=, rerank= or transcribe=")
        if not settings.model and (idle := given.keys() & _CHAT_SETTINGS):
            raise UsageError(f"{min(idle)} is a setting of the chat model, and needs model=")
        return settings


def listening(settings: Settings, key: str) -> socket.socket:
    """Clients that come before the models have loaded wait in its backlog."""
    host, port = settings.host, settings.port
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not key and not is_loopback(str(address[0])):
            help = "set MGC_API_KEY to a secret, which clients must then send"
            raise UsageError(f"host={host} would let other machines in, with no key", help)
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise UsageError(f"cannot listen on port {port} of {host}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def application(settings: Settings, key: str, threads: int | None, device: str) -> Gate:
    def load(setting: str, make: Callable[..., _Model], **more: Any) -> Served[_Model]:
        name = getattr(settings, setting)
        weights = settings.weights if setting == "model" or not settings.model else "stored"
        model = make(name, weights, threads=threads, device=device, **more) if name else None
        return Served(setting, name, model)

    chat = load("model", Chat, **settings.model_dump(include=_CHAT_SETTINGS, exclude_unset=True))
    others = load("embed", Embedder), load("rerank", Reranker), load("transcribe", Transcriber)
    if (reranker := others[1].model) and reranker.labels != 1:
        raise UsageError(f"rerank needs a model with one label, and this has {reranker.labels}")
    completions, encoders = Completions(chat), Encoders(*others)
    card = {"object": "model", "created": int(time.time()), "owned_by": "mountain-goat"}
    served = [x for x in (chat, *others) if x.name]

    async def health(_: Request) -> Response:
        return reply({"status": "ok"})

    async def models(_: Request) -> Response:
        return reply({"object": "list", "data": [{"id": x.name, **card} for x in served]})

    async def model(request: Request) -> Response:
        name = request.path_params["name"]
        if found := [x.name for x in served if x.is_called(name)]:
            return reply({"id": found[0], **card})
        raise RequestError(f"there is no model {name!r}", "model", "model_not_found")

    async def unknown(scope: Scope, receive: Receive, send: Send) -> None:
        raise HTTPException(404, f"there is no such path, only {', '.join(x.path for x in routes)}")

    posted = {
        "/v1/chat/completions": completions.chat,
        "/v1/completions": completions.text,
        "/v1/embeddings": encoders.embed,
        "/v1/rerank": encoders.rerank,
        UPLOADS: encoders.transcribe,
    }
    routes = [Route(path, handler, methods=["POST"]) for path, handler in posted.items()]
    routes += [Route("/v1/models", models), Route("/v1/models/{name:path}", model)]
    routes += [Route("/health", health)]
    return Gate(Router(routes, redirect_slashes=False, default=unknown), key, settings.host)


class _Connection(H11Protocol):
    """It drops a client that never asks, or has stopped reading, whose work then stops too."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)
        self._deadline = self.loop.call_later(PATIENCE, self._drop_if_silent)

    def _drop_if_silent(self) -> None:
        if not self.cycle:
            self.transport.abort()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._deadline.cancel()
        self._deadline = self.loop.call_later(PATIENCE, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._deadline.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._deadline.cancel()


def run(app: Gate, listener: socket.socket) -> None:
    """Until SIGTERM or SIGINT, and then until the requests under way have been answered."""
    config = uvicorn.Config(
        app, http=_Connection, ws="none", lifespan="off", proxy_headers=False,
        log_config=None, log_level="error", access_log=False, timeout_keep_alive=PATIENCE,
    )  # fmt: skip
    server = uvicorn.Server(config)
    signal.signal(signal.SIGTERM, server.handle_exit)  # At its end, uvicorn raises it again.
    host, port = listener.getsockname()[:2]
    log.info("serving on http://%s:%d/v1", f"[{host}]" if ":" in host else host, port)
    server.run([listener])
