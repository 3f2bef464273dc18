"""What every request passes through: who may ask, how much, for how long, and the log.

A handler starts once its whole body has come, and is cancelled as soon as its client leaves.
"""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import re
import secrets
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass, field
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mountain_goat.diagnostics import MountainGoatError, UsageError
from mountain_goat.text.messages import RequestError
from mountain_goat.text.tokenizing import Json

PATIENCE = 60
"""Seconds for which a client may send nothing of its request, or not take what it was sent."""
UPLOADS = "/v1/audio/transcriptions"
_BODY_BYTES, _UPLOAD_BYTES = 16 << 20, 128 << 20
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")

log = logging.getLogger("mountain_goat.serving")


@dataclass
class Quota:
    """How much of something all requests together may hold."""

    what: str
    most: int
    held: int = 0

    def take(self, request: Request, count: int) -> None:
        """Until the request ends."""
        if self.held + count > self.most:
            complaint = f"the server is busy: it holds at most {self.most:,} {self.what} at once"
            raise HTTPException(429, complaint, {"Retry-After": "1"})
        self.held += count
        request.state.ending.callback(lambda: setattr(self, "held", self.held - count))


@dataclass
class Gate:
    """It gives handlers `request.state.ending`, an `ExitStack`, and `.notes`, for the log."""

    app: ASGIApp
    key: str
    host: str
    requests: Quota = field(default_factory=lambda: Quota("requests", 512))
    bodies: Quota = field(default_factory=lambda: Quota("bytes of requests", 512 << 20))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status, is_whole, notes = time.monotonic(), 0, False, list[str]()

        async def sending(message: Message) -> None:
            nonlocal status, is_whole
            status = message.get("status", status)
            is_whole = "body" in message and not message.get("more_body")
            await send(message)

        try:
            with ExitStack() as ending:
                scope.update(app=self, state={"ending": ending, "notes": notes})
                request = Request(scope, receive)
                self._admit(request)
                await self._answer(scope, await self._body(request), receive, sending)
        except ClientDisconnect:
            pass
        except Exception as error:
            code, body = failure(error)
            if not status:
                headers = error.headers if isinstance(error, HTTPException) else None
                await JSONResponse(body, code, headers)(scope, receive, sending)
        asked = f"{scope['method']} {quote(scope['path'][:60])} {status if is_whole else 'left'}"
        log.info(", ".join([f"{asked} in {time.monotonic() - began:.3f} s", *notes]))

    def _admit(self, request: Request) -> None:
        headers, path = request.headers, request.scope["path"]
        if not self.key:
            self._require_local(headers)
        if path == "/health":
            return
        scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
        is_known = secrets.compare_digest(given.strip(), self.key.encode(errors="surrogateescape"))
        if self.key and not (scheme.lower() == b"bearer" and is_known):
            complaint = "this needs the server's API key, as Authorization: Bearer KEY"
            raise HTTPException(401, complaint, {"WWW-Authenticate": "Bearer"})
        self.requests.take(request, 1)

    def _require_local(self, headers: Headers) -> None:
        """A web page gives itself away by its Origin, or by its Host if it has rebound its name."""
        for name in "Host", "Origin":
            for value in headers.getlist(name):
                found = _AUTHORITY.fullmatch(re.sub("^https?://", "", value.lower()))
                host = (found[1] or found[2]) if found else ""
                if host not in ("localhost", self.host.lower()) and not is_loopback(host):
                    complaint = f"without MGC_API_KEY, a request's {name} must be this machine"
                    raise HTTPException(403, complaint)

    async def _body(self, request: Request) -> bytes:
        most = _UPLOAD_BYTES if request.scope["path"] == UPLOADS else _BODY_BYTES
        declared, body = int(request.headers.get("content-length", 0)), bytearray()
        pieces, counted = request.stream(), 0
        while max(declared, len(body)) <= most:
            if len(body) > counted + (1 << 20):
                self.bodies.take(request, len(body) - counted)
                counted = len(body)
            try:
                async with asyncio.timeout(PATIENCE):
                    body += await anext(pieces)
            except StopAsyncIteration:
                return bytes(body)
            except TimeoutError:
                complaint = f"nothing more of the body came for {PATIENCE} seconds"
                raise HTTPException(408, complaint, {"Connection": "close"}) from None
        raise HTTPException(413, f"the body may have at most {most >> 20} MiB")

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        again = asyncio.Queue[Message]()
        again.put_nowait({"type": "http.request", "body": body})
        answering = asyncio.ensure_future(self.app(scope, again.get, send))
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            answering.cancel()
            leaving.cancel()


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def failure(error: Exception) -> tuple[int, Json]:
    """A status, and a body in OpenAI's shape."""
    status, message, param, code = 500, f"internal error: {type(error).__name__}", None, None
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    elif isinstance(error, MountainGoatError):
        status, message = 400 if isinstance(error, UsageError) else 500, error.diagnostic.message
    if isinstance(error, RequestError):
        param, code = error.field, error.code
        status = 404 if code == "model_not_found" else 400
    if status == 500:  # Only where it was, since the error's own words may quote the request.
        log.error("%s%s", "".join(traceback.format_tb(error.__traceback__)), type(error).__name__)
    kind = "server_error" if status == 500 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}
