"""Reading a model request's body, within the limits."""

from __future__ import annotations

import gzip
import io
import zlib
from typing import Any

import zstandard

from loopbreak.dialects.base import Unreadable
from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.json_values import OBJECT, count_values
from loopbreak.proxy.memory import Reservation
from loopbreak.proxy.services import Services

_STEP, _SMALL = 1 << 20, 64 << 10
_MOST_VALUES, _BYTES_A_VALUE = 2_000_000, 16
"""A value takes as much memory as this much text."""


def _too_large(limit: str, size: int, when: str = "") -> ProxyError:
    message = f"loopbreak: the request body{when} is over limits.{limit} ({size} bytes)."
    return ProxyError(413, f"{limit}_too_large", message)


async def read(client: Downstream, services: Services, reserved: Reservation) -> bytes:
    """Until there is room for it, the body waits with the client."""
    limit, room = services.settings.limits.body, services.room
    declared = client.header(b"content-length")
    if declared.isdecimal():
        if int(declared) > limit:
            raise _too_large("body", limit)
        await room.grow(reserved, int(declared))
    if paced := reserved.size > _SMALL:
        await services.scheduler.pace_upload()
    body = io.BytesIO()  # It gives up its bytes without the copy that joining chunks would make.
    async for chunk in client.chunks():
        if (size := body.tell() + len(chunk)) > limit:
            raise _too_large("body", limit)
        await room.grow(reserved, size)
        body.write(chunk)
        if paced and size < reserved.size:
            await services.scheduler.pace_upload()
    return body.getvalue()


async def unpack(received: bytes, client: Downstream, services: Services, reserved: Reservation) -> bytes:
    """Returns the JSON, once there is room for all that it takes. Raises ProxyError or Unreadable."""
    limits, room, body = services.settings.limits, services.room, received
    if (encoding := client.header(b"content-encoding").strip().lower()) not in ("", "identity"):
        # Until there is room, a large one is only measured.
        body, size = await services.scheduler.unpack(
            lambda: _decompress(received, encoding, limits.decompressed_body, keep=_STEP)
        )
        await room.grow(reserved, len(received) + size)
        if size > len(body):
            body, _ = await services.scheduler.unpack(
                lambda: _decompress(received, encoding, size, keep=size)
            )
    if len(body) > _STEP:
        values = await services.scheduler.unpack(lambda: count_values(body, _MOST_VALUES))
        if values > _MOST_VALUES:
            problem = f"over {_MOST_VALUES:,} JSON values, with each object counted as {OBJECT}"
            raise ProxyError(413, "too_many_values", f"loopbreak: the request has {problem}.")
        await room.grow(reserved, values * _BYTES_A_VALUE)
    elif len(body) > _SMALL:  # It cannot be far over the limit, and a rough count costs much less.
        await room.grow(reserved, body.count(b"{") * OBJECT * _BYTES_A_VALUE)
    return body


def _decompress(body: bytes, encoding: str, limit: int, *, keep: int) -> tuple[bytes, int]:
    """Returns about `keep` bytes of the result at most, and the size of all of it."""
    reader: Any
    if encoding in ("gzip", "x-gzip"):
        reader = gzip.GzipFile(fileobj=io.BytesIO(body))
    elif encoding == "zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
    else:
        raise Unreadable("an unknown content encoding")
    kept, size = io.BytesIO(), 0
    try:
        while chunk := reader.read(_STEP):
            kept.write(chunk if size < keep else b"")
            if (size := size + len(chunk)) > limit:
                raise _too_large("decompressed_body", limit, ", decompressed,")
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Unreadable(f"not valid {encoding}") from error
    return kept.getvalue(), size
