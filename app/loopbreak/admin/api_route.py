"""What every route of the admin API has in common: the token, and how a body is read."""

from __future__ import annotations

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict
from starlette.datastructures import MutableHeaders

from loopbreak.admin.token import AdminToken
from loopbreak.store.base import StoreError

BODY_BYTES = 256 << 10


class Fields(BaseModel):
    """A request's fields derive from this, so that a misspelt one is an error and cannot widen a change."""

    model_config = ConfigDict(extra="forbid")


class ApiRoute(APIRoute):
    """This route checks the admin token first. A dependency would run only after the body was read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_for_operator(request: Request) -> Response:
            await _require_token(request.app.state.token, request.headers.get("authorization", ""))
            # `curl -d` calls its body a form, and a browser calls it text.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(_JsonRequest(request.scope, request.receive))

        return handle_for_operator


async def _require_token(token: AdminToken, authorization: str) -> None:
    try:
        admitted = await token.admits(authorization)
    except StoreError:
        raise HTTPException(503, "the admin token is in the store, which is down") from None
    if not admitted:
        message = "this needs the admin token, as `Authorization: Bearer TOKEN`"
        raise HTTPException(401, message, {"www-authenticate": "Bearer"})


class _JsonRequest(Request):
    """This request's body is bounded, and an empty one is an empty object."""

    _received = b""

    async def body(self) -> bytes:
        if not self._received:
            async for chunk in self.stream():
                self._received += chunk
                if len(self._received) > BODY_BYTES:
                    raise HTTPException(413, f"the body is over {BODY_BYTES} bytes")
            self._received = self._received or b"{}"
        return self._received

    async def json(self) -> Any:
        try:
            values = await super().json()
            # Python also reads NaN and half a surrogate pair, which could not be stored or sent on.
            json.dumps(values, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            raise HTTPException(400, "the body is not valid JSON") from None
        return values
