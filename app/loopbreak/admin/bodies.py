"""The JSON bodies of the admin routes' requests."""

from __future__ import annotations

import json
from typing import TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, ValidationError

from loopbreak_detectors import ConfigError

BODY_BYTES = 256 << 10


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


BodyT = TypeVar("BodyT", bound=Body)


async def body_of(request: Request, model: type[BodyT]) -> BodyT:
    """JSON whatever the content type says, and an empty body is an empty object."""
    raw = b""
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > BODY_BYTES:
            raise HTTPException(413, f"the body is over {BODY_BYTES} bytes")
    try:
        values = json.loads(raw or b"{}")
        json.dumps(values, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise ConfigError("the body is not valid JSON") from None
    if not isinstance(values, dict):
        raise ConfigError("the body must be a JSON object")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"{first['loc'][0]}: {first['msg']}") from None
