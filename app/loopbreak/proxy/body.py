"""Reading a model request's body, within the limits."""

from __future__ import annotations

import gzip
import io
import zlib
from typing import Any

import zstandard

from loopbreak.dialects.base import Unreadable
from loopbreak.exchange.refusal import Refusal
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.memory import Place
from loopbreak.proxy.services import Services

_STEP, _SMALL = 1 << 20, 64 << 10


def _too_large(limit: str, size: int, when: str = "") -> Refusal:
    message = f"loopbreak: the request body{when} is over limits.{limit} ({size} bytes)."
    return Refusal(413, f"{limit}_too_large", message)


async def read(client: Downstream, services: Services, place: Place) -> bytes:
    """Until there is room for it, the body waits with the client."""
    limit, room = services.settings.limits.body, services.room
    declared = client.header(b"content-length")
    if declared.isdecimal():
        if int(declared) > limit:
            raise _too_large("body", limit)
        await room.grow(place, int(declared))
    if paced := place.size > _SMALL:
        await services.scheduler.pace_upload()
    body = io.BytesIO()  # It gives up its bytes without the copy that joining chunks would make.
    async for chunk in client.chunks():
        if (size := body.tell() + len(chunk)) > limit:
            raise _too_large("body", limit)
        await room.grow(place, size)
        body.write(chunk)
        if paced and size < place.size:
            await services.scheduler.pace_upload()
    return body.getvalue()


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Raises Refusal past the limit, having made no more than that, and Unreadable for a bad body."""
    reader: Any
    if encoding in ("gzip", "x-gzip"):
        reader = gzip.GzipFile(fileobj=io.BytesIO(body))
    elif encoding == "zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
    else:
        raise Unreadable("an unknown content encoding")
    chunks, size = [], 0
    try:
        while chunk := reader.read(_STEP):
            size += len(chunk)
            if size > limit:
                raise _too_large("decompressed_body", limit, ", decompressed,")
            chunks.append(chunk)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Unreadable(f"not valid {encoding}") from error
    return b"".join(chunks)
