"""What the handlers share."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from pathlib import PurePath
from typing import Generic, TypeVar

from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mountain_goat.text.messages import RequestError, Strict, parsed
from mountain_goat.text.tokenizing import Json

_Form = TypeVar("_Form", bound=Strict)
_Model = TypeVar("_Model")


@dataclass(frozen=True)
class Served(Generic[_Model]):
    """The model that one of the settings names, if it was given."""

    setting: str
    name: str
    model: _Model | None

    def is_called(self, name: str) -> bool:
        return name in (self.name, PurePath(self.name).name.removesuffix(".gguf"))

    def named(self, name: str) -> _Model:
        """A request need not name it."""
        if self.model is None:
            complaint = f"this path has no model: the server was started without {self.setting}="
        elif name and not self.is_called(name):
            complaint = f"there is no model {name[:200]!r} for this path, only {self.name!r}"
        else:
            return self.model
        raise RequestError(complaint, "model", "model_not_found")


async def read(request: Request, form: type[_Form]) -> _Form:
    # This is the one type in which a web page's plain form can spell out JSON.
    if request.headers.get("content-type", "").lower().startswith("text/plain"):
        raise HTTPException(415, "the Content-Type must be application/json")

    def parse(body: bytes) -> _Form:
        try:
            given = from_json(body, allow_inf_nan=False, cache_strings="keys")
        except ValueError as error:
            raise RequestError(f"the body is not valid JSON: {error}") from None
        if not isinstance(given, dict):
            raise RequestError("the body must be a JSON object")
        return parsed(form, given)

    return await asyncio.to_thread(parse, await request.body())


def reply(body: Json) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), media_type="application/json")
