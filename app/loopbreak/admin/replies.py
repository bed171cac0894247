"""The shape of the admin routes' answers."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Query
from starlette.responses import Response

Position = Annotated[int | None, Query(ge=0, lt=1 << 53)]
"""A position is the place in a log from which a page begins."""
HEADERS: Mapping[str, str] = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
}


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Returns a response in ASCII JSON, which can hold any text."""
    return Response(json.dumps(value) + "\n", status, {**HEADERS, **(headers or {})}, "application/json")


def problem(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return reply({"error": {"message": message, "type": "loopbreak_error"}}, status, headers)
